"""Makes the edits that publish findings and renew claims."""

from collections.abc import Sequence
from dataclasses import replace

from kbisect.base.text import one_line
from kbisect.board.lifecycle import Failure, Transition, advance
from kbisect.board.snapshot import Board, Edit, Files, claim_path, finding_files
from kbisect.model.finding import Finding


def publication(failures: Sequence[Failure], steps: dict[str, Transition], board: Board) -> Edit:
    """Give the edit that merges the failures into the board. Put each one's last transition in `steps`."""
    merged = dict(board.findings)
    for failure in failures:
        name = failure.finding.id
        steps[name] = advance(merged.get(name), failure)
        if finding := steps[name].finding:
            merged[name] = finding if name in merged else finding.numbered(len(merged) + 1)
    changed = [merged[name] for name in steps if merged[name] != board.findings.get(name)]
    message = one_line(f"publish {' '.join(finding.id for finding in changed)}", 100)
    return Edit(message, finding_files(changed))


def renewal(board: Board, findings: Sequence[Finding], lease: float | None = None) -> Edit:
    """Give the edit that renews these findings' claims. With no `lease`, each keeps its own length."""
    files: Files = {}
    for finding in findings:
        claim = board.claims[finding.id]
        length = lease or claim.expires - claim.renewed
        # Each renewal is a commit, so skip one that would hardly move the expiry.
        if abs(board.now + length - claim.expires) > length / 10:
            renewed = replace(claim, renewed=board.now, expires=int(board.now) + length)
            files[claim_path(finding.id)] = renewed.render(finding)
    return Edit(f"renew {' '.join(finding.id for finding in findings)}", files)
