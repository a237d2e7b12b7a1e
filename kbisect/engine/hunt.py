"""Holds the steps of one hunt: compiling a sample, searching it, and summing up.

commands/hunt.py calls them in turn.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from math import inf
from pathlib import Path

from kbisect.base.channel import Channel
from kbisect.base.files import load, store
from kbisect.base.pool import Pool
from kbisect.engine.culprits import Culprit, SearchRequest, SearchResult, Units, find_culprits
from kbisect.engine.describe import Describer
from kbisect.engine.objects import Objects, mix_of
from kbisect.engine.outcome import FindingCollector, Outcome
from kbisect.engine.probe import Probe
from kbisect.engine.prober import Prober
from kbisect.engine.sample import Scope
from kbisect.engine.waves import Results, WavePlanner, parts_of
from kbisect.engine.weights import CULPRIT_PRIOR, PASSED_PRIOR
from kbisect.model.finding import Finding
from kbisect.model.unit import Compiled, Mix

Batches = Iterator[Callable[[], Results]]  # for each wave, a function that waits for its new units


@dataclass(frozen=True)
class PassedObjects:
    """The last object of each unit that passed."""

    path: Path | None  # None where a pass proves too little to be remembered

    def read(self) -> dict[str, str]:
        return (self.path and load(self.path, dict[str, str])) or {}

    def add(self, mix: Mix) -> None:
        before = self.read()
        if self.path and not mix.items() <= before.items():
            store(self.path, {**before, **mix})


@dataclass(frozen=True)
class Hunter:
    """The parts and the limits that all hunts on one target share."""

    scope: Scope
    objects: Objects
    prober: Prober
    describer: Describer
    wave_planner: WavePlanner
    pool: Pool
    passed: PassedObjects
    max_probes: int
    mix_check: bool = False

    def not_yet_passed(self, units: Sequence[str]) -> list[str]:
        """Give the units whose current object has not been seen to pass, including those not yet compiled."""
        passed = self.passed.read()
        compiled = {unit: self.objects.cached(unit) for unit in units}
        return [unit for unit, result in compiled.items() if not result or passed.get(unit) != result.object]


class Hunt:
    """The state of one hunt through one sample. The units of the `known` findings are tried first."""

    def __init__(
        self, hunter: Hunter, sample: Sequence[str], known: Collection[Finding], max_findings: int | None
    ) -> None:
        self._hunter, self._sample = hunter, list(sample)
        self._known = [
            one
            for one in known
            if hunter.describer.is_of_this_target(one) and not (one.is_flaw or one.is_mismatch)
        ]
        sets = (units for finding in self._known for units in _failing_sets(finding))
        self._suspected = list(dict.fromkeys(units for units in sets if units <= {*sample}))
        # A test that can be flaky is repeated for each wave that passes, which would cost more than it saves.
        self._waves = hunter.wave_planner.waves(sample) if hunter.prober.is_deterministic else [self._sample]
        self._found = FindingCollector(max_findings or inf)
        self._compiled: Results = {}
        self._events = Channel[Results | Culprit]()

    @contextmanager
    def compiling(self) -> Iterator[Batches]:
        """Compile the sample in the background, wave by wave, until the block ends."""
        parts = parts_of(self._waves, sorted(chain(*self._suspected)))
        with self._hunter.objects.compile_in_background(parts, self._hunter.wave_planner.cost) as batches:
            yield iter(batches)

    @contextmanager
    def searching(
        self, batches: Batches, object_prior: Callable[[str], float], *, thorough: bool
    ) -> Iterator[Iterator[Finding]]:
        """Search on another thread. Give each finding once it is confirmed, and again if it gains units."""
        hunter = self._hunter
        request = SearchRequest(
            self._waves,
            partial(self._wait_for, batches),
            hunter.scope.units,
            hunter.max_probes,
            self._suspected,
            self._prior(object_prior),
            self._found.room,
            thorough,
            lambda: hunter.objects.is_busy,
        )
        search = partial(find_culprits, request, hunter.prober, hunter.pool, self._events.put)
        with self._events.fed_by(search) as result:
            yield (finding for event in self._events for finding in self._findings_in(event))
        self._result: SearchResult = result.result()

    def _wait_for(self, batches: Batches, units: Collection[str]) -> Mix:
        """Wait until these units are compiled, and give the objects to test.

        Batches are taken in only as the search asks for them, so that timing cannot change its course.
        """
        while not self._compiled.keys() >= set(units):
            self._compiled = dict(sorted((self._compiled | next(batches)()).items()))
            self._events.put(self._compiled)
        return self._to_test({unit: self._compiled[unit] for unit in units})

    def _findings_in(self, event: Results | Culprit) -> list[Finding]:
        """Record compile results or a culprit, and give the findings that are new or changed."""
        describer = self._hunter.describer
        if not isinstance(event, Culprit):
            return self._found.set_errors(describer.compile_findings(event))
        verdict = event.verdict
        finding = describer.probe_finding(event.mix, verdict, event.builder)
        if verdict.failures < verdict.trials:
            finding = finding.but(nature="flaky", failure_rate=round(verdict.failures / verdict.trials, 3))
        elif event.cumulative:
            finding = finding.but(nature="cumulative")
        elif len(self._waves) == 1 and self._all_candidate_passes:
            finding = finding.but(nature="mix-only")
        return [self._found.add(finding)]

    def may_gain_units(self, finding: Finding) -> bool:
        """Say whether the rest of the search could add to this finding."""
        return finding.kind == "link" or (
            finding.kind == "compile" and len(self._compiled) < len(self._sample)
        )

    def outcome(self) -> Outcome:
        """Sum up the hunt, once compiling and searching have ended."""
        hunter, result = self._hunter, self._result
        # With several waves, "mix-only" is decided here. Sooner, it would depend on how far compiling was.
        for finding in self._found.failures if len(self._waves) > 1 else ():
            if finding.nature == "plain" and self._all_candidate_passes:
                self._found.add(finding.but(nature="mix-only"))
        mix, findings = self._to_test(self._compiled), self._found.findings
        in_findings = {unit for finding in findings if not finding.is_flaw for unit in finding.units}
        cleared = {unit: coverage for unit, coverage in result.passed.items() if unit not in in_findings}
        passed = {unit: coverage for unit, coverage in cleared.items() if hunter.scope.units[unit].can_run}
        unloaded = [unit for unit in result.unloaded if unit not in in_findings]
        hunter.passed.add({unit: mix[unit] for unit in cleared})
        return Outcome(
            sample=self._sample,
            findings=findings,
            complete=result.complete and self._found.has_all_errors,
            could_tell=result.could_tell,
            identical=[unit for unit in mix_of(self._compiled) if unit not in mix],
            passed=passed,
            compiled_only=sorted({*cleared, *unloaded} - passed.keys()),
            unloaded=unloaded,
            notices=result.notices,
        )

    def _to_test(self, compiled: Mapping[str, Compiled]) -> Mix:
        """Give the objects that compiled and that differ from the oracle's."""
        mix = mix_of(compiled)
        return {unit: mix[unit] for unit in mix if not self._hunter.objects.is_the_oracles(unit, mix[unit])}

    def _prior(self, object_prior: Callable[[str], float]) -> Callable[[str, str], float]:
        """Give a function that says how suspect a unit and its object are before any probe."""
        passed, culprits = self._hunter.passed.read(), {unit for one in self._known for unit in one.units}

        def prior(unit: str, content: str) -> float:
            if passed.get(unit) == content:
                return PASSED_PRIOR
            return CULPRIT_PRIOR if unit in culprits else object_prior(content)

        return prior

    @cached_property
    def _all_candidate_passes(self) -> bool:
        """Whether the subject passes with every unit from the candidate.

        It is False too where that is not known, as finding out can mean compiling the whole subject.
        """
        hunter = self._hunter
        units = [unit.name for unit in hunter.scope.eligible()]
        if set(units) <= set(self._waves[0]):
            return False  # that is the mix which failed
        if not hunter.mix_check and not all(map(hunter.objects.cached, units)):
            return False
        mix = mix_of(hunter.objects.compile(units))
        fast = {unit: content for unit, content in mix.items() if hunter.scope.units[unit].fast}
        return len(mix) == len(units) and all(
            hunter.prober.verdict(Probe(part, trials=hunter.prober.repeats), extra=True).kind == "pass"
            for part in (fast, mix)
        )


def _failing_sets(finding: Finding) -> list[Units]:
    """Give the mixes that a known finding says will fail."""
    if finding.kind == "compile" or finding.fixed:
        return []
    return [frozenset(finding.units)] if finding.together else [frozenset([unit]) for unit in finding.units]
