"""Sample -> findings."""

import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kbisect.culprits import Culprit, Culprits
from kbisect.errors import UsageError
from kbisect.files import digest, load, store
from kbisect.findings.bundle import write_bundle
from kbisect.findings.make import compile_findings, probe_finding
from kbisect.findings.record import Finding
from kbisect.rig import Probe
from kbisect.sample import Sampling
from kbisect.session import Session

# How much more or less suspect a unit is for having been a culprit, or for having passed as it is now.
CULPRIT_PRIOR = 4.0
PASSED_PRIOR = 0.05


@dataclass
class Outcome:
    sample: list[str]
    findings: list[Finding] = field(default_factory=list)
    complete: bool = True
    identical: list[str] = field(default_factory=list)
    # Units that were in a passing mix, with how many of their functions ran and how many they have.
    # None where the trace cannot see them.
    passed: dict[str, tuple[int, int] | None] = field(default_factory=dict)
    compiled_only: list[str] = field(default_factory=list)

    @property
    def ran(self) -> list[str]:
        return [unit for unit, coverage in self.passed.items() if coverage and coverage[0]]


def draw(session: Session, sampling: Sampling) -> list[str]:
    eligible = session.eligible()
    for pattern in sampling.only:
        if not any(unit.matches([pattern]) for unit in eligible):
            matched = [unit for unit in session.units.values() if unit.matches([pattern])]
            if not matched:
                raise UsageError(f"--only {pattern} matches no unit that this config builds; check the path")
            cure = "unpin it" if session.is_pinned(matched[0]) else "add --asm"
            raise UsageError(f"--only {pattern} matches only units that stay with the oracle; {cure}")
    return sampling.draw(eligible)


def not_yet_passed(session: Session, units: Sequence[str]) -> list[str]:
    passed = load(_passed_path(session), dict[str, str]) or {}
    compiled = {unit: session.cached_compile(unit, session.candidate) for unit in units}
    return [unit for unit, result in compiled.items() if not result or passed.get(unit) != result.object]


def _passed_path(session: Session) -> Path:
    return session.cache.path("notes", digest("passed", session.prober.rig.key))


class Hunt:
    def __init__(
        self,
        session: Session,
        sample: Sequence[str],
        *,
        known: Collection[Finding] = (),
        announce: Callable[[Finding], None] = lambda finding: None,
    ) -> None:
        """`known` findings are tried first. `announce` hears of each finding as soon as it is confirmed."""
        self._session, self._announce = session, announce
        self._known = [finding for finding in known if finding.arch == session.arch.name]
        self._outcome = Outcome(list(sample))
        self._found: dict[str, Finding] = {}
        self._bundled: list[Future[Finding]] = []
        self._lock = threading.Lock()

    def run(self, *, max_findings: int | None = None, thorough: bool = False) -> Outcome:
        # Bundles have threads of their own, so that their experiments hold up no confirmation.
        with ThreadPoolExecutor(self._session.settings.jobs) as self._bundler:
            self._run(max_findings, thorough)
        self._found |= {finding.id: finding for finding in map(Future.result, self._bundled)}
        self._outcome.findings = sorted(self._found.values(), key=lambda finding: finding.id)
        return self._outcome

    def _run(self, max_findings: int | None, thorough: bool) -> None:
        session, outcome = self._session, self._outcome
        compiled = session.compile(outcome.sample)
        objects = {unit: result.object for unit, result in compiled.items() if result.object}
        outcome.identical = [unit for unit in objects if objects[unit] == session.units[unit].oracle_digest]
        for unit in outcome.identical:
            del objects[unit]
        errors = compile_findings(session, compiled)
        for finding in errors[:max_findings]:
            self._add(finding)
        room = float("inf") if max_findings is None else max_findings - len(errors)
        if room > 0:
            self._search(objects, room, thorough)
        else:
            outcome.complete = room == 0 and not objects
        for finding in list(self._found.values()):
            if finding.kind == "link":  # it may gain units until the search ends
                self._bundle(finding)

    def _search(self, objects: dict[str, str], room: float, thorough: bool) -> None:
        session, outcome = self._session, self._outcome
        passed_before = {} if session.settings.no_cache else load(_passed_path(session), dict[str, str]) or {}
        priors = {unit: CULPRIT_PRIOR for finding in self._known for unit in finding.units}
        priors |= {
            unit: PASSED_PRIOR for unit, content in objects.items() if passed_before.get(unit) == content
        }
        culprits = Culprits(
            session.prober, objects, self._on_culprit,
            priors=priors, max_probes=session.settings.max_probes, test_repeats=session.settings.test_repeats,
        )  # fmt: skip
        suspected = [
            frozenset(units)
            for finding in self._known
            if finding.kind != "compile" and not finding.fixed
            for units in ([finding.units] if finding.together else ([unit] for unit in finding.units))
            if all(unit in objects for unit in units)
        ]
        culprits.find(list(dict.fromkeys(suspected)), lambda found: found >= room, thorough)
        outcome.complete = culprits.complete
        session.notices += dict.fromkeys(culprits.notices)
        guilty = {unit for finding in self._found.values() for unit in finding.units}
        for unit, coverage in culprits.passed().items():
            if unit not in guilty and session.units[unit].can_run:
                outcome.passed[unit] = coverage
            elif unit not in guilty:
                outcome.compiled_only.append(unit)
        passed = passed_before | {unit: objects[unit] for unit in (*outcome.passed, *outcome.compiled_only)}
        if passed != passed_before and not session.prober.is_user_test:
            store(_passed_path(session), passed)

    def _on_culprit(self, culprit: Culprit) -> None:
        verdict = culprit.verdict
        finding = probe_finding(self._session, culprit.units, verdict)
        if verdict.failures < verdict.trials:
            finding = finding.but(nature="flaky", failure_rate=round(verdict.failures / verdict.trials, 3))
        elif culprit.cumulative:
            finding = finding.but(nature="cumulative")
        else:
            with self._lock:
                if self._all_candidate_passes:
                    finding = finding.but(nature="mix-only")
        self._add(finding)

    @cached_property
    def _all_candidate_passes(self) -> bool:
        """False too where it is not known: finding out can mean compiling the whole kernel."""
        session = self._session
        units = [unit.name for unit in session.eligible()]
        if set(units) <= set(self._outcome.sample):
            return False  # that is the mix which failed
        if not session.settings.mix_check and not all(
            session.cached_compile(unit, session.candidate) for unit in units
        ):
            return False
        mix = {unit: result.object for unit, result in session.compile(units).items()}
        if not all(mix.values()):
            return False
        short = {unit: content for unit, content in mix.items() if session.units[unit].short_link}
        probes = (
            Probe(part, trials=session.settings.test_repeats if session.prober.is_user_test else 1)
            for part in (short, mix)
        )
        return all(session.prober.verdict(probe, extra=True).kind == "pass" for probe in probes)

    def _add(self, finding: Finding) -> None:
        with self._lock:
            earlier = self._found.get(finding.id)
            if earlier:
                finding = earlier.merged_with(finding).but(together=earlier.together and finding.together)
            self._found[finding.id] = finding
        if not earlier:
            self._announce(finding)
        if finding.kind != "link":
            self._bundle(finding)

    def _bundle(self, finding: Finding) -> None:
        self._bundled.append(self._bundler.submit(write_bundle, self._session, finding))
        if self._session.settings.jobs == 1:
            self._bundled[-1].result()
