"""`nightly`: every unit on every target, compared with the night before."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import msgspec

from kbisect.errors import BoardUnreachable, KbisectError, Stopped, Undecided
from kbisect.findings.record import Finding, timestamp
from kbisect.hunt import Hunt, Outcome, draw
from kbisect.nightly.blame import blame, record_blame
from kbisect.nightly.history import (
    History,
    Night,
    SourceMap,
    Target,
    UnitState,
    map_file,
    night_file,
    read_history,
)
from kbisect.recheck import Rigor
from kbisect.sample import Sampling
from kbisect.session import Session
from kbisect.settings import Settings
from kbisect.setups import Sessions
from kbisect.team.board import Board, claim_path, finding_files
from kbisect.team.branch import Change
from kbisect.team.closing import assess_everywhere
from kbisect.team.compiler import CompilerRepo
from kbisect.team.team import Team

OUT_OF_TIME = "the time limit was reached; run it again to resume"


@dataclass
class _Results:
    targets: list[Target] = field(default_factory=list)
    maps: list[SourceMap] = field(default_factory=list)
    failing: dict[str, Finding] = field(default_factory=dict)
    hidden: set[str] = field(default_factory=set)  # still failing, though the hunt could not show it
    passing: dict[str, Finding] = field(default_factory=dict)


@contextmanager
def _until(deadline: float | None) -> Iterator[None]:
    signal.setitimer(signal.ITIMER_REAL, 0 if deadline is None else max(deadline - time.monotonic(), 0.1))
    try:
        yield
    except Stopped as stop:
        if stop.signal_number != signal.SIGALRM:
            raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


class Nightly:
    def __init__(
        self,
        team: Team,
        settings: Settings,
        only: tuple[str, ...],
        log: Callable[[str], None],
        as_it_is: bool,
    ) -> None:
        """`as_it_is` takes the candidate where it stands, and builds none from the repository."""
        self._team, self._settings, self._only, self._log = team, settings, only, log
        self._repo = CompilerRepo(settings) if settings.repo and not as_it_is else None
        # Why tonight's compiler is not the team's, and so may neither close nor reopen a finding.
        self._unshared = "--cc is of no known commit" if settings.repo and as_it_is else ""
        configs = [[name] for name in settings.nightly_configs] or [settings.config]
        self._planned = [(arch, config) for arch in settings.arches for config in configs]
        self._commit = ""
        self.out_of_time = True

    def run(self, ref: str | None, time_limit: float | None) -> Night:
        history, results = read_history(self._team), _Results()
        if self._repo:
            self._commit = self._repo.resolve(ref or self._settings.branch, local_too=True)
            if not self._repo.is_shared(self._commit):
                self._unshared = f"{self._commit[:12]} is not on {self._settings.branch} upstream"
        deadline = None if time_limit is None else time.monotonic() + time_limit
        with _until(deadline):
            self._test_everything(history, results)
            self.out_of_time = False
        if self.out_of_time:
            # The work so far is in the cache. Recording half of it would make tonight's new findings
            # old news to the call that resumes.
            waiting = self._in_trouble(OUT_OF_TIME)
            return Night(number=_number(history), time=timestamp(), commit=self._commit, targets=waiting)
        night = self._record(history, results)
        with _until(deadline):
            self._blame(history, night)
            return night
        self._team.tell("the time limit cut `blame` short; the next night goes on with it")
        return night

    def _in_trouble(self, why: str) -> list[Target]:
        return [Target(arch=arch, config=_name(config), trouble=why) for arch, config in self._planned]

    def _test_everything(self, history: History, results: _Results) -> None:
        board = self._team.read()
        with ExitStack() as stack:
            try:
                settings = (
                    stack.enter_context(self._repo.built_at(self._commit, self._log))
                    if self._repo
                    else self._settings
                )
            except Undecided as error:
                results.targets += self._in_trouble(str(error))
                return
            sessions = Sessions(settings, self._log)
            decided: list[tuple[Session, set[str]]] = []
            for arch, config in self._planned:
                try:
                    session = sessions.get(arch, self._only, config=config)
                    sample = draw(session, Sampling(only=self._only))
                    outcome = Hunt(session, sample, known=board.findings.values()).run(thorough=True)
                except KbisectError as error:
                    if not isinstance(error, Undecided) and len(self._planned) == 1:
                        raise
                    results.targets.append(Target(arch=arch, config=_name(config), trouble=str(error)))
                    continue
                for finding in outcome.findings:
                    results.failing[finding.id] = results.failing.get(finding.id, finding).merged_with(
                        finding
                    )
                results.targets.append(_summary(session, outcome))
                results.maps.append(_source_map(session, outcome, history, whole=not self._only))
                decided += [] if results.targets[-1].trouble else [(session, set(sample))]
            if self._repo:
                self._unshared = self._unshared or sessions.why_altered()
            for finding in board.findings.values():
                if finding.id not in results.failing and (not finding.fixed or finding.last_night == "open"):
                    self._look_for_fix(sessions, decided, finding, results)

    def _look_for_fix(
        self, sessions: Sessions, decided: list[tuple[Session, set[str]]], finding: Finding, results: _Results
    ) -> None:
        """Not being found is no proof of a fix, so each gets a recheck of its own."""
        scope = {session.context: sample for session, sample in decided if session.arch.name == finding.arch}
        for sighting in finding.sightings:
            if sighting.context not in scope or (
                self._only and not scope[sighting.context] >= set(sighting.units)
            ):
                return
        try:
            assessment = assess_everywhere(sessions, finding, Rigor(fresh=False, confirm=False))
            if assessment.result == "fixed":
                assessment = assess_everywhere(sessions, finding, Rigor())
        except Undecided as error:
            self._team.tell(f"{finding.id} was not tested: {error}")
            return
        if assessment.result == "failing":
            results.hidden.add(finding.id)
        elif assessment.result == "not-tested":
            self._team.tell(f"{finding.id} was not tested: {assessment.reason}")
        elif self._unshared:
            self._team.tell(f"{finding.id} passes, but stays open: {self._unshared}")
        elif self._has(finding.found_commit):
            results.passing[finding.id] = finding
            for later in assessment.uncovered:
                results.failing[later.id] = results.failing.get(later.id, later).but(follows=finding.id)

    def _has(self, commit: str) -> bool:
        return not (self._repo and commit) or self._repo.contains(self._commit, commit)

    def _record(self, history: History, results: _Results) -> Night:
        subject = self._repo.subject(self._commit) if self._repo else ""
        base = Night(
            number=_number(history),
            time=timestamp(),
            commit=self._commit,
            subject=subject,
            targets=results.targets,
        )
        night = base

        def decide(board: Board) -> Change:
            nonlocal night
            groups: dict[str, list[str]] = {
                "new": [],
                "regressed": [],
                "fixed": [],
                "open": sorted(results.hidden),
            }
            changed = []
            for name, fresh in sorted(results.failing.items()):
                stored = board.findings.get(name)
                if stored and stored.fixed and not self._has(stored.fixed_commit):
                    groups["open"].append(name)  # its fix came after tonight's commit
                    continue
                group = _classify(stored)
                groups[group].append(name)
                if stored and stored.fixed and self._unshared:
                    continue
                finding = stored.merged_with(fresh) if stored else fresh
                if not stored or stored.fixed:
                    commit = "" if self._unshared else self._commit
                    finding = finding.but(
                        found_at=base.time, found_commit=commit, blamed_commit="", blamed_subject=""
                    )
                changed.append(finding.but(fixed=False, last_night="open"))
            for name, tested in sorted(results.passing.items()):
                stored = board.findings.get(name)
                if stored and (stored.sightings, stored.found_at) == (tested.sightings, tested.found_at):
                    groups["fixed"].append(name)
                    closing = {} if stored.fixed else {"fixed_at": base.time, "fixed_commit": self._commit}
                    changed.append(stored.but(fixed=True, last_night="fixed", **closing))
            night = msgspec.structs.replace(base, **groups)
            files = finding_files(changed) | night_file(night)
            files |= {claim_path(name): None for name in groups["fixed"] if name in board.claims}
            for source_map in results.maps:
                files |= map_file(source_map)
            counts = ", ".join(f"{len(names)} {group}" for group, names in groups.items())
            return Change(f"night {night.number}: {counts}", files)

        try:
            self._team.update(decide)
        except BoardUnreachable:
            self._team.publish(list(results.failing.values()))
            raise
        return night

    def _blame(self, history: History, night: Night) -> None:
        if not self._repo:
            return
        before = [earlier.commit for earlier in reversed(history.nights)][:1]
        # Open ones too, if a night that ran out of time left them unblamed.
        for name in (
            *night.new,
            *night.regressed,
            *(name for name in night.open if name in self._unblamed(history)),
        ):
            finding = self._team.board.findings[name]
            # A night from before the last fix would lead to the commit that broke it the time before.
            fix = finding.fixed_commit
            hints = [*(commit for commit in before if not fix or self._repo.contains(commit, fix)), fix]
            try:
                record_blame(self._team, name, blame(self._repo, finding, self._commit, hints, self._log))
            except KbisectError as error:
                self._team.tell(f"{name} was not blamed: {error}")

    def _unblamed(self, history: History) -> set[str]:
        last = history.nights[-1:]
        fresh = [
            self._team.board.findings.get(name) for night in last for name in (*night.new, *night.regressed)
        ]
        return {finding.id for finding in fresh if finding and not finding.blamed_commit}


def _classify(stored: Finding | None) -> str:
    if stored and (stored.fixed or (stored.fixed_at and stored.last_night != "open")):
        return "regressed"
    return "open" if stored and stored.last_night == "open" else "new"


def _number(history: History) -> int:
    return max((night.number for night in history.nights), default=0) + 1


def _name(config: list[str]) -> str:
    return "+".join(name.rpartition("/")[2] for name in config) or "tiny"


def _summary(session: Session, outcome: Outcome) -> Target:
    broken = {unit for finding in outcome.findings if finding.kind == "compile" for unit in finding.units}
    trouble = ""
    if len(outcome.identical) == len(outcome.sample):
        trouble = "every object is identical to the oracle's, so nothing was tested"
    elif not outcome.complete and not outcome.findings:
        trouble = "the search could not finish; see the log"
    return Target(
        arch=session.arch.name,
        config=session.context.config,
        kernel=session.context.kernel,
        trouble=trouble,
        units=len(outcome.sample),
        built=len(outcome.sample) - len(broken) - len(outcome.identical),
        booted=len(outcome.passed) + len(outcome.compiled_only),
        ran=len(outcome.ran),
        compiles=session.compiles,
        probes=session.prober.counts["probes"],
        extra_probes=session.prober.counts["extra_probes"],
    )


def _source_map(session: Session, outcome: Outcome, history: History, whole: bool) -> SourceMap:
    arch, config = session.arch.name, session.context.config
    earlier = history.maps.get((arch, config))
    units: dict[str, UnitState] = {} if whole or not earlier else dict(earlier.units)
    units |= dict.fromkeys(outcome.sample, "not-tested")
    units |= dict.fromkeys((*outcome.passed, *outcome.compiled_only), "never-ran")
    units |= dict.fromkeys(
        (unit for unit, seen in outcome.passed.items() if seen is None or seen[0]), "passed"
    )
    units |= dict.fromkeys((unit for finding in outcome.findings for unit in finding.units), "failing")
    return SourceMap(arch=arch, config=config, units=units)
