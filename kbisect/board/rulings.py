"""Makes the edits for `merge`, `split` and `defer`, by which people and agents rule on causes."""

from collections.abc import Sequence

from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import digest
from kbisect.board.snapshot import Board, Edit, cause_path
from kbisect.model.finding import Finding


def merge(board: Board, prefixes: Sequence[str], by: str | None) -> Edit | None:
    """Give the edit that joins the causes of the named findings into one."""
    named = list({finding.id: finding for finding in map(board.lookup, prefixes)}.values())
    if len(named) < 2:
        raise UsageError("merge takes two or more different findings; give another id")
    if other := next((finding for finding in named if finding.subject != named[0].subject), None):
        raise UsageError(
            f"{named[0].id} is of {named[0].subject} and {other.id} of {other.subject}, "
            "and a cause has one subject; merge only findings of one"
        )
    # All get the key, so that the rest stay together if one is split off later.
    members = [member for cause in board.causes(named) for member in cause.members]
    key = digest(sorted(member.id for member in members))[:12]
    message = f"merge {' '.join(finding.id for finding in named)}"
    return _edit(board, message, members, merged=key, ruling=f"merged by {by or 'hand'}")


def split(board: Board, prefix: str, by: str | None) -> Edit:
    """Give the edit that makes a finding a cause of its own, whatever the evidence."""
    finding = board.lookup(prefix)
    ruling = f"split off by {by or 'hand'}"
    return _edit(board, f"split {finding.id}", [finding], merged="", is_split=True, ruling=ruling)


def defer(board: Board, prefix: str, *, undo: bool) -> Edit:
    """Give the edit that has a finding's cause handed out last, or with `undo` in its turn again."""
    finding = board.lookup(prefix)
    if undo:
        deferred = [member for member in board.cause(finding).members if member.links.is_deferred]
        return _edit(board, f"no longer defer {finding.id}", deferred, is_deferred=False)
    if finding.fixed:
        raise UsageError(f"{finding.id} is fixed, so it is not handed out; defer an open finding")
    return _edit(board, f"defer {finding.id}", board.cause(finding).unfixed, is_deferred=True)


def _edit(board: Board, message: str, findings: Sequence[Finding], **changes: object) -> Edit:
    """Give the edit that makes these changes to each finding's links. Raise if a file is damaged."""
    edit = Edit(message, {cause_path(finding.id): finding.links.but(**changes) for finding in findings})
    if damaged := edit.files.keys() & board.damaged:
        raise Undecided(f"{min(damaged)} on the board is damaged; mend or delete it")
    return edit
