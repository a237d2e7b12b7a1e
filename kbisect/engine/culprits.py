"""Runs the search on real probes, and confirms each culprit while the search goes on."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from math import inf

from kbisect.base.errors import Undecided
from kbisect.base.pool import Background, Pool
from kbisect.base.progress import Progress
from kbisect.base.text import count, some
from kbisect.engine.escalation import Rigour, confirm, confirm_parts, recheck_hang, rigour_for
from kbisect.engine.probe import OWN_BUILD, Probe
from kbisect.engine.prober import Prober
from kbisect.engine.weights import weigh
from kbisect.model.unit import Mix, Unit
from kbisect.model.verdict import Verdict
from kbisect.search import CANNOT_TELL, Ledger, Search
from kbisect.search.ledger import Symptom
from kbisect.search.search import Found

Units = frozenset[str]

MAX_WIDTH = 7


@dataclass(frozen=True)
class Culprit:
    """A mix that the search narrowed a failure to, and that was confirmed to fail."""

    mix: Mix
    verdict: Verdict  # through the subject's own build, at full effort
    cumulative: bool
    builder: str  # the name of a builder through which it fails

    @property
    def units(self) -> Units:
        return frozenset(self.mix)


@dataclass(frozen=True)
class SearchRequest:
    """The units to search, the hints that order the search, and its limits."""

    waves: Sequence[Sequence[str]]  # each holds the one before, and the last is the whole sample
    # Waits until these units are compiled, and gives their objects. Those with nothing to test are left out.
    objects: Callable[[Collection[str]], Mix]
    units: Mapping[str, Unit]
    max_probes: int  # for one failure
    suspected: Collection[Units] = ()  # tried first, each on its own
    prior: Callable[[str, str], float] = lambda unit, content: 1  # it multiplies the weight of the evidence
    max_findings: Callable[[], float] = lambda: inf  # it falls as compile errors are found
    thorough: bool = False  # what passes must pass through the subject's own build too
    is_compiling: Callable[[], bool] = lambda: False


@dataclass(frozen=True)
class SearchResult:
    """What a search showed besides its culprits: which units passed, and whether it finished."""

    complete: bool
    could_tell: bool  # the judge gave a pass or a failure for every top-level mix
    # Each unit that was in a passing mix, with its coverage where that is known.
    passed: dict[str, tuple[int, int] | None]
    unloaded: list[str]  # these were in passing mixes too, but the test never loaded them
    notices: list[str]


def find_culprits(
    request: SearchRequest, prober: Prober, pool: Pool, report: Callable[[Culprit], None]
) -> SearchResult:
    """Search the sample, and start again with more rigour whenever a cheap probe proves wrong.

    `report` gets each confirmed culprit, and may be called from another thread.
    """
    rigour = Rigour()
    confirmed: list[Culprit] = []
    notices: list[str] = []
    start = prober.counts["probes"]

    def so_far() -> str:
        """Give the progress line. It has no time estimate, as the number of bugs left is unknown."""
        return f"{count(prober.counts['probes'] - start, 'probe')}, {len(confirmed)} found"

    with Progress("searching", detail=so_far):
        while True:
            with pool.background() as confirming:
                attempt = _Attempt(request, prober, rigour, confirmed, pool.size, confirming)
                needed = attempt.run(report)
            if not needed:
                notices += attempt.doubts + attempt.output_notices()
                passed, unloaded = attempt.passed(), attempt.unloaded()
                return SearchResult(attempt.complete, attempt.could_tell, passed, unloaded, notices)
            if needed.builder > attempt.rigour.builder:
                trusted, then = prober.builders[attempt.rigour.builder], prober.builders[needed.builder]
                notices.append(
                    f"{trusted} and {prober.builders[-1]} disagreed, so the search went through {then}"
                )
            rigour = needed


class _Attempt:
    """One search, which lasts until more rigour is needed. Only its confirmed culprits outlive it."""

    def __init__(
        self,
        request: SearchRequest,
        prober: Prober,
        rigour: Rigour,
        confirmed: list[Culprit],
        jobs: int,
        confirming: Background[Rigour | None],
    ) -> None:
        self._request, self._prober, self.rigour, self._confirmed = request, prober, rigour, confirmed
        self._jobs, self._confirming = jobs, confirming
        self._mix: dict[str, str] = {}  # every object received so far
        self._distinct = {_identity(culprit.units, culprit.verdict) for culprit in confirmed}
        self._verdicts: dict[Units, Verdict] = {frozenset(): Verdict(kind="pass")}  # the baseline is proven
        self._set_aside = [culprit.units for culprit in confirmed if not culprit.cumulative]
        # These stay with the oracle from here on.
        self._cumulative = {unit for culprit in confirmed if culprit.cumulative for unit in culprit.units}
        self._needed: Rigour | None = None
        self._hung: Units | None = None  # a top-level mix that hung, and may only have been slow
        self.complete = not self._cumulative
        self.could_tell = True
        self.doubts: list[str] = []

    def run(self, report: Callable[[Culprit], None]) -> Rigour | None:
        """Search and confirm. Give the rigour to start again with, or None if this one was enough."""
        for found in self._search():
            self._hung = None
            if found.cumulative:
                self._cumulative |= found.items
            else:
                self._set_aside.append(found.items)
            if found.unsure:
                self.could_tell = False
                units = some(sorted(found.items), 4)
                self.doubts.append(f"{units} fail, but are no finding: --test could not tell for a part")
                continue
            seen = self._verdicts[found.items]
            self._confirming.start(partial(self._confirm, found, seen, self.rigour, report))
            self._distinct.add(_identity(found.items, seen))
            if self._is_full() or any(self._confirming.finished()):
                self.complete = False
                break
        for needed in filter(None, self._confirming.wait()):
            self._needed = needed.at_least(self._needed or self.rigour)
        if {verdict.kind for mix, verdict in self._verdicts.items() if mix} == {"skip"}:
            raise Undecided("--test could not tell (status 125) for the whole sample; narrow it with --only")
        return self._needed

    def passed(self) -> dict[str, tuple[int, int] | None]:
        """Give each unit that was loaded in a passing mix, with its coverage where that is known."""
        found: dict[str, tuple[int, int] | None] = {}
        for mix in sorted(self._verdicts, key=len):
            if (verdict := self._verdicts[mix]).kind == "pass":
                loaded = mix.difference(verdict.program.unloaded)
                found |= {unit: verdict.boot.coverage.get(unit) or found.get(unit) for unit in loaded}
        return dict(sorted(found.items()))

    def unloaded(self) -> list[str]:
        """Give the units that were in a passing mix, but that no passing test loaded."""
        names = {unit for verdict in self._verdicts.values() for unit in verdict.program.unloaded}
        return sorted(names - self.passed().keys())

    def output_notices(self) -> list[str]:
        """Give a notice if a mix passed, but printed something other than the baseline does."""
        changed = [mix for mix, verdict in self._verdicts.items() if verdict.program.changed_output]
        probe = self.rigour.probe(self._objects(max(changed, key=len))) if changed else None
        if not (change := probe and self._prober.changed_output(probe)):
            return []
        return [
            f"the test passes, but its output differs: {change}; --same-output finds the unit that does it"
        ]

    def _search(self) -> Iterator[Found[str]]:
        """Search the suspected sets, then the fast units of each wave, then the whole sample."""
        request, ledger = self._request, Ledger(self._test)
        for number, wave in enumerate(request.waves):
            if request.max_findings() < inf:
                # Otherwise timing would decide whether culprits or the next compile errors fill the limit.
                self._confirming.wait()
            self._mix |= request.objects([*wave, *chain(*request.suspected)])
            if self._is_full():
                self.complete &= not self._mix and wave is request.waves[-1]
                return
            if not number:
                suspected = [suspect for suspect in request.suspected if suspect <= self._mix.keys()]
                ledger.probe_all([suspect for suspect in suspected if suspect not in self._set_aside])
                for suspect in suspected:
                    yield from self._search_among(sorted(suspect), ledger)
            # A probe through the subject's own build costs as much as several through the fastest.
            yield from self._search_among(
                [unit for unit in wave if unit in self._mix and request.units[unit].fast], ledger
            )
            if ledger.is_void:
                return
        own_build = len(self._prober.builders) - 1
        wants_own_build = request.thorough or self._prober.own_build_checks_more
        if wants_own_build and self.rigour.builder < own_build:
            self.rigour, ledger = replace(self.rigour, builder=own_build), Ledger(self._test)
        yield from self._search_among(sorted(self._mix), ledger)

    def _search_among(self, units: list[str], ledger: Ledger[str]) -> Iterator[Found[str]]:
        """Search these units, leaving out those of cumulative failures."""
        items = [unit for unit in units if unit not in self._cumulative]
        known = [found for found in self._set_aside if found.issubset(items)]
        search = Search(
            items,
            ledger,
            known=known,
            weigh=self._weigh,
            width=self._width,
            budget=self._request.max_probes,
            glance=self._glance,
        )
        yield from search
        self.complete &= search.complete

    def _is_full(self) -> bool:
        return len(self._distinct) >= self._request.max_findings()

    def _width(self) -> int:
        """Give how many probes to run at once. More at once finish sooner, but do more work in all."""
        if self._request.is_compiling() or self._prober.prefers_one_probe:
            return 1
        return max(1, min(self._jobs - self._confirming.busy(), MAX_WIDTH))

    def _weigh(self, mix: Units) -> dict[str, float]:
        units = map(self._request.units.__getitem__, mix)
        return weigh(units, self._verdicts[mix], lambda unit: self._request.prior(unit, self._mix[unit]))

    def _objects(self, mix: Units) -> Mix:
        return {unit: self._mix[unit] for unit in sorted(mix)}

    def _test(self, mixes: list[Units]) -> list[Symptom] | None:
        """Probe the mixes and give their symptoms, or None if a verdict calls for more rigour."""
        nonempty = [mix for mix in mixes if mix]
        if (hung := self._hung) and any(len(mix) > 1 and mix < hung for mix in nonempty):
            self._hung = None
            needed = recheck_hang(self._prober, self._objects(hung), self._verdicts[hung], self.rigour)
            if needed != self.rigour:
                self._needed = needed
                return None
        verdicts = self._prober.verdicts([self.rigour.probe(self._objects(mix)) for mix in nonempty])
        for mix, verdict in zip(nonempty, verdicts, strict=True):
            is_whole = self._is_whole(mix)
            self._verdicts[mix] = verdict
            if verdict.kind == "skip":
                self.complete = False
                self.could_tell &= not is_whole
                continue
            if verdict.kind == "hang" and is_whole and len(mix) > 1:
                self._hung = mix
            needed = rigour_for(self._prober, self._objects(mix), verdict, self.rigour, is_whole=is_whole)
            if needed != self.rigour:
                self._needed = needed
                return None
        answers = [self._verdicts[mix] for mix in mixes]
        return [CANNOT_TELL if verdict.kind == "skip" else verdict.symptom for verdict in answers]

    def _glance(self, failing: Units, parts: list[Units]) -> list[Symptom] | None:
        """Probe parts of a failing mix cheaply: only the link, or only the stage in which it failed.

        Gives None if this failure has no such shortcut.
        """
        seen = self._verdicts[failing]
        if seen.kind != "link" and not seen.stage:
            return None
        probes = [
            replace(self.rigour.probe(self._objects(part)), judged=seen.kind != "link", stage=seen.stage)
            for part in parts
        ]
        return [verdict.symptom for verdict in self._prober.verdicts(probes)]

    def _is_whole(self, mix: Units) -> bool:
        """Say whether a mix is top-level, rather than a subset tried while narrowing a larger one.

        A larger mix that holds a set found already does not count, as its failure is explained.
        """
        return not any(
            mix < other and not any(found <= other for found in self._set_aside) for other in self._verdicts
        )

    def _confirm(
        self, found: Found[str], seen: Verdict, rigour: Rigour, report: Callable[[Culprit], None]
    ) -> Rigour | None:
        """Confirm a set that the search found and report it, or give the rigour to search again with."""
        mix = self._objects(found.items)
        shown_before = seen.kind == "link" and any(
            earlier.verdict.symptom == seen.symptom for earlier in self._confirmed
        )
        result = seen if shown_before else confirm(self._prober, mix, seen, rigour)
        if isinstance(result, Rigour):
            return result
        if len(mix) > 1 and not found.cumulative and (needed := confirm_parts(self._prober, mix, rigour)):
            return needed
        if not shown_before:
            self._prober.require_control(Probe(mix, OWN_BUILD, judged=result.kind != "link"))
        # If the search followed another symptom, only the subject's own build is known to show this one.
        is_same = result.symptom == seen.symptom
        builder = self._prober.builder_for(rigour.probe(mix)) if is_same else self._prober.builders[-1]
        culprit = Culprit(mix, result, found.cumulative, builder)
        self._confirmed.append(culprit)
        report(culprit)
        return None


def _identity(units: Units, verdict: Verdict) -> object:
    """Give a key that is equal for failures which make one finding. Link errors go by their message."""
    return verdict.signature if verdict.kind == "link" else units
