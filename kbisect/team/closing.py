"""What an agent's results may change on the board: when a finding closes, and when it opens again."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kbisect.errors import Undecided
from kbisect.findings.bundle import write_bundle
from kbisect.findings.record import Finding, Sighting
from kbisect.kernel.arch import arch_names
from kbisect.recheck import Assessment, Rigor, assess
from kbisect.session import Session
from kbisect.setups import Sessions
from kbisect.team.compiler import CompilerRepo, run_setting, working_folder
from kbisect.team.team import Team


@dataclass(frozen=True)
class Rechecked:
    finding: Finding
    assessment: Assessment
    left_open: str = ""  # why a pass did not close it


def assess_everywhere(
    sessions: Sessions, finding: Finding, rigor: Rigor, *, bundle: bool = False
) -> Assessment:
    """Under each kernel, config and workload that it failed under. One failure settles it."""
    results = []
    for sighting in finding.sightings if finding.arch in arch_names() else ():
        session = sessions.matching(finding.arch, sighting.context)
        if not session:
            if not rigor.skip_missing:
                reason = f"it also needs {sighting.context}; give those options, or --skip-missing"
                results.append(Assessment("not-tested", reason))
            continue
        result = assess(session, finding, sighting, rigor)
        if result.result == "failing":
            if bundle and result.current:
                return replace(
                    result, current=write_bundle(session, result.current.but(follows=finding.follows))
                )
            return result
        results.append(result)
    if not results:
        if not (rigor.skip_missing and finding.arch in arch_names()):
            return Assessment("not-tested", "nothing here can build and boot it")
        session = sessions.get(finding.arch)
        return assess(session, finding, Sighting(session.context, finding.units), rigor)
    untested = next((result for result in results if result.result == "not-tested"), None)
    return untested or Assessment(
        "fixed", uncovered=[later for result in results for later in result.uncovered]
    )


class Workbench:
    """The agent's compiler as it stands now. Make a new one after the agent has worked on it."""

    def __init__(self, team: Team, sessions: Sessions) -> None:
        self.team, self.sessions, self._settings = team, sessions, sessions.settings
        self._built = False
        self.stale: set[str] = set()  # findings that this compiler is too old to judge
        self._is_url = not (self._settings.repo or "/").startswith("/")
        self._repo = CompilerRepo(self._settings) if self._settings.repo and not self._is_url else None
        # Read before any build: a commit made later is not in the binary.
        self.commit = self._repo.head() if self._repo else ""

    @cached_property
    def _unshared(self) -> str:
        if self._is_url:
            return "`repo` is a URL, so only `nightly` knows which commit it tests; point it at your checkout"
        return self.sessions.why_altered() or self._repo.why_unshared() if self._repo else ""

    def build(self) -> None:
        if not self._built:
            if self._settings.build and not self._is_url:
                run_setting(self._settings, "build", working_folder(self._settings), self.sessions.log)
                self.sessions.forget()
            self._built = True

    def publish(self, findings: Sequence[Finding]) -> None:
        """Judged by the board as it was last read: a fix that landed since then is not undone."""
        fixed = [stored for f in findings if (stored := self.team.board.findings.get(f.id)) and stored.fixed]
        commit, reopened = "", {}
        tested = list(self.sessions)  # a build would forget them
        try:
            reopened = {stored.id: stored.fixed_at for stored in fixed if self._may_reopen(stored, tested)}
            # A private commit would mean nothing to the others.
            commit = self.commit if findings and not self._unshared else ""
        except Undecided as error:
            self.team.tell(str(error))
        self.team.publish(
            [finding.but(found_commit=commit) for finding in findings],
            lambda stored: reopened.get(stored.id) == stored.fixed_at,
        )

    def lacks_fix(self, stored: Finding) -> bool:
        if self._repo and stored.fixed_commit and not self._repo.contains(self.commit, stored.fixed_commit):
            self.stale.add(stored.id)
            self.team.tell(
                f"{stored.id} was fixed by {stored.fixed_commit[:12]}, which you lack; update and rebuild"
            )
            return True
        return False

    def _may_reopen(self, stored: Finding, tested: Sequence[Session]) -> bool:
        if self.lacks_fix(stored):
            return False
        if self._unshared:
            self.team.tell(
                f"{stored.id} was fixed, and it fails with this compiler, which the team does not have"
            )
            return False
        if not self._repo:
            return True
        self.build()
        if any(s.candidate.current_identity(s.cache) != s.candidate.identity for s in tested):
            self.stale.add(stored.id)
            self.team.tell(f"{stored.id} is fixed, and your compiler's binary was out of date; run again")
            return False
        return True

    def recheck(self, finding: Finding, rigor: Rigor) -> Rechecked:
        self.build()
        return self.settle(finding, assess_everywhere(self.sessions, finding, rigor))

    def recheck_relatives(
        self, closed: Iterable[Finding], rigor: Rigor, but: Iterable[str] = ()
    ) -> list[Rechecked]:
        """Gives those that the same fix cured."""
        relatives = {other.id: other for finding in closed for other in self.team.board.relatives(finding)}
        results = [self.recheck(relatives[name], rigor) for name in sorted(relatives.keys() - set(but))]
        return [result for result in results if result.assessment.result == "fixed"]

    def settle(self, finding: Finding, assessment: Assessment) -> Rechecked:
        if assessment.result == "failing" and assessment.current and finding.fixed:
            self.publish([assessment.current])
        if assessment.result != "fixed" or finding.fixed:
            return Rechecked(finding, assessment)
        left_open = self._unshared
        if self._repo and not left_open:
            if self._repo.head() != self.commit:
                left_open = "the compiler's checkout moved during the test; recheck again"
            elif finding.found_commit and not self._repo.contains(self.commit, finding.found_commit):
                self.stale.add(finding.id)
                left_open = f"it was found at {finding.found_commit[:12]}, which you lack; update and recheck"
        if not left_open:
            self.publish(assessment.uncovered)  # first: a kill in between must not lose them
            left_open = self.team.close(finding, self.commit)
        return Rechecked(finding, assessment, left_open)
