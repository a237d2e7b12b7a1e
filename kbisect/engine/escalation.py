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
class Rigour:
    """Places in the lists of builders and of efforts, counted from 0, and the trials that make a pass."""

    builder: int = FASTEST
    effort: int = LEAST
    trials: int = 1

    def probe(self, mix: Mix) -> Probe:
        return Probe(mix, self.builder, self.effort, trials=self.trials)

    def at_least(self, other: "Rigour") -> "Rigour":
        return Rigour(
            max(self.builder, other.builder), max(self.effort, other.effort), max(self.trials, other.trials)
        )


def second_look(prober: Prober, mix: Mix, verdict: Verdict, rigour: Rigour, *, is_whole: bool) -> Rigour:
    """The level that this verdict calls for.

    A part of a mix that failed is only a step in narrowing it. All else rests on the wholes.
    """
    if verdict.slow and rigour.effort < len(prober.efforts) - 1:
        return replace(rigour, effort=rigour.effort + 1)
    if verdict.trials and rigour.trials == 1 and is_whole:
        again = prober.verdict(replace(rigour.probe(mix), trials=prober.repeats, count=True), extra=True)
        failures, trials = again.failures + verdict.failures, again.trials + verdict.trials
        return replace(rigour, trials=trials_needed(failures, trials, rigour.trials))
    return rigour


def doubt_hang(prober: Prober, mix: Mix, verdict: Verdict, rigour: Rigour) -> Rigour:
    """For one that no single unit gave. Mere slowness would send the search after every hot unit."""
    if rigour.effort < len(prober.efforts) - 1 and len(mix) > LARGEST_EXACT_SET:
        patient = prober.verdict(replace(rigour.probe(mix), effort=FULL), extra=True)
        if patient.slow or patient.signature != verdict.signature:
            return replace(rigour, effort=rigour.effort + 1)
    return rigour


def confirm(prober: Prober, mix: Mix, seen: Verdict, rigour: Rigour) -> Verdict | Rigour:
    """The failure, through the subject's own build at full effort; or else the level to search again at."""
    patient = replace(rigour.probe(mix), effort=FULL)
    if seen.trials:
        return _confirm_by_trials(prober, patient, rigour)
    verdict = prober.verdict(replace(patient, builder=OWN_BUILD), extra=True)
    if verdict.failed:
        return verdict
    if prober.verdict(patient, extra=True).failed:
        return replace(rigour, builder=rigour.builder + 1)
    return replace(rigour, effort=rigour.effort + 1)


def confirm_parts(prober: Prober, mix: Mix, rigour: Rigour) -> Rigour | None:
    """A set fails "only together" if each part passes, and a lucky pass would accuse an innocent unit.

    Gives the level to search again at, if one does not.
    """
    trials = max(rigour.trials, prober.repeats)
    for unit in mix:
        part = {other: content for other, content in mix.items() if other != unit}
        if prober.verdict(Probe(part, OWN_BUILD, trials=trials), extra=True).kind != "pass":
            if rigour.builder < len(prober.builders) - 1:
                return replace(rigour, builder=rigour.builder + 1)
            return _more_trials(rigour, trials)
    return None


def _confirm_by_trials(prober: Prober, patient: Probe, rigour: Rigour) -> Verdict | Rigour:
    trials = max(rigour.trials, RATE_TRIALS if rigour.trials > 1 else prober.repeats)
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
        needed = trials_needed(verdict.failures, trials, rigour.trials)
        return verdict if needed == rigour.trials else replace(rigour, trials=needed)
    if rigour.builder < len(prober.builders) - 1:
        as_searched = prober.verdict(counted, extra=True)
        if as_searched.failures == trials or (as_searched.failures and rigour.trials > 1):
            return replace(rigour, builder=rigour.builder + 1)
    if rigour.effort < len(prober.efforts) - 1:
        return replace(rigour, effort=rigour.effort + 1)
    return _more_trials(rigour, trials)


def _more_trials(rigour: Rigour, too_few: int) -> Rigour:
    if rigour.trials >= MAX_TRIALS:
        raise Undecided("--test failed too rarely to pin down; make it try harder within one run")
    return replace(rigour, trials=min(max(2 * rigour.trials, trials_for(1 / too_few)), MAX_TRIALS))
