"""Asks the emulator how a finding's functions fail. What it shows explains and ranks, and proves nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kbisect.base.errors import MissingTool
from kbisect.base.text import count, some
from kbisect.binary.disassembly import stem
from kbisect.binary.objfile import Unreadable
from kbisect.explain.capture import Capturer
from kbisect.explain.case import Case
from kbisect.explain.compare.comparer import Comparer, Task
from kbisect.explain.compare.messages import Recompiler
from kbisect.explain.narrow import Narrowing, Place
from kbisect.model.difference import Compared, Difference
from kbisect.search.search import LARGEST_EXACT_SET

MOST_FUNCTIONS = 400  # in a unit with more, comparing them all costs more than the probes that it saves
MOST_CAPTURED = 2  # functions; each costs a run of the mix


@dataclass(frozen=True)
class Behaviour:
    """How a finding's code fails, or the reason why that is not known."""

    unit: str = ""
    function: str = ""
    difference: Difference | None = None
    is_guess: bool = False  # no probe has shown this function to be at fault
    why_unknown: str = ""

    @property
    def line(self) -> str:
        start = f"a guess: in `{self.function}`" if self.is_guess else f"in `{self.function}`"
        return f"{start}, {self.difference}" if self.difference else ""


@dataclass(frozen=True)
class Differences:
    """The differences in the units of one failing mix."""

    case: Case
    comparer: Comparer
    recompiler: Recompiler | None

    def _compared(self, functions: Mapping[str, Sequence[str]], are_suspects: bool) -> dict[Place, Compared]:
        tasks = [
            Task(unit, self.case.mix[unit], self.recompiler, names, are_suspects)
            for unit, names in functions.items()
            if names
        ]
        results = zip(tasks, self.comparer.compare(tasks, use_cache=self.case.prober.uses_cache), strict=True)
        return {(task.unit, one.function): one for task, found in results for one in found}

    def _likely_functions(self, unit: str) -> list[str]:
        """Give the unit's functions that ran in the failing probe, likeliest first; with no trace, all."""
        own = self.comparer.functions_in(self.case.mix[unit])
        ran = [name for name in dict.fromkeys(map(stem, self.case.seen.functions)) if name in own]
        return ran[:MOST_FUNCTIONS] if self.case.seen.boot.blocks else [*dict.fromkeys(ran + own)]

    @cached_property
    def _results(self) -> dict[Place, Compared]:
        """What came of each function that may be at fault, likeliest first."""
        try:
            likely = {unit: self._likely_functions(unit) for unit in list(self.case.mix)[:LARGEST_EXACT_SET]}
            return self._compared(
                {unit: names for unit, names in likely.items() if len(names) <= MOST_FUNCTIONS}, False
            )
        except (MissingTool, Unreadable):
            return {}

    @property
    def found(self) -> dict[Place, Difference]:
        return {place: one.difference for place, one in self._results.items() if one.difference}

    def usual_kind(self) -> str:
        """Give the kind that more than half of the differences have, or "" if there is none."""
        kinds = [one.kind for one in self.found.values()]
        return next((kind for kind in kinds if 2 * kinds.count(kind) > len(kinds)), "")

    def inputs(self) -> dict[str, dict[str, Mapping[str, int]]]:
        """Give by unit the functions that differ, each with the input that shows it, and then their callers.

        A caller's difference is put down to its callee, and so may hide a fault of its own.
        """
        found: dict[str, dict[str, Mapping[str, int]]] = {}
        for (unit, name), difference in self.found.items():
            found.setdefault(unit, {})[name] = difference.values
        for (unit, name), one in self._results.items():
            if any((unit, callee) in self.found for callee in one.entered):
                found[unit].setdefault(name, {})
        return found

    def suspects(self) -> list[Place]:
        """Give the functions that differ, and then the others that their differing runs entered."""
        entered = [(unit, name) for (unit, _), one in self.found.items() for name in one.through]
        return list(dict.fromkeys([*self.found, *entered]))

    def behaviour(self, narrowing: Narrowing, capturer: Capturer) -> Behaviour:
        """Say how the functions at fault fail. If none is known, guess from those that differ."""
        proven = [(unit, name) for unit, names in narrowing.functions.items() for name in names]
        try:
            self.comparer.require_tools()
        except MissingTool as error:
            return Behaviour(why_unknown=str(error))
        if not proven:
            guesses = (Behaviour(*place, one, is_guess=True) for place, one in self.found.items())
            compared = count(sum(not one.why_not for one in self._results.values()), "function")
            return next(
                guesses, Behaviour(why_unknown=f"made-up inputs show none in the {compared} compared")
            )
        if known := next((place for place in proven if place in self.found), None):
            return Behaviour(*known, self.found[known])
        results = self._compared(narrowing.functions, are_suspects=True)
        for place, one in results.items():
            if one.difference:
                return Behaviour(*place, one.difference)
        for (unit, caller), difference in self.found.items():  # it may fail only as this caller uses it
            if any((unit, name) in proven for name in difference.through):
                return Behaviour(unit, caller, difference)
        reasons = [one.why_not or f"{one.inputs} made-up inputs show none" for one in results.values()]
        for unit, name in proven[:MOST_CAPTURED]:
            if results[unit, name].inputs and (calls := capturer.calls(self.case.probe, unit, name)):
                [[one]] = self.comparer.compare(
                    [Task(unit, self.case.mix[unit], self.recompiler, [name], True, calls)]
                )
                if one.difference:
                    return Behaviour(unit, name, one.difference)
                reasons.append(f"there is none in {count(len(calls), 'call')} from the failing run")
        return Behaviour(why_unknown=some(list(dict.fromkeys(reasons)), 3))
