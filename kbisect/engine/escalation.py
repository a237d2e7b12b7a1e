"""Decides when a cheap probe cannot be believed, and what to use instead.

A search starts with the fastest builder, the least effort and one trial. Each of those is checked where a
finding or a pass would rest on it. If one proves wrong, the search starts again with a slower builder, more
effort or more trials.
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
    """How carefully a search probes: its builder, its effort, and how many trials make a pass.

    `builder` and `effort` are indexes, from 0, into the lists of builders and of efforts.
    """

    builder: int = FASTEST
    effort: int = LEAST
    trials: int = 1

    def probe(self, mix: Mix) -> Probe:
        return Probe(mix, self.builder, self.effort, trials=self.trials)

    def at_least(self, other: "Rigour") -> "Rigour":
        return Rigour(
            max(self.builder, other.builder), max(self.effort, other.effort), max(self.trials, other.trials)
        )


def rigour_for(prober: Prober, mix: Mix, verdict: Verdict, rigour: Rigour, *, is_whole: bool) -> Rigour:
    """Give the rigour that a verdict calls for: more effort if it was slow, more trials if it is flaky.

    Only top-level mixes (`is_whole`) are repeated to measure flakiness. The subsets that are tried while
    narrowing one are not.
    """
    if verdict.slow and rigour.effort < len(prober.efforts) - 1:
        return replace(rigour, effort=rigour.effort + 1)
    if verdict.trials and rigour.trials == 1 and is_whole:
        again = prober.verdict(replace(rigour.probe(mix), trials=prober.repeats, count=True), extra=True)
        failures, trials = again.failures + verdict.failures, again.trials + verdict.trials
        return replace(rigour, trials=trials_needed(failures, trials, rigour.trials))
    return rigour


def recheck_hang(prober: Prober, mix: Mix, verdict: Verdict, rigour: Rigour) -> Rigour:
    """Run a large mix that hung again at full effort, and give a rigour with more effort if it was only slow.

    This is for a hang that no single unit gave. Mere slowness would send the search after every hot unit.
    """
    if rigour.effort < len(prober.efforts) - 1 and len(mix) > LARGEST_EXACT_SET:
        at_full_effort = prober.verdict(replace(rigour.probe(mix), effort=FULL), extra=True)
        if at_full_effort.slow or at_full_effort.signature != verdict.signature:
            return replace(rigour, effort=rigour.effort + 1)
    return rigour


def confirm(prober: Prober, mix: Mix, seen: Verdict, rigour: Rigour) -> Verdict | Rigour:
    """Confirm a failure through the subject's own build at full effort, and give that verdict.

    If it does not fail there, give the rigour to search again with.
    """
    at_full_effort = replace(rigour.probe(mix), effort=FULL)
    if seen.trials:
        return _confirm_by_trials(prober, at_full_effort, rigour)
    verdict = prober.verdict(replace(at_full_effort, builder=OWN_BUILD), extra=True)
    if verdict.failed:
        return verdict
    if prober.verdict(at_full_effort, extra=True).failed:
        return replace(rigour, builder=rigour.builder + 1)
    return replace(rigour, effort=rigour.effort + 1)


def confirm_parts(prober: Prober, mix: Mix, rigour: Rigour) -> Rigour | None:
    """Check that the mix passes with any one unit left out. If not, give the rigour to search again with.

    A set fails "only together" if each part passes, and a lucky pass would accuse an innocent unit.
    """
    trials = max(rigour.trials, prober.repeats)
    for unit in mix:
        part = {other: content for other, content in mix.items() if other != unit}
        if prober.verdict(Probe(part, OWN_BUILD, trials=trials), extra=True).kind != "pass":
            if rigour.builder < len(prober.builders) - 1:
                return replace(rigour, builder=rigour.builder + 1)
            return _more_trials(rigour, trials)
    return None


def _confirm_by_trials(prober: Prober, at_full_effort: Probe, rigour: Rigour) -> Verdict | Rigour:
    """Confirm a failure under a judge that can be flaky, by counting the failures in several trials."""
    trials = max(rigour.trials, RATE_TRIALS if rigour.trials > 1 else prober.repeats)
    counted = replace(at_full_effort, trials=trials, count=True)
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
    """Give a rigour with more trials, after `too_few` gave no steady answer. Raise if it is at the limit."""
    if rigour.trials >= MAX_TRIALS:
        raise Undecided("--test failed too rarely to pin down; make it try harder within one run")
    return replace(rigour, trials=min(max(2 * rigour.trials, trials_for(1 / too_few)), MAX_TRIALS))
