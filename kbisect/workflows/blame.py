"""`blame`: bisecting the compiler's history for the first commit under which a finding fails."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kbisect.base.errors import BuildFailed, UsageError
from kbisect.board.branch import Change
from kbisect.board.snapshot import Board, finding_files
from kbisect.board.team import Team
from kbisect.engine.assess import PassRules
from kbisect.model.finding import Finding
from kbisect.workflows.recheck import assess_everywhere
from kbisect.workflows.repository import CompilerRepo
from kbisect.workflows.targets import Targets


@dataclass(frozen=True)
class Blame:
    commit: str  # "" if the finding does not fail at the newest commit
    subject: str = ""
    # Commits just before it that could not be tested. Any of them may be the first bad one instead.
    untestable: tuple[str, ...] = ()
    steps: int = 0


def blame(
    repo: CompilerRepo, finding: Finding, bad: str, hints: Iterable[str], log: Callable[[str], None]
) -> Blame:
    """`hints` are commits at which it probably passed, best first."""

    def fails(commit: str) -> bool | None:
        try:
            with repo.built_at(commit, log) as settings:
                rules = PassRules(confirm=False, accept_identical=True)
                assessment = assess_everywhere(Targets(settings, log), finding, rules)
        except (BuildFailed, UsageError) as error:  # the second: no compiler is where `cc` says
            log(f"blame: {commit[:12]} is skipped: {error}")
            if commit == bad:
                raise
            return None
        log(f"blame: {commit[:12]} is {assessment.result} {assessment.reason}")
        return False if assessment.result == "fixed" else True if assessment.current else None

    return bisect(repo, bad, hints, fails)


def bisect(repo: CompilerRepo, bad: str, hints: Iterable[str], test: Callable[[str], bool | None]) -> Blame:
    results: dict[str, bool | None] = {}

    def fails(commit: str) -> bool | None:
        if commit not in results:
            results[commit] = test(commit)
        return results[commit]

    if not fails(bad):
        return Blame("", steps=len(results))
    # Failing the hints, step back along the main line in doubling strides.
    line = repo.query("rev-list", "--first-parent", bad).split()
    strides = [line[min(2**power, len(line) - 1)] for power in range(len(line).bit_length() + 1)]
    good = []
    for commit in (*filter(None, hints), *strides):
        if commit != bad and repo.contains(bad, commit):
            if fails(commit) is False:
                good.append(commit)
                break
            bad = commit if fails(commit) else bad
    while True:
        listing = repo.query("rev-list", "--bisect-all", bad, *(f"^{commit}" for commit in good))
        suspects = [
            line.split()[0] for line in listing.splitlines() if not line.startswith(bad)
        ]  # best split first
        commit = next((commit for commit in suspects if results.get(commit, True) is not None), "")
        if not commit:
            return Blame(bad, repo.subject(bad), tuple(suspects), len(results))
        if fails(commit):
            bad = commit
        elif fails(commit) is False:
            good.append(commit)


def record_blame(team: Team, finding_id: str, result: Blame) -> None:
    doubt = (
        f"; or one of {len(result.untestable)} before it that cannot be tested" if result.untestable else ""
    )

    def decide(board: Board) -> Change:
        finding = board.lookup(finding_id).but(
            blamed_commit=result.commit, blamed_subject=result.subject + doubt
        )
        return Change(f"blame {finding_id} on {result.commit[:12]}", finding_files([finding]))

    if result.commit:
        team.update(decide)
