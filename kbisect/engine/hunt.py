"""Sample -> findings."""

import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from kbisect.base.files import load, store
from kbisect.base.pool import Pool
from kbisect.engine.culprits import Culprit, Question, Units, find_culprits
from kbisect.engine.describe import Describer
from kbisect.engine.objects import Objects, mix_of
from kbisect.engine.probe import Probe
from kbisect.engine.prober import Prober
from kbisect.engine.sample import Scope
from kbisect.engine.weights import CULPRIT_PRIOR, PASSED_PRIOR
from kbisect.model.finding import Finding
from kbisect.model.unit import Mix

Listener = Callable[[Finding], None]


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
    notices: list[str] = field(default_factory=list)

    @property
    def ran(self) -> list[str]:
        return [unit for unit, coverage in self.passed.items() if coverage and coverage[0]]

    @property
    def is_decided(self) -> bool:
        """A finding can explain why a search stopped. It cannot stand in for a judge that could not tell."""
        return self.could_tell and (self.complete or bool(self.findings))

    @property
    def tested_nothing(self) -> bool:
        return len(self.identical) == len(self.sample)


class _Found:
    """A hunt's findings so far. Any thread may add to them."""

    def __init__(self, on_found: Listener, on_final: Listener) -> None:
        self._on_found, self._on_final = on_found, on_final
        self._findings: dict[str, Finding] = {}
        self._lock = threading.Lock()

    def add(self, finding: Finding) -> None:
        with self._lock:
            earlier = self._findings.get(finding.id)
            if earlier:
                finding = earlier.merged_with(finding).but(together=earlier.together and finding.together)
            self._findings[finding.id] = finding
        self._on_found(finding)
        if finding.kind != "link":
            self._on_final(finding)

    def close(self) -> list[Finding]:
        findings = sorted(self._findings.values(), key=lambda finding: finding.id)
        for finding in findings:
            if finding.kind == "link":  # it could gain units until now
                self._on_final(finding)
        return findings


@dataclass(frozen=True)
class Hunter:
    scope: Scope
    objects: Objects
    prober: Prober
    describer: Describer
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
        outcome, found = Outcome(list(sample)), _Found(on_found, on_final)
        compiled = self.objects.compile(sample)
        mix = mix_of(compiled)
        outcome.identical = [unit for unit in mix if self.objects.is_the_oracles(unit, mix[unit])]
        for unit in outcome.identical:
            del mix[unit]
        errors = self.describer.compile_findings(compiled)
        for finding in errors[:max_findings]:
            found.add(finding)
        room = float("inf") if max_findings is None else max_findings - len(errors)
        if room <= 0:
            outcome.findings, outcome.complete = found.close(), room == 0 and not mix
            return outcome

        all_candidate_passes = cache(partial(self._all_candidate_passes, sample))
        answer = find_culprits(
            self._question(mix, known, object_prior, room, thorough),
            self.prober,
            self.pool,
            lambda culprit: found.add(self._finding(culprit, all_candidate_passes)),
        )
        outcome.findings, outcome.complete, outcome.notices = found.close(), answer.complete, answer.notices
        outcome.could_tell = answer.could_tell
        guilty = {unit for finding in outcome.findings for unit in finding.units}
        innocent = {unit: coverage for unit, coverage in answer.passed.items() if unit not in guilty}
        outcome.passed = {unit: seen for unit, seen in innocent.items() if self.scope.units[unit].can_run}
        outcome.compiled_only = [unit for unit in innocent if unit not in outcome.passed]
        self._remember_passed({unit: mix[unit] for unit in innocent})
        return outcome

    def not_yet_passed(self, units: Sequence[str]) -> list[str]:
        passed = self._passed_before()
        compiled = {unit: self.objects.cached(unit) for unit in units}
        return [unit for unit, result in compiled.items() if not result or passed.get(unit) != result.object]

    def _question(
        self,
        mix: Mix,
        known: Collection[Finding],
        object_prior: Callable[[str], float],
        room: float,
        thorough: bool,
    ) -> Question:
        here = self.describer.arch, self.describer.context.subject
        known = [finding for finding in known if (finding.arch, finding.subject) == here]
        passed = self._passed_before()
        priors = {unit: CULPRIT_PRIOR for finding in known for unit in finding.units}
        priors |= {unit: PASSED_PRIOR for unit, content in mix.items() if passed.get(unit) == content}
        suspected = [units for finding in known for units in _failing_sets(finding) if units <= mix.keys()]

        def prior(unit: str) -> float:
            return priors.get(unit) or object_prior(mix[unit])

        return Question(
            mix, self.scope.units, self.max_probes, list(dict.fromkeys(suspected)), prior, room, thorough
        )

    def _passed_before(self) -> dict[str, str]:
        return (self.passed_file and load(self.passed_file, dict[str, str])) or {}

    def _remember_passed(self, mix: Mix) -> None:
        before = self._passed_before()
        if self.passed_file and not mix.items() <= before.items():
            store(self.passed_file, {**before, **mix})

    def _finding(self, culprit: Culprit, all_candidate_passes: Callable[[], bool]) -> Finding:
        verdict = culprit.verdict
        finding = self.describer.probe_finding(culprit.units, verdict, culprit.builder)
        if verdict.failures < verdict.trials:
            return finding.but(nature="flaky", failure_rate=round(verdict.failures / verdict.trials, 3))
        if culprit.cumulative:
            return finding.but(nature="cumulative")
        return finding.but(nature="mix-only") if all_candidate_passes() else finding

    def _all_candidate_passes(self, sample: Collection[str]) -> bool:
        """False too where it is not known: finding out can mean compiling the whole subject."""
        units = [unit.name for unit in self.scope.eligible()]
        if set(units) <= set(sample):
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
