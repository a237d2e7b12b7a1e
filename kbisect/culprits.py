"""Running the search on real probes, and confirming what it finds.

The search starts out trusting the short link, a provisional hang budget and one run of a user's test.
Whenever a confirmation shows one of those to be wrong, it starts again with more care.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

from kbisect.errors import Undecided
from kbisect.guest.budget import FULL, PROVISIONAL
from kbisect.probe import Prober
from kbisect.progress import Progress
from kbisect.rig import Mix, Probe
from kbisect.search import Ledger, Search
from kbisect.search.search import LARGEST_EXACT_SET, Found
from kbisect.verdict import Verdict

Units = frozenset[str]

MAX_WIDTH = 7
PROBES_PER_FINDING = 7  # only for "time left"
RATE_TRIALS = 10
MAX_TRIALS = 200
MISS_CHANCE = 0.001


def trials_for(failure_rate: float) -> int:
    """How many passes in a row make a pass. The rate is only an estimate, so it is taken at half."""
    return min(math.ceil(math.log(MISS_CHANCE) / math.log(1 - failure_rate / 2)), MAX_TRIALS)


@dataclass(frozen=True)
class Culprit:
    units: Units
    verdict: Verdict  # through Kbuild, at the full budget
    cumulative: bool = False


@dataclass(frozen=True)
class _Care:
    kbuild: bool = False
    budget: int = PROVISIONAL
    trials: int = 1


class _NeedsMoreCare(Exception):
    def __init__(self, care: _Care) -> None:
        self.care = care


class Culprits:
    def __init__(
        self,
        prober: Prober,
        objects: Mix,
        report: Callable[[Culprit], None],
        *,
        priors: Mapping[str, float],
        max_probes: int,
        test_repeats: int,
    ) -> None:
        """`report` is called from a worker thread. `priors` multiply the weights that evidence gives."""
        self._prober, self._objects, self._report = prober, objects, report
        self._priors, self._max_probes, self._test_repeats = priors, max_probes, test_repeats
        self._care = _Care()
        self._verdicts: dict[Units, Verdict] = {}
        self._confirming: list[Future[None]] = []
        self._confirmed: list[Culprit] = []
        self._set_aside: list[Units] = []
        self._cumulative: set[str] = set()  # these units stay with the oracle from here on
        self._link_errors: set[str] = set()
        self._progress = Progress("searching")
        self.complete = True
        self.notices: list[str] = []

    def passed(self) -> dict[str, tuple[int, int] | None]:
        """Each unit that was in a passing mix, with its coverage where that is known."""
        found: dict[str, tuple[int, int] | None] = {}
        for mix in sorted(self._verdicts, key=len):
            if (verdict := self._verdicts[mix]).kind == "pass":
                found |= {unit: verdict.coverage.get(unit) or found.get(unit) for unit in mix}
        return dict(sorted(found.items()))

    def find(self, suspected: Collection[Units], enough: Callable[[int], bool], thorough: bool) -> None:
        """
        `suspected` sets are tried first, on their own. `enough` is given the number of distinct
        failures found. With `thorough`, what passes must pass through Kbuild too.
        """
        with ThreadPoolExecutor(self._prober.pool.size) as self._background, self._progress:
            while True:
                try:
                    try:
                        self._attempt(suspected, enough, thorough)
                    except _NeedsMoreCare:
                        self._settle()
                        raise
                    self._settle()
                    return
                except _NeedsMoreCare as lesson:
                    self._care = lesson.care
                    self._verdicts.clear()

    def _settle(self) -> None:
        waiting, self._confirming = self._confirming, []
        errors = [error for future in waiting if (error := future.exception())]
        if errors:
            raise next((error for error in errors if not isinstance(error, _NeedsMoreCare)), errors[0])

    def _attempt(self, suspected: Collection[Units], enough: Callable[[int], bool], thorough: bool) -> None:
        known = self._set_aside = [culprit.units for culprit in self._confirmed if not culprit.cumulative]
        self._cumulative = {unit for found in self._confirmed if found.cumulative for unit in found.units}
        self.complete = not self._cumulative
        distinct = {_identity(culprit.units, culprit.verdict) for culprit in self._confirmed}
        for found in self._search(suspected, known, thorough):
            if not found.items:
                raise Undecided(
                    "the baseline itself failed a probe; if --test is flaky without the candidate, mend it"
                )
            if found.cumulative:
                self._cumulative |= found.items
            else:
                known.append(found.items)
            verdict = self._verdicts[found.items]
            distinct.add(_identity(found.items, verdict))
            self._confirming.append(self._background.submit(self._confirm, found, verdict, self._care))
            if self._prober.pool.size == 1 or any(
                future.done() and future.exception() for future in self._confirming
            ):
                self._settle()
            if enough(len(distinct)):
                self.complete = False
                return

    def _search(
        self, suspected: Collection[Units], known: list[Units], thorough: bool
    ) -> Iterable[Found[str]]:
        references, units = self._prober.rig.references, self._prober.rig.baseline.units
        ledger = Ledger(self._test)
        ledger.probe_all([suspect for suspect in suspected if suspect not in known])
        stages = [sorted(suspect) for suspect in suspected]
        # The short link goes first: one probe through Kbuild costs as much as five of those.
        stages += [[unit for unit in self._objects if units[unit].short_link], list(self._objects)]
        # A check that needs kallsyms passes only in the image that Kbuild links.
        only_in_kbuild = set(references[True].habits.passed) - set(
            references.get(False, references[True]).habits.passed
        )
        for number, stage in enumerate(stages, 1):
            if number == len(stages) and (thorough or only_in_kbuild) and not self._care.kbuild:
                self._care = replace(self._care, kbuild=True)
                ledger = Ledger(self._test)
            items = [unit for unit in stage if unit not in self._cumulative]
            inside = [found for found in known if found.issubset(items)]
            search = Search(
                items, ledger, known=inside, weigh=self._weigh, width=self._width, budget=self._max_probes
            )
            yield from search
            self.complete &= search.complete

    def _width(self) -> int:
        busy = sum(not future.done() for future in self._confirming)
        return max(1, min(self._prober.pool.size - busy, MAX_WIDTH))

    def _weigh(self, mix: Units) -> dict[str, float]:
        suspects, units = self._verdicts[mix].suspects, self._prober.rig.baseline.units
        # The trace does not see the units that only Kbuild links.
        unseen = (max(suspects.values()) / 10 if suspects else 1) * (
            self._verdicts[mix].kind != "link" or not suspects
        )
        return {
            unit: self._priors.get(unit, 1)
            * suspects.get(unit, unseen if not suspects or not units[unit].short_link else 0)
            * (1 if units[unit].can_run or unit in suspects else 0.1)
            for unit in mix
        }

    def _probe(self, mix: Units, care: _Care) -> Probe:
        return Probe(
            {unit: self._objects[unit] for unit in sorted(mix)}, care.kbuild, care.budget, trials=care.trials
        )

    def _test(self, mixes: list[Units]) -> list[str | None]:
        progress = self._progress
        progress.total = max(progress.total, progress.done + PROBES_PER_FINDING // 2, PROBES_PER_FINDING)
        real = [mix for mix in mixes if mix]
        verdicts = self._prober.verdicts([self._probe(mix, self._care) for mix in real])
        self._verdicts[frozenset()] = Verdict(kind="pass")  # the baseline was proven to boot
        for mix, verdict in zip(real, verdicts, strict=True):
            self._verdicts[mix] = self._second_look(mix, verdict)
        progress.advance(len(real))
        return [self._verdicts[mix].symptom for mix in mixes]

    def _second_look(self, mix: Units, verdict: Verdict) -> Verdict:
        probe = self._probe(mix, self._care)
        # A part of a mix that failed is only a step in narrowing it. All else rests on the wholes.
        is_whole = not any(
            mix < other and not any(found <= other for found in self._set_aside) for other in self._verdicts
        )
        if verdict.kind == "skip":
            if is_whole:
                raise Undecided(
                    "--test could not tell (status 125) for the whole sample; narrow it with --only"
                )
            self.complete = False
        elif self._care.budget != FULL and not verdict.trials:
            # A candidate that is merely slow would send the search after every hot unit.
            is_cut_short = verdict.kind == "hang" and is_whole and len(mix) > LARGEST_EXACT_SET
            patient = (
                self._prober.verdict(replace(probe, budget=FULL), extra=True) if is_cut_short else verdict
            )
            if patient.slow or patient.signature != verdict.signature:
                raise _NeedsMoreCare(replace(self._care, budget=FULL))
        elif verdict.trials and self._care.trials == 1 and is_whole:
            again = self._prober.verdict(replace(probe, trials=self._test_repeats, count=True), extra=True)
            self._require_steady(again.failures + verdict.failures, again.trials + verdict.trials, self._care)
        return verdict

    def _require_steady(self, failures: int, trials: int, care: _Care) -> None:
        if 0 < failures < trials and care.trials < trials_for(min(failures / trials * 1.5, 1)):
            raise _NeedsMoreCare(replace(care, trials=trials_for(failures / trials)))

    def _confirm(self, found: Found[str], seen: Verdict, care: _Care) -> None:
        probe = replace(self._probe(found.items, care), budget=FULL)
        if seen.kind == "link" and seen.signature in self._link_errors:
            verdict = seen  # Kbuild has shown this error already
        elif seen.trials:
            verdict = self._confirm_with_user_test(probe, care)
        else:
            verdict = self._prober.verdict(replace(probe, kbuild=True), extra=True)
        if not verdict.failed:
            if not self._prober.verdict(probe, extra=True).failed:
                raise _NeedsMoreCare(replace(care, budget=FULL))
            self.notices.append("the short link and Kbuild disagreed, so the search went through Kbuild")
            raise _NeedsMoreCare(replace(care, kbuild=True))
        if verdict.kind == "link":
            self._link_errors.add(verdict.signature)
        culprit = Culprit(found.items, verdict, found.cumulative)
        self._confirmed.append(culprit)
        self._report(culprit)

    def _confirm_with_user_test(self, probe: Probe, care: _Care) -> Verdict:
        trials = max(care.trials, RATE_TRIALS if care.trials > 1 else self._test_repeats)
        verdict = self._prober.verdict(replace(probe, kbuild=True, trials=trials, count=True), extra=True)
        if verdict.kind == "link":
            return verdict
        if verdict.failures < trials:
            # A test that also fails the baseline now and then would accuse any unit at all.
            control = Probe({}, kbuild=True, trials=trials_for(max(verdict.failures, 1) / trials))
            if self._prober.verdict(control, extra=True).failed:
                raise Undecided("--test sometimes fails on the baseline too; make it steady, then run again")
        if not verdict.failures and not care.kbuild:
            short = self._prober.verdict(replace(probe, trials=trials, count=True), extra=True)
            if short.failures == trials:
                return verdict
        if not verdict.failures:
            if care.trials >= MAX_TRIALS:
                raise Undecided("--test failed too rarely to pin down; make it try harder within one run")
            raise _NeedsMoreCare(
                replace(care, trials=min(max(2 * care.trials, trials_for(1 / trials)), MAX_TRIALS))
            )
        self._require_steady(verdict.failures, trials, care)
        return verdict


def _identity(units: Units, verdict: Verdict) -> object:
    return verdict.signature if verdict.kind == "link" else units
