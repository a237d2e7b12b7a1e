"""`recheck`: test a finding wherever it failed, and close or reopen it by the result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from kbisect.board.lifecycle import Failure, Pass, Witness, advance
from kbisect.board.team import Team
from kbisect.engine.assess import Assessment, PassRules
from kbisect.model.arch import arch_names
from kbisect.model.finding import Finding, Sighting, timestamp
from kbisect.workflows.checkout import Checkout
from kbisect.workflows.targets import Targets

# A pass claims nothing new for a fixed finding, so it needs no confirming; a failure is still a real one.
_STILL_FIXED = PassRules(thorough=False, accept_identical=True, skip_missing=True)


@dataclass(frozen=True)
class Rechecked:
    finding: Finding
    assessment: Assessment
    left_open: str = ""  # why a pass did not close it

    @property
    def closed(self) -> bool:
        return self.assessment.result == "fixed" and not self.left_open and not self.finding.fixed


def assess_everywhere(
    targets: Targets, finding: Finding, rules: PassRules, *, bundle: bool = False
) -> Assessment:
    """Under each kernel, config and workload that it failed under. One failure settles it."""
    results = []
    for sighting in finding.sightings if finding.arch in arch_names() else ():
        target = targets.matching(finding.arch, sighting.context)
        if not target:
            if not rules.skip_missing:
                reason = f"it also needs {sighting.context}; give those options, or --skip-missing"
                results.append(Assessment("not-tested", reason))
            continue
        result = target.assessor.assess(finding, sighting, rules)
        if result.result == "failing":
            if bundle and result.current:
                return replace(
                    result, current=target.bundler.write(result.current.but(follows=finding.follows))
                )
            return result
        results.append(result)
    if not results:
        if not (rules.skip_missing and finding.arch in arch_names()):
            return Assessment("not-tested", "nothing here can build and boot it")
        target = targets.open(finding.arch)
        return target.assessor.assess(finding, Sighting(target.context, finding.units), rules)
    untested = next((result for result in results if result.result == "not-tested"), None)
    return untested or Assessment(
        "fixed", uncovered=[later for result in results for later in result.uncovered]
    )


@dataclass(frozen=True)
class Rechecker:
    team: Team
    targets: Targets
    checkout: Checkout
    arches: Sequence[str] = ()  # none stands for all

    def in_scope(self, finding: Finding) -> bool:
        return not self.arches or finding.arch in self.arches

    def recheck_named(self, prefixes: Sequence[str], rules: PassRules) -> list[Rechecked]:
        """With no names: this agent's claims, or else all that is open."""
        self.team.renew()
        self.team.catch_up()
        board = self.team.read()
        wanted = {finding.id: finding for finding in map(board.lookup, prefixes)} or {
            finding.id: finding
            for finding in self.team.held(board) or board.unfixed()
            if self.in_scope(finding)
        }
        with self.team.lease_kept():
            results = [self.recheck(finding, rules) for finding in wanted.values()]
            closed = [result.finding for result in results if result.closed]
            return results + self.recheck_relatives(closed, rules, but=wanted)

    def recheck(self, finding: Finding, rules: PassRules) -> Rechecked:
        self.checkout.build()
        return self.settle(finding, assess_everywhere(self.targets, finding, rules))

    def recheck_relatives(
        self, closed: Iterable[Finding], rules: PassRules, but: Iterable[str] = ()
    ) -> list[Rechecked]:
        """Gives those that the same fix cured."""
        relatives = {other.id: other for finding in closed for other in self.team.board.relatives(finding)}
        results = [self.recheck(relatives[name], rules) for name in sorted(relatives.keys() - set(but))]
        return [result for result in results if result.assessment.result == "fixed"]

    def settle(self, finding: Finding, assessment: Assessment) -> Rechecked:
        if assessment.current and finding.fixed:
            self.checkout.publish(assessment.current, {finding.id: finding})
        if assessment.result != "fixed" or finding.fixed:
            return Rechecked(finding, assessment)
        passed = Pass(finding, timestamp(), self.checkout.witness_to_a_pass(finding))
        step = advance(finding, passed)
        if step.finding:
            for later in assessment.uncovered:  # first: a kill in between must not lose them
                self.checkout.publish(later, self.team.board.findings)
            step = self.team.close(passed)
        self.checkout.is_behind |= step.news == "stale"
        return Rechecked(finding, assessment, step.refusal)

    def recheck_fixed(self, findings: Iterable[Finding]) -> list[Rechecked]:
        """Has anything that was ever fixed broken again? Changes nothing on the board."""
        results = []
        for finding in findings:
            if finding.fixed and self.in_scope(finding):
                # Under a compiler that lacks the fix a failure would be no news, so none is looked for.
                step = advance(
                    finding, Failure(finding, finding, Witness(lacks=self.checkout.lacks(finding)))
                )
                self.checkout.heed(finding.id, step)
                if step.news == "regressed":
                    results.append(Rechecked(finding, assess_everywhere(self.targets, finding, _STILL_FIXED)))
        return results
