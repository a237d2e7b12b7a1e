"""Defines the commands that only read or change the board, from `list` and `claim` to `merge`."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import click

from kbisect.base.progress import duration
from kbisect.base.text import count, one_line
from kbisect.board import rulings
from kbisect.board.client import BoardClient
from kbisect.board.snapshot import Board, Edit
from kbisect.cli import common, options
from kbisect.commands.briefing import briefing, find
from kbisect.model.finding import Finding, parse_timestamp
from kbisect.report.terminal import Output, as_document, by_cause, describe
from kbisect.wiring.board import open_board

LISTED = 10


@click.command("list")
@click.option("--all", "everything", is_flag=True, help="One line for every finding, fixed ones too.")
@options.arch
@options.board
def list_(as_json: bool, everything: bool, **flags: Any) -> int:
    """Show the causes on the board and their findings, with states, owners and ages."""
    settings = common.settings_after_run(flags)
    client, room = open_board(settings), float("inf") if everything else LISTED
    client.flush_outbox()
    board, out = client.read(), Output(as_json, max_items=room)
    arches = settings.arch if flags["arch"] else None
    findings = [finding for finding in board.findings.values() if not arches or finding.arch in arches]
    states = {finding.id: board.state(finding) for finding in findings}
    findings.sort(key=lambda finding: (finding.fixed, states[finding.id], finding.id))
    shown = [finding for finding in findings if (everything or not finding.fixed) and not as_json]
    for finding, remark in by_cause(shown, board, room):
        lead, owner = board.taken_through(finding), board.owner(finding)
        claim = board.claims.get(lead.id) if lead else None
        since = (
            claim.since if claim else parse_timestamp(finding.fixed_at if finding.fixed else finding.found_at)
        )
        age = duration(max(board.now - since, 0)) if since else "long"
        state = f"claimed by {owner}" if owner else states[finding.id]
        deferred = "deferred" if board.cause(finding).is_deferred else ""
        line = describe(finding, f"{state} for {age}", deferred, remark)
        out.item(f"{'fixed' if finding.fixed else 'ERROR'} {line}")
    totals = Counter(states.values())
    by_state = ", ".join(f"{totals[state]} {state}" for state in ("open", "claimed", "fixed"))
    causes = len(board.causes(finding for finding in findings if not finding.fixed))
    total = f"{count(len(findings), 'finding')}: {by_state}; {count(causes, 'cause')} left"
    documents = [as_document(finding, board) for finding in findings if as_json]
    out.finish(total, {"findings": documents, "causes": causes}, client.notices)
    return 0


@click.command()
@click.argument("finding_id", metavar="ID")
@options.board
def show(as_json: bool, finding_id: str, **flags: Any) -> int:
    """Print a finding's brief."""
    settings = common.settings_after_run(flags)
    client = open_board(settings)
    finding = find(client, settings.bundles, finding_id)
    brief = briefing(settings.bundles, client.board, finding)
    if as_json:
        Output(as_json).finish(
            "", {"finding": as_document(finding, client.board), "brief": brief}, client.notices
        )
    else:
        click.echo(brief + "".join(f"note: {one_line(notice, 600)}\n" for notice in client.notices), nl=False)
    return 0


def _report(
    client: BoardClient, as_json: bool, finding: Finding, total: str, *, members: bool = False
) -> None:
    """Print the total, or the finding as JSON. With `members`, that lists the findings of its cause too."""
    document: dict[str, object] = {"finding": as_document(finding, client.board)}
    if members:
        document["members"] = [member.id for member in client.board.cause(finding).members]
    Output(as_json).finish(total, document, client.notices)


@click.command()
@click.argument("finding_id", metavar="ID")
@options.related
@options.board
def claim(as_json: bool, finding_id: str, related: bool, **flags: Any) -> int:
    """Claim a finding and its cause, or renew your claim. Exits 1 if it is taken or fixed."""
    settings = common.named_settings(flags)
    client = open_board(settings)

    def choose(board: Board) -> Finding | None:
        finding = board.lookup(finding_id)
        is_free = not finding.fixed and not (board.worker_on if related else board.owner)(finding)
        return finding if is_free or client.holds(board, finding.id) else None

    granted = client.claim(choose, related=related)
    finding = client.board.lookup(finding_id)
    refusal = "is fixed already" if finding.fixed else f"is claimed by {client.board.owner(finding)}"
    if (lead := client.board.taken_through(finding)) and lead.id != finding.id:
        refusal += f", who holds {lead.id} of the same cause"
    state = f"is yours for {settings.lease}" if granted else f"{refusal}; run `kbisect next`"
    _report(client, as_json, finding, f"{finding.id} {state}")
    return 0 if granted else 1


@click.command()
@click.argument("finding_id", metavar="ID")
@options.board
def release(as_json: bool, finding_id: str, **flags: Any) -> int:
    """Give up your claim. Exits 1 if somebody else holds it."""
    client = open_board(common.named_settings(flags))
    finding = client.read().lookup(finding_id)
    released = client.release(finding.id)
    owner = None if released else client.board.owner(finding)
    refusal = f"is held by {owner}, whose token is not here" if owner else "was not claimed"
    _report(client, as_json, finding, f"{finding.id} {'is released' if released else refusal}")
    return int(bool(owner))


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("finding_id", metavar="ID")
@click.argument("text")
@options.board
def note(as_json: bool, finding_id: str, text: str, **flags: Any) -> int:
    """Keep what you tried with a finding, so that the next agent does not repeat it."""
    client = open_board(common.settings_after_run(flags))
    finding = client.note(finding_id, text)
    _report(client, as_json, finding, f"noted on {finding.id}")
    return 0


def _rule(flags: dict[str, Any], decide: Callable[[Board, str | None], Edit | None]) -> BoardClient:
    """Open the board, push the ruling that `decide` makes in this agent's name, and give the client."""
    client = open_board(common.settings_after_run(flags))
    client.publish()
    client.update(lambda board: decide(board, client.agent))
    return client


@click.command()
@click.argument("finding_ids", metavar="ID ID...", nargs=-1, required=True)
@options.board
def merge(as_json: bool, finding_ids: tuple[str, ...], **flags: Any) -> int:
    """Say that these findings have one cause. Of the claims on them, the oldest stays."""
    client = _rule(flags, lambda board, by: rulings.merge(board, finding_ids, by))
    finding = client.board.lookup(finding_ids[0])
    cause, owner = client.board.cause(finding), client.board.owner(finding)
    total = f"the cause {cause.id} has {count(len(cause.members), 'finding')}"
    total += f", claimed by {owner}" if owner else ""
    _report(client, as_json, finding, total, members=True)
    return 0


@click.command()
@click.argument("finding_id", metavar="ID")
@options.board
def split(as_json: bool, finding_id: str, **flags: Any) -> int:
    """Say that a finding has a cause of its own, whatever the evidence."""
    client = _rule(flags, lambda board, by: rulings.split(board, finding_id, by))
    finding = client.board.lookup(finding_id)
    _report(client, as_json, finding, f"{finding.id} is a cause of its own", members=True)
    return 0


@click.command()
@click.argument("finding_id", metavar="ID")
@click.option("--undo", is_flag=True, help="Hand it out in its turn again.")
@options.board
def defer(as_json: bool, finding_id: str, undo: bool, **flags: Any) -> int:
    """Have a finding's cause handed out last. This gives up your claim on it."""
    client = _rule(flags, lambda board, _: rulings.defer(board, finding_id, undo=undo))
    finding = client.board.lookup(finding_id)
    total = f"{finding.id} is handed out {'in its turn' if undo else 'last'}"
    if not undo and client.agent and client.release(finding.id):
        total += ", and is no longer yours"
    _report(client, as_json, finding, total, members=True)
    return 0
