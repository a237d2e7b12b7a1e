"""When a cheap probe cannot be believed, and what to use instead.

A search starts with the fastest builder, the least effort and one trial. Each of those is checked where a
finding or a pass would rest on it, and one that proves wrong is raised for the whole search.
"""

from dataclasses import dataclass, replace

from kbisect.base.errors import Undecided
from kbisect.engine.flakiness import MAX_TRIALS, RATE_TRIALS, trials_for, trials_needed
from kbisect.engine.probe import FASTEST, FULL, LEAST, OWN_BUILD, Probe
from kbisect.engine.prober import Prober
from kbisect.model.unit import Mix
from kbisect.model.verdict import Verdict
from kbisect.search.search import LARGEST_EXACT_SET


@dataclass(frozen=True)
class Level:
    """Places in the lists of builders and of efforts, counted from 0, and the trials that make a pass."""

    builder: int = FASTEST
    effort: int = LEAST
    trials: int = 1

    def probe(self, mix: Mix) -> Probe:
        return Probe(mix, self.builder, self.effort, trials=self.trials)

    def at_least(self, other: "Level") -> "Level":
        return Level(
            max(self.builder, other.builder), max(self.effort, other.effort), max(self.trials, other.trials)
        )


def second_look(prober: Prober, mix: Mix, verdict: Verdict, level: Level, *, is_whole: bool) -> Level:
    """The level that this verdict calls for.

    A part of a mix that failed is only a step in narrowing it. All else rests on the wholes.
    """
    if verdict.slow and level.effort < len(prober.efforts) - 1:
        return replace(level, effort=level.effort + 1)
    if verdict.trials and level.trials == 1 and is_whole:
        again = prober.verdict(replace(level.probe(mix), trials=prober.repeats, count=True), extra=True)
        failures, trials = again.failures + verdict.failures, again.trials + verdict.trials
        return replace(level, trials=trials_needed(failures, trials, level.trials))
    return level


def doubt_hang(prober: Prober, mix: Mix, verdict: Verdict, level: Level) -> Level:
    """For one that no single unit gave. Mere slowness would send the search after every hot unit."""
    if level.effort < len(prober.efforts) - 1 and len(mix) > LARGEST_EXACT_SET:
        patient = prober.verdict(replace(level.probe(mix), effort=FULL), extra=True)
        if patient.slow or patient.signature != verdict.signature:
            return replace(level, effort=level.effort + 1)
    return level


def confirm(prober: Prober, mix: Mix, seen: Verdict, level: Level) -> Verdict | Level:
    """The failure, through the subject's own build at full effort; or else the level to search again at."""
    patient = replace(level.probe(mix), effort=FULL)
    if seen.trials:
        return _confirm_by_trials(prober, patient, level)
    verdict = prober.verdict(replace(patient, builder=OWN_BUILD), extra=True)
    if verdict.failed:
        return verdict
    if prober.verdict(patient, extra=True).failed:
        return replace(level, builder=level.builder + 1)
    return replace(level, effort=level.effort + 1)


def confirm_parts(prober: Prober, mix: Mix, level: Level) -> Level | None:
    """A set fails "only together" if each part passes, and a lucky pass would accuse an innocent unit.

    Gives the level to search again at, if one does not.
    """
    trials = max(level.trials, prober.repeats)
    for unit in mix:
        part = {other: content for other, content in mix.items() if other != unit}
        if prober.verdict(Probe(part, OWN_BUILD, trials=trials), extra=True).kind != "pass":
            if level.builder < len(prober.builders) - 1:
                return replace(level, builder=level.builder + 1)
            return _more_trials(level, trials)
    return None


def _confirm_by_trials(prober: Prober, patient: Probe, level: Level) -> Verdict | Level:
    trials = max(level.trials, RATE_TRIALS if level.trials > 1 else prober.repeats)
    counted = replace(patient, trials=trials, count=True)
    verdict = prober.verdict(replace(counted, builder=OWN_BUILD), extra=True)
    if verdict.kind == "link":
        return verdict
    if verdict.failures < trials:
        # A test that also fails the baseline now and then would accuse any unit at all.
        control = Probe({}, OWN_BUILD, trials=trials_for(max(verdict.failures, 1) / trials))
        if prober.verdict(control, extra=True).failed:
            raise Undecided("--test sometimes fails on the baseline too; make it steady, then run again")
    if verdict.failures:
        needed = trials_needed(verdict.failures, trials, level.trials)
        return verdict if needed == level.trials else replace(level, trials=needed)
    if level.builder < len(prober.builders) - 1:
        as_searched = prober.verdict(counted, extra=True)
        if as_searched.failures == trials or (as_searched.failures and level.trials > 1):
            return replace(level, builder=level.builder + 1)
    if level.effort < len(prober.efforts) - 1:
        return replace(level, effort=level.effort + 1)
    return _more_trials(level, trials)


def _more_trials(level: Level, too_few: int) -> Level:
    if level.trials >= MAX_TRIALS:
        raise Undecided("--test failed too rarely to pin down; make it try harder within one run")
    return replace(level, trials=min(max(2 * level.trials, trials_for(1 / too_few)), MAX_TRIALS))
