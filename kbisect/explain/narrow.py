"""Narrows a failing mix, by experiment, to the smallest set of the candidate's functions that still fails.

A function is "kept" if it has the candidate's code. Any other is switched to its "twin", the oracle's code
for the same function.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from typing import Protocol

from kbisect.base.text import one_line, some
from kbisect.binary.disassembly import stem
from kbisect.binary.splice import CannotSplit
from kbisect.engine.probe import FULL, Probe
from kbisect.engine.prober import Prober
from kbisect.model.finding import Narrowed
from kbisect.model.verdict import Verdict
from kbisect.search import Ledger, Search
from kbisect.search.ledger import Symptom
from kbisect.search.search import LARGEST_EXACT_SET

Place = tuple[str, str]  # a unit, and a function in it
Places = frozenset[Place]

SUSPECTS_TRIED_ALONE = 2
MOST_FURTHER = 2  # the functions that are looked for after the first


class Split(Protocol):
    """One unit, ready to take each function from either compiler. Its data is always the candidate's."""

    @property
    def calls(self) -> Mapping[str, Collection[str]]:
        """The unit's functions, each with those that it calls directly."""

    @property
    def function_of(self) -> Mapping[str, str]:
        """The function that each symbol belongs to, by the symbol's name in a trace."""

    @property
    def without_twin(self) -> Collection[str]:
        """The functions that cannot be switched alone, and so go with their callers."""

    @property
    def helpers(self) -> Collection[str]:
        """Those of them that the compiler added, and that the source does not have."""

    @property
    def from_twin(self) -> Collection[str]:
        """The symbols whose code is the oracle's when no function is kept."""

    def object(self, kept: Collection[str]) -> str:
        """Make an object in which only the `kept` functions are the candidate's, and give its digest."""

    def control_object(self) -> str:
        """Make the control: the oracle's own object with every function switched. Give its digest."""


Way = Callable[[str, str], Split]  # splits a unit, given its object's digest; raises CannotSplit


@dataclass(frozen=True)
class Narrowing:
    """How far a failure was narrowed: to functions, to data, or only to its units."""

    narrowed: Narrowed
    remark: str = ""  # any doubt; or, if it was narrowed only to units, the reason
    functions: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by unit, as in the source
    probes: int = 0
    further: Sequence[str] = ()  # other functions that fail without those
    rest: str = ""  # what is wrong with the rest of the units, if that does not pass

    @property
    def names(self) -> list[str]:
        return sorted({name for names in (*self.functions.values(), self.further) for name in names})

    @property
    def is_exact(self) -> bool:
        """Whether it was narrowed to functions, with no doubt to remark on."""
        return self.narrowed == "function" and not self.remark


def narrow(
    failing: Probe,
    seen: Verdict,
    ways: Sequence[Way],
    prober: Prober,
    budget: int,
    suspects: Callable[[], Sequence[Place]] = tuple,
) -> Narrowing:
    """Narrow a failing probe to functions, trying each way to split its units, within `budget` probes.

    A later way may compile the unit anew, which can disturb the bug. `suspects` gives the
    functions to try first, under their names in the source.
    """
    if len(failing.mix) > LARGEST_EXACT_SET:
        return Narrowing("unit", f"it takes more than {LARGEST_EXACT_SET} units")
    if not seen.failed:
        return Narrowing("unit", "it did not fail again")
    reasons: list[str] = []
    tried: list[Probe] = []
    inexact = None
    for way in ways:
        try:
            splits = {unit: way(unit, content) for unit, content in failing.mix.items()}
            search = _FunctionSearch(failing, seen, splits, prober, budget, tried, suspects())
            found = search.run(may_be_data=not (reasons or inexact))
        except CannotSplit as error:
            reasons += filter(None, [one_line(str(error), 180)])  # no reason: that way does not apply
            continue
        if not inexact and found.remark and len(_first_names(found)) > 1:
            inexact = found  # the next way may separate functions that this one could not
        elif not inexact or _first_names(found) < _first_names(inexact):
            return replace(found, probes=len(tried))
    if inexact:
        return replace(inexact, probes=len(tried))
    return Narrowing("unit", "; split in another way, ".join(dict.fromkeys(reasons)), probes=len(tried))


@dataclass
class _FunctionSearch:
    """One search for the functions at fault, with one way of splitting the units."""

    failing: Probe
    seen: Verdict
    splits: Mapping[str, Split]
    prober: Prober
    budget: int
    tried: list[Probe]
    suspects: Sequence[Place]
    _shown: dict[Places, tuple[Probe, Verdict]] = field(default_factory=dict)
    _followed: Symptom = None
    # For each set that was asked for: that set, and the callees that had to be kept with it.
    _kept: dict[Places, Places] = field(default_factory=dict)

    def run(self, may_be_data: bool) -> Narrowing:
        """Search for the functions at fault. Raise CannotSplit if this way of splitting cannot show them."""
        places = [
            (unit, function)
            for unit, split in self.splits.items()
            for function in split.calls
            if function not in split.without_twin
        ]
        if alone := self._suspect_that_fails_alone(places):
            return self._with_rest(self._confirmed(alone), places)
        ledger = self._ledger()
        whole = self._try(frozenset(places), self._with_callees(places))
        if whole.kind != self.seen.kind:
            raise CannotSplit(f"with every function kept, {_outcome(whole)}")
        # Follow this symptom, not the original: the code is the same, but adding the twin moved addresses.
        self._followed = whole.symptom
        if ledger.probe(frozenset()) or self._shown[frozenset()][1].failed:
            return self._blame_data(self._shown[frozenset()][1], may_be_data)
        return self._with_rest(self._confirmed(self._search(places, ledger)), places)

    def _search(self, places: Sequence[Place], ledger: Ledger[Place]) -> Places:
        return next(iter(Search(places, ledger, weigh=self._weigh, arrange=self._callees_first))).items

    def _with_rest(self, first: Narrowing, places: Sequence[Place]) -> Narrowing:
        """Test the other functions without those that were found, and go on searching if they fail."""
        named = {(unit, name) for unit, names in first.functions.items() for name in names}
        further: list[str] = []

        def is_named(place: Place) -> bool:
            return (place[0], stem(place[1])) in named

        try:
            while rest := frozenset(filterfalse(is_named, places)):
                verdict = self._try(rest, self._with_callees(rest, only_twinless=True))
                if verdict.kind == "pass":
                    break
                if verdict.kind in ("link", "skip"):
                    raise CannotSplit(_outcome(verdict))
                # A caller may fail only because it relies on how the candidate compiled its callee.
                apart = [one for one in sorted(rest) if not any(map(is_named, self._with_callees([one])))]
                whole = (
                    apart
                    and len(further) < MOST_FURTHER
                    and self._try(frozenset(apart), self._with_callees(apart))
                )
                if not whole or not whole.failed:
                    return replace(first, further=further, rest=_outcome(verdict))
                self._followed = whole.symptom
                found = self._search(apart, self._ledger())
                self._require_no_mere_delay(found)
                named |= {(unit, stem(name)) for unit, name in found}
                further += sorted({stem(name) for _, name in found})
        except CannotSplit as error:
            return replace(first, further=further, rest=str(error))
        return replace(first, further=further)

    def _ledger(self) -> Ledger[Place]:
        return Ledger[Place](lambda sets: [self._symptom(kept) for kept in sets])

    def _suspect_that_fails_alone(self, places: Sequence[Place]) -> Places:
        """Try the first suspects one by one, and give one that fails as the whole mix does.

        Two controls must pass: no function kept, and only the suspect's callees, which may hold the fault.
        """
        named = [
            place for suspect in self.suspects for place in places if (place[0], stem(place[1])) == suspect
        ]
        for alone in (frozenset([place]) for place in named[:SUSPECTS_TRIED_ALONE]):
            if self._try(alone, self._with_callees(alone, only_twinless=True)).symptom == self.seen.symptom:
                callees = self._with_callees(alone) - self._kept[alone]
                controls = (frozenset[Place](), self._with_callees(callees))
                return alone if all(self._try(one, one).kind == "pass" for one in controls) else frozenset()
        return frozenset()

    def _blame_data(self, switched: Verdict, may_be_data: bool) -> Narrowing:
        """Blame the data for a failure that stays with every function switched. Raise if that is unproven."""
        problem = f"with every function switched to the oracle, {_outcome(switched)}"
        if not may_be_data or switched.symptom != self.seen.symptom:
            raise CannotSplit(problem)
        twinless = [name for split in self.splits.values() for name in sorted(split.without_twin)]
        if twinless and not switched.boot.coverage:
            raise CannotSplit(f"{problem}, and there is no trace to show whether {some(twinless, 3)} ran")
        oracle_symbols = {name for split in self.splits.values() for name in split.from_twin}
        if stayed := [name for name in switched.functions if name not in oracle_symbols]:
            raise CannotSplit(f"{problem}, but {some(stayed, 3)} could not be switched")
        control = {unit: split.control_object() for unit, split in self.splits.items()}
        if self._verdict(replace(self.failing, mix=control)).kind != "pass":
            raise CannotSplit("switching its functions breaks the oracle's own object too")
        self._require_no_mere_delay(frozenset())
        return Narrowing("data")

    def _confirmed(self, found: Places) -> Narrowing:
        """Confirm the functions that the search found, and give them with a remark on any doubt."""
        self._require_no_mere_delay(found)
        verdict = self._shown[found][1]
        ran = self._ran(verdict)
        # Without a trace, any of them may have run.
        inseparable = {place for place in self._gone_along(found) if place in ran or not verdict.boot.blocks}
        inseparable = {(unit, name) for unit, name in inseparable if name not in self.splits[unit].helpers}
        functions: dict[str, list[str]] = {}
        for unit, name in sorted({(unit, stem(name)) for unit, name in found | inseparable}):
            functions.setdefault(unit, []).append(name)
        remarks = []
        if others := sorted({stem(name) for _, name in inseparable} - {stem(name) for _, name in found}):
            remarks.append(
                f"{some(others, 4)} could be switched only with the caller, so not all may be at fault"
            )
        if verdict.symptom != self.seen.symptom:
            remarks.append(f"there {_outcome(verdict)}, so the unit may have another fault too")
        for place in sorted(found):
            if (part := self._shown.get(found - {place})) and part[1].failed:
                remarks.append(f"without {stem(place[1])} {_outcome(part[1])}, so not all may be at fault")
        return Narrowing("function", "; ".join(remarks[:2]), functions)

    def _gone_along(self, found: Places) -> Places:
        """Give the callees that had to be kept with the found functions, and so may be at fault too.

        Callees that pass when their callers are the oracle's are left out.
        """
        twinless = self._with_callees(found, only_twinless=True)
        others = self._kept[found] - twinless
        closed = self._with_callees(others)
        is_clear = others and found.isdisjoint(closed) and self._try(closed, closed).kind == "pass"
        return (twinless if is_clear else self._kept[found]) - found

    def _require_no_mere_delay(self, kept: Places) -> None:
        """Raise if these functions hang only for lack of time, and do not fail at full effort."""
        probe, verdict = self._shown[kept]
        if verdict.kind == "hang" and not self._verdict(replace(probe, effort=FULL)).failed:
            raise CannotSplit("its parts are only slow, and do not hang")

    def _symptom(self, kept: Places) -> Symptom:
        """Say whether keeping these functions gives the same symptom as keeping them all.

        Another symptom may come from parting functions that rely on each other, so then the probe is repeated
        with all of their callees kept.
        """
        verdict = self._try(kept, self._with_callees(kept, only_twinless=True))
        closed = self._with_callees(kept)
        if verdict.failed and verdict.symptom != self._followed and closed != kept:
            verdict = self._try(kept, closed)
        if verdict.kind in ("link", "skip"):
            raise CannotSplit(f"with functions from both compilers, {_outcome(verdict)}")
        return verdict.symptom == self._followed

    def _try(self, asked: Places, kept: Places) -> Verdict:
        """Probe with the `kept` functions, and record the result under the set that was `asked` for."""
        mix = {
            unit: split.object({name for owner, name in kept if owner == unit})
            for unit, split in self.splits.items()
        }
        probe = replace(self.failing, mix=mix)
        self._shown[asked], self._kept[asked] = (probe, self._verdict(probe)), kept
        return self._shown[asked][1]

    def _verdict(self, probe: Probe) -> Verdict:
        if probe not in self.tried:
            if len(self.tried) >= self.budget:
                raise CannotSplit(f"it took more than {self.budget} probes (see --max-probes)")
            self.tried.append(probe)
        return self.prober.verdict(probe, extra=True)

    def _callees(self, place: Place) -> list[Place]:
        unit, function = place
        return [(unit, callee) for callee in sorted(self.splits[unit].calls[function])]

    def _with_callees(self, places: Iterable[Place], *, only_twinless: bool = False) -> Places:
        """Give these functions and all that they reach by direct calls, or only by calls to twinless ones."""
        pending, found = list(places), set()
        while pending:
            if (place := pending.pop()) not in found:
                found.add(place)
                twinless = self.splits[place[0]].without_twin
                pending += [one for one in self._callees(place) if not only_twinless or one[1] in twinless]
        return frozenset(found)

    def _callees_first(self, places: list[Place]) -> list[Place]:
        """Order callees before their callers, so that the sets which bisection tries hold all they call."""
        ordered: list[Place] = []
        entered: set[Place] = set()
        pending = [(place, False) for place in reversed(places)]
        while pending:
            place, has_its_callees = pending.pop()
            if has_its_callees:
                ordered.append(place)
            elif place not in entered:
                entered.add(place)
                pending += [(place, True), *((callee, False) for callee in self._callees(place))]
        return list(filter(set(places).__contains__, ordered))

    def _ran(self, verdict: Verdict) -> list[Place]:
        """Give the functions that ran in a probe, likeliest culprit first."""
        return [
            (unit, split.function_of[name])
            for name in verdict.functions
            for unit, split in self.splits.items()
            if name in split.function_of
        ]

    def _weigh(self, kept: Places) -> dict[Place, float]:
        """Weigh each function by how high it and its twinless callees rank: suspects, then those that ran."""
        suspected = [place for place in sorted(kept) if (place[0], stem(place[1])) in self.suspects]
        ranks = {place: rank for rank, place in enumerate(dict.fromkeys(suspected + self._ran(self.seen)), 1)}
        return {
            place: sum(
                1 / ranks[one] for one in self._with_callees([place], only_twinless=True) if one in ranks
            )
            for place in kept
        }


def _first_names(narrowing: Narrowing) -> set[str]:
    return {*narrowing.names} - {*narrowing.further}


def _outcome(verdict: Verdict) -> str:
    """Describe a verdict as a clause, such as "it passes"."""
    if verdict.kind == "pass":
        return "it passes"
    return verdict.title if verdict.kind == "skip" else f"it gives {verdict.kind}: {verdict.title}"
