"""Does `blame`: bisects the compiler's history for the first commit under which a finding fails."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby

from kbisect.base.errors import BuildFailed, UsageError
from kbisect.base.progress import Progress
from kbisect.base.text import one_line
from kbisect.board.client import BoardClient
from kbisect.board.snapshot import Board, Edit, finding_files
from kbisect.commands.recheck import assess_everywhere
from kbisect.engine.assess import PassRules
from kbisect.model.arch import arch_names
from kbisect.model.finding import Finding
from kbisect.wiring.repository import CompilerRepo
from kbisect.wiring.targets import Targets

MAX_BUILDS = 30

_RULES = PassRules(thorough=False, accept_identical=True)


@dataclass(frozen=True)
class Blame:
    """The earliest commit at which a finding was seen to fail, and how sure that is."""

    # "" if the finding does not fail at the newest commit, or no good one was found to start from.
    commit: str
    commit_title: str = ""
    # Commits before it that were not tested. Any of them may be the first bad one instead.
    untestable: tuple[str, ...] = ()
    steps: int = 0
    symptom_key: object = None  # of the failure that was followed


def blame(
    repo: CompilerRepo,
    finding: Finding,
    bad: str,
    hints: Iterable[str],
    log: Callable[[str], None],
    *,
    look_back: bool,
) -> Blame:
    """Find the first commit up to `bad` whose compiler fails the finding with the same symptom.

    `hints` are commits at which it probably passed, best first. If none of them is good, the search gives up,
    unless `look_back` lets it look for an older good commit.
    """
    repo.require_history()
    followed: list[object] = []  # the symptom at `bad`, which is tested first

    def with_compiler(commit: str, test: Callable[[Targets, str], bool | None]) -> bool | None:
        progress.total = max(progress.total, progress.done + 1)
        try:
            with repo.built_at(commit, log) as settings:
                return test(Targets(settings, log), commit)
        except (BuildFailed, UsageError) as error:  # UsageError: no compiler is where `cc` says
            log(f"blame: {commit[:12]} is skipped: {error}")
            if commit == bad:
                raise
            return None
        finally:
            progress.advance()

    def test_case_fails(targets: Targets, commit: str) -> bool | None:
        assert finding.program
        [ran] = targets.checker(finding.arch).check([finding.program])
        log(f"blame: the test case at {commit[:12]}: {ran.said}")
        return None if ran.passed is None else not ran.passed

    def fails(targets: Targets, commit: str) -> bool | None:
        assessment = assess_everywhere(targets, finding, _RULES)
        log(f"blame: {commit[:12]} is {assessment.result} {assessment.reason}")
        if not assessment.current:
            return False if assessment.result == "fixed" else None
        followed.append(assessment.current.symptom_key)
        # Another symptom is another bug's, and may hide this one.
        return followed[-1] == followed[0] or None

    hints = list(filter(None, hints))
    span = int(
        repo.query("rev-list", "--count", bad, *(f"^{hint}" for hint in hints if repo.contains(bad, hint)))
    )
    with Progress(f"blaming {finding.id}", span.bit_length() + 2) as progress:
        for_real, steps = cache(partial(with_compiler, test=fails)), 0
        if finding.program and finding.arch in arch_names() and for_real(bad):
            # The test case only says where to look: the real test must fail there, and pass just before.
            likely = bisect(
                repo, bad, hints, partial(with_compiler, test=test_case_fails), look_back=look_back
            )
            steps = likely.steps
            if likely.commit and for_real(likely.commit):
                oldest = [likely.commit, *likely.untestable][-1]
                bad, hints = likely.commit, [*repo.query("rev-parse", f"{oldest}^@").split(), *hints]
        result = bisect(repo, bad, hints, for_real, look_back=look_back)
    return replace(result, steps=steps + result.steps, symptom_key=next(iter(followed), None))


def bisect(
    repo: CompilerRepo,
    bad: str,
    hints: Iterable[str],
    test: Callable[[str], bool | None],
    *,
    look_back: bool = True,
) -> Blame:
    """Bisect the history up to `bad`, testing at most MAX_BUILDS commits.

    `test` gives True if a commit fails, False if it passes, and None if it cannot tell.
    """
    results: dict[str, bool | None] = {}

    def fails(commit: str) -> bool | None:
        if commit not in results and len(results) < MAX_BUILDS:
            results[commit] = test(commit)
        return results.get(commit)

    if not fails(bad):
        return Blame("", steps=len(results))
    # If no hint is good, step back along the main line in doubling strides.
    line = repo.query("rev-list", "--first-parent", bad).split() if look_back else []
    strides = [line[min(2**power, len(line) - 1)] for power in range(len(line).bit_length() + 1) if line]
    good = []
    for commit in (*hints, *strides):
        if commit != bad and repo.contains(bad, commit):
            if fails(commit) is False:
                good.append(commit)
                break
            bad = commit if fails(commit) else bad
    if not good and not look_back:
        return Blame("", steps=len(results))
    while True:
        span = (bad, *(f"^{commit}" for commit in good))
        suspects = repo.query("rev-list", "--topo-order", *span).split()[1:]
        if any(commit in results for commit in suspects):
            commit = _far_from_untestable(suspects, results)
        else:
            best = (row.split()[0] for row in repo.query("rev-list", "--bisect-all", *span).splitlines())
            commit = next((commit for commit in best if commit != bad), "")
        if not commit or len(results) >= MAX_BUILDS:
            return Blame(bad, one_line(repo.title_of(bad), 160), tuple(suspects), len(results))
        if fails(commit):
            bad = commit
        elif fails(commit) is False:
            good.append(commit)


def _far_from_untestable(suspects: Sequence[str], results: Mapping[str, bool | None]) -> str:
    """Give the commit in the middle of the longest untried stretch, or "" if all were tried.

    A stretch at either end goes first: commits between two untestable ones are likely untestable too.
    """
    runs = [list(run) for tried, run in groupby(suspects, results.__contains__) if not tried]
    outer = [run for run in runs if suspects[0] in run or suspects[-1] in run]
    longest = max(outer or runs, key=len, default=[""])
    return longest[len(longest) // 2]


def record_blame(client: BoardClient, finding_id: str, result: Blame) -> None:
    """Store the blamed commit with the finding, unless the board has another symptom for it."""

    def decide(board: Board) -> Edit | None:
        finding = board.lookup(finding_id)
        if finding.symptom_key != result.symptom_key:
            client.tell(
                f"{finding_id} fails in another way than the board says, so the blame is not recorded"
            )
            return None
        blamed = finding.but(
            blamed_commit=result.commit,
            blamed_title=result.commit_title,
            untested_before=len(result.untestable),
        )
        return Edit(f"blame {finding_id} on {result.commit[:12]}", finding_files([blamed]))

    if result.commit:
        client.update(decide)
