"""Finds the fewest edits of one kind with which the candidate's function agrees on every input."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations, islice

from kbisect.binary.edits import Rule, all_rules, constants_in
from kbisect.emulate.builds import Function
from kbisect.emulate.diversions import Diversions, Variant
from kbisect.emulate.inputs import InputSearch
from kbisect.emulate.machine import CANDIDATE, LEADER, Trace
from kbisect.emulate.rediscover import input_by_name
from kbisect.emulate.trace import Event, Mismatch, events_of, is_mended
from kbisect.model.repair import Patch

EFFORT = 4  # how many times the usual inputs are tried; with more, fewer repairs come by chance
MOST_FAILING = 150  # inputs
MOST_RUNS = 40_000
MOST_SITES, MOST_SITES_FOR_A_HINT = 3000, 40  # the instructions that ran last
MOST_EDITS, MOST_EDITS_FOR_A_HINT = 60, 3
MOST_PAIRED = 24  # variants
MOST_VALUES = 12  # the constants, and the registers, that are tried in an instruction


@dataclass(frozen=True)
class _Failure:
    """An input on which the candidate differs, and where."""

    leader: Trace
    mismatch: Mismatch
    due: Event  # what the oracle does there
    items: bytes  # what the candidate did


class _OutOfRuns(Exception):
    """The search has done all the work that it may."""


def find_patch(function: Function, diversions: Diversions, values: Mapping[str, int]) -> Patch | None:
    """Search for a function's repair, and leave it in force. `values` is an input that should differ."""
    search = _Search(function, diversions, values)
    found: list[Variant] = []
    try:
        for is_specific in (True, False) if search.failures else ():
            for variants in search.variants_by_name(is_specific):
                limit = len(found) - 1 if found else MOST_EDITS if is_specific else MOST_EDITS_FOR_A_HINT
                found = (limit and search.complete(variants, limit)) or found
            if found:
                break
    except _OutOfRuns:
        pass
    if not found:
        return None
    diversions.put(found)
    rule, name, *_ = found[0].change
    edits = [*map(diversions.edit_for, found)]
    return Patch(
        function.name, name, rule.is_specific, rule.operators.split(), edits, rule.expression, rule.otherwise
    )


class _Search:
    """The inputs of one function, and trials of variants on them."""

    def __init__(self, function: Function, diversions: Diversions, values: Mapping[str, int]) -> None:
        self._function, self._diversions, self._runs = function, diversions, 0
        self.failures: list[_Failure] = []
        self._passes: list[tuple[Trace, bytes]] = []  # each with what the candidate did
        search = InputSearch(function.builds.machine, function.builds.word, function.name)
        search.plan(function.lead(input_by_name(function, values), is_trial=True).input)
        for leader in {one.input.packed_cells: one for one in search.runs(function.lead, EFFORT)}.values():
            if leader.events and len(self.failures) < MOST_FAILING:
                candidate = self._follow(leader)
                if failure := self._failure(leader, candidate):
                    self.failures.append(failure)
                else:
                    self._passes.append((leader, candidate.items))
        self.failures.sort(key=lambda one: (one.mismatch.event, one.leader.blocks))

    def _follow(self, leader: Trace) -> Trace:
        self._runs += 1
        return self._function.follow(CANDIDATE, leader)

    def _failure(self, leader: Trace, candidate: Trace) -> _Failure | None:
        function = self._function
        if candidate.items == leader.items or not function.mismatch_with_oracle(leader, candidate):
            return None
        self._runs += 20  # about what the references cost
        if not (mismatch := function.settle(leader)[0]):
            return None
        return _Failure(
            leader, mismatch, events_of(leader, function.builds.word)[mismatch.event], candidate.items
        )

    def _sites_that_run(self, leaders: Sequence[Trace], among: Sequence[int]) -> list[int]:
        """Run inputs, and give those of these instructions that ran, latest first."""
        last_ran = self._diversions.last_ran
        before = max(map(last_ran, among), default=0)
        for leader in reversed(leaders):
            self._follow(leader)
        return sorted((site for site in among if last_ran(site) > before), key=last_ran, reverse=True)

    def variants_by_name(self, is_specific: bool) -> Iterator[list[Variant]]:
        """Yield the variants of each kind of change, in the order of the rules."""
        diversions, editor = self._diversions, self._diversions.editor
        sites = self._sites_that_run([*map(_up_to_mismatch, self.failures)], [*diversions.listing])
        if is_specific:  # what follows a wrong branch has not run yet, and may need the same change
            entered = {diversions.listing[site].function for site in sites}
            sites += [at for at, one in diversions.listing.items() if one.function in entered]
        most = MOST_SITES if is_specific else MOST_SITES_FOR_A_HINT
        code = [diversions.listing[site] for site in islice(dict.fromkeys(sites), most)]
        oracle = (one for one in self._function.builds.listing(LEADER).values() if not is_specific)
        constants = (n for one in oracle if one.function == self._function.name for n in constants_in(one))
        values = [
            [*dict.fromkeys(found)][:MOST_VALUES]
            for found in (constants, (name for one in code for name in editor.registers_in(one)))
        ]
        rules: list[Rule] = [rule for rule in all_rules() if rule.is_specific == is_specific]
        wanted = [
            (one, change) for rule in rules for one in code for change in editor.changes(one, rule, *values)
        ]
        by_name: dict[str, list[Variant]] = {}
        for variant in diversions.build(wanted):
            by_name.setdefault(variant.change.name, []).append(variant)
        yield from by_name.values()

    def complete(self, variants: Sequence[Variant], limit: int) -> list[Variant]:
        """Choose up to `limit` variants with which every input agrees. Give none if that cannot be done."""
        chosen, failures, passes = list[Variant](), self.failures, [*self._passes]
        try:
            while failures and len(chosen) < limit and (step := self._best(variants, failures, passes)):
                chosen += step
                self._diversions.put(step)
                runs = [(one.leader, self._follow(one.leader)) for one in failures]
                left = [self._failure(*run) for run in runs]
                passes += [(run[0], run[1].items) for run, one in zip(runs, left, strict=True) if not one]
                failures = [*filter(None, left)]
        finally:
            self._diversions.take_back(chosen)
        return [] if failures or len(chosen) > limit else chosen

    def _best(
        self, variants: Sequence[Variant], failures: Sequence[_Failure], passes: list[tuple[Trace, bytes]]
    ) -> Sequence[Variant]:
        """Give the variant that mends the first failure and the most others, and spoils no input.

        Two wrong instructions can feed one value, so pairs are tried if no one variant will do.
        """
        free = [one for one in variants if not self._diversions.is_diverted(one.site)]
        ran = self._sites_that_run([_up_to_mismatch(failures[0])], [*{one.site for one in free}])
        order = {site: place for place, site in enumerate(ran)}
        usable = sorted((one for one in free if one.site in order), key=lambda one: order[one.site])
        replacing = [one for one in usable if one.change.rule.is_specific and not _adds_code(one)]
        pairs = (pair for pair in combinations(replacing[:MOST_PAIRED], 2) if pair[0].site != pair[1].site)
        for steps in ([(one,) for one in usable], pairs):
            scored = [(self._mended(step, failures), step) for step in steps]
            scored.sort(key=lambda pair: (-pair[0], _adds_code(pair[1][0])))
            ranked = (step for score, step in scored if score)
            if best := next((step for step in ranked if self._spoils_none(step, passes)), None):
                return best
        return ()

    @contextmanager
    def _trying(self, step: Sequence[Variant]) -> Iterator[None]:
        if self._runs > MOST_RUNS:
            raise _OutOfRuns
        self._diversions.put(step)
        try:
            yield
        finally:
            self._diversions.take_back(step)

    def _mended(self, step: Sequence[Variant], failures: Sequence[_Failure]) -> int:
        """Count the failures whose first mismatch goes with these variants; 0 unless the first one's does."""
        with self._trying(step):
            return int(self._is_mended(failures[0])) and 1 + sum(map(self._is_mended, failures[1:]))

    def _is_mended(self, failure: _Failure) -> bool:
        candidate, word = self._follow(failure.leader), self._function.builds.word
        return candidate.items != failure.items and is_mended(failure.mismatch, failure.due, candidate, word)

    def _spoils_none(self, step: Sequence[Variant], passes: list[tuple[Trace, bytes]]) -> bool:
        with self._trying(step):
            for place, (leader, items) in enumerate(passes):
                if (candidate := self._follow(leader)).items != items and self._failure(leader, candidate):
                    passes.insert(0, passes.pop(place))  # it is likely to refute the next step too
                    return False
        return True


def _up_to_mismatch(failure: _Failure) -> Trace:
    return failure.leader._replace(events=failure.mismatch.event + 1)


def _adds_code(variant: Variant) -> bool:
    """Say whether a variant only adds an instruction, which says less of the bug than changing one."""
    return variant.change.substitution[0] == "$"
