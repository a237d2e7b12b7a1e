"""Sample -> findings."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from pathlib import Path

from kbisect.base.files import load, store
from kbisect.base.pool import Pool
from kbisect.engine.culprits import Culprit, Question, Units, find_culprits
from kbisect.engine.describe import Describer
from kbisect.engine.haul import Haul, Listener
from kbisect.engine.objects import Objects, mix_of
from kbisect.engine.probe import Probe
from kbisect.engine.prober import Prober
from kbisect.engine.sample import Scope
from kbisect.engine.waves import Arrivals, Likelihood, parts_of
from kbisect.engine.weights import CULPRIT_PRIOR, PASSED_PRIOR
from kbisect.model.finding import Finding
from kbisect.model.unit import Compiled, Mix

ALL_IDENTICAL = "every object is identical to the oracle's"
NONE_LOADED = "the test loads none of the candidate's objects"


@dataclass
class Outcome:
    sample: list[str]
    findings: list[Finding] = field(default_factory=list)
    complete: bool = True
    could_tell: bool = True
    identical: list[str] = field(default_factory=list)
    # Units that were in a passing mix, with how many of their functions ran and how many they have.
    # None where the trace cannot see them.
    passed: dict[str, tuple[int, int] | None] = field(default_factory=dict)
    compiled_only: list[str] = field(default_factory=list)
    unloaded: list[str] = field(default_factory=list)  # of those: the test was seen not to load them
    notices: list[str] = field(default_factory=list)

    @property
    def ran(self) -> list[str]:
        return [unit for unit, coverage in self.passed.items() if coverage and coverage[0]]

    @property
    def is_decided(self) -> bool:
        """A finding can explain why a search stopped. It cannot stand in for a judge that could not tell."""
        return self.could_tell and (self.complete or bool(self.findings))

    def why_untested(self, accept_identical: bool = False) -> str:
        """Say why none of the candidate's code was tested; "" if some was (rules 11 and 15)."""
        if self.findings or self.passed or (accept_identical and self.identical):
            return ""
        if len(self.identical) == len(self.sample):
            return ALL_IDENTICAL
        return NONE_LOADED if self.unloaded else ""


@dataclass(frozen=True)
class Hunter:
    scope: Scope
    objects: Objects
    prober: Prober
    describer: Describer
    likelihood: Likelihood
    pool: Pool
    passed_file: Path | None  # remembers the objects that have passed
    max_probes: int
    mix_check: bool = False

    def hunt(
        self,
        sample: Sequence[str],
        *,
        known: Collection[Finding] = (),
        max_findings: int | None = None,
        thorough: bool = False,
        object_prior: Callable[[str], float] = lambda content: 1,
        on_found: Listener = lambda finding: None,
        on_final: Listener = lambda finding: None,
    ) -> Outcome:
        """`known` findings are tried first. `object_prior` may change its mind as findings come in.

        `on_found` hears of each finding as soon as it is confirmed, and again if it gains units.
        `on_final` hears of it once it has them all.
        """
        found = Haul(max_findings or float("inf"), on_found, on_final)
        known = [
            finding for finding in known if self.describer.is_of_this_target(finding) and not finding.is_flaw
        ]
        suspected = [units for finding in known for units in _failing_sets(finding) if units <= {*sample}]
        # A test that can be flaky is repeated for each wave that passes, which would cost more than it saves.
        waves = self.likelihood.waves(sample) if self.prober.is_deterministic else [list(sample)]
        parts = parts_of(waves, sorted(chain(*suspected)))

        def on_arrival(so_far: Mapping[str, Compiled]) -> None:
            found.set_errors(self.describer.compile_findings(so_far), are_final=len(so_far) == len(sample))

        with self.objects.in_turn(parts, self.likelihood.cost) as results:
            arrivals = Arrivals(results, on_arrival)
            question = Question(
                waves,
                lambda units: self._to_test(arrivals.wait_for(units)),
                self.scope.units,
                self.max_probes,
                list(dict.fromkeys(suspected)),
                self._prior(known, object_prior),
                found.room,
                thorough,
                lambda: self.objects.is_busy,
            )
            is_mix_only = cache(partial(self._all_candidate_passes, waves[0]))
            answer = find_culprits(
                question,
                self.prober,
                self.pool,
                lambda culprit: found.add(self._finding(culprit, is_mix_only if len(waves) == 1 else bool)),
            )
        # Asked any sooner, the answer would depend on how far compiling had come.
        for finding in found.plain() if len(waves) > 1 else ():
            if is_mix_only():
                found.add(finding.but(nature="mix-only"))

        mix = self._to_test(arrivals.compiled)
        outcome = Outcome(
            list(sample), found.close(), answer.complete and found.has_all_errors, answer.could_tell
        )
        outcome.identical = [unit for unit in mix_of(arrivals.compiled) if unit not in mix]
        outcome.notices = answer.notices
        guilty = {unit for finding in outcome.findings if not finding.is_flaw for unit in finding.units}
        innocent = {unit: coverage for unit, coverage in answer.passed.items() if unit not in guilty}
        outcome.passed = {unit: seen for unit, seen in innocent.items() if self.scope.units[unit].can_run}
        outcome.unloaded = [unit for unit in answer.unloaded if unit not in guilty]
        outcome.compiled_only = sorted({*innocent, *outcome.unloaded} - outcome.passed.keys())
        self._remember_passed({unit: mix[unit] for unit in innocent})
        return outcome

    def not_yet_passed(self, units: Sequence[str]) -> list[str]:
        passed = self._passed_before()
        compiled = {unit: self.objects.cached(unit) for unit in units}
        return [unit for unit, result in compiled.items() if not result or passed.get(unit) != result.object]

    def _to_test(self, compiled: Mapping[str, Compiled]) -> Mix:
        mix = mix_of(compiled)
        return {unit: mix[unit] for unit in mix if not self.objects.is_the_oracles(unit, mix[unit])}

    def _prior(
        self, known: Collection[Finding], object_prior: Callable[[str], float]
    ) -> Callable[[str, str], float]:
        passed, culprits = self._passed_before(), {unit for finding in known for unit in finding.units}

        def prior(unit: str, content: str) -> float:
            if passed.get(unit) == content:
                return PASSED_PRIOR
            return CULPRIT_PRIOR if unit in culprits else object_prior(content)

        return prior

    def _passed_before(self) -> dict[str, str]:
        return (self.passed_file and load(self.passed_file, dict[str, str])) or {}

    def _remember_passed(self, mix: Mix) -> None:
        before = self._passed_before()
        if self.passed_file and not mix.items() <= before.items():
            store(self.passed_file, {**before, **mix})

    def _finding(self, culprit: Culprit, all_candidate_passes: Callable[[], bool]) -> Finding:
        verdict = culprit.verdict
        finding = self.describer.probe_finding(culprit.mix, verdict, culprit.builder)
        if verdict.failures < verdict.trials:
            return finding.but(nature="flaky", failure_rate=round(verdict.failures / verdict.trials, 3))
        if culprit.cumulative:
            return finding.but(nature="cumulative")
        return finding.but(nature="mix-only") if all_candidate_passes() else finding

    def _all_candidate_passes(self, first_wave: Collection[str]) -> bool:
        """False too where it is not known: finding out can mean compiling the whole subject."""
        units = [unit.name for unit in self.scope.eligible()]
        if set(units) <= set(first_wave):
            return False  # that is the mix which failed
        if not self.mix_check and not all(map(self.objects.cached, units)):
            return False
        mix = mix_of(self.objects.compile(units))
        fast = {unit: content for unit, content in mix.items() if self.scope.units[unit].fast}
        return len(mix) == len(units) and all(
            self.prober.verdict(Probe(part, trials=self.prober.repeats), extra=True).kind == "pass"
            for part in (fast, mix)
        )


def _failing_sets(finding: Finding) -> list[Units]:
    """The mixes that a known finding says will fail."""
    if finding.kind == "compile" or finding.fixed:
        return []
    return [frozenset(finding.units)] if finding.together else [frozenset([unit]) for unit in finding.units]
