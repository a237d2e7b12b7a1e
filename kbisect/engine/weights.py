"""Weighs how suspect each unit of a failed mix is. Weights order the search, and never decide its result."""

import re
from collections.abc import Callable, Iterable

from kbisect.model.unit import Unit
from kbisect.model.verdict import Function, Verdict

# How much more or less suspect a unit is for having been a culprit, or for having passed as it is now.
CULPRIT_PRIOR = 4.0
PASSED_PRIOR = 0.05
CANNOT_RUN_PRIOR = 0.1


def weigh(mix: Iterable[Unit], verdict: Verdict, prior: Callable[[str], float]) -> dict[str, float]:
    """Give each unit's weight: how strongly the verdict points at it, times its prior."""

    def evidence(unit: Unit) -> float:
        if unit.name in verdict.suspects:
            return verdict.suspects[unit.name]
        return unnamed(unit) * (1 if unit.can_run else CANNOT_RUN_PRIOR)

    def unnamed(unit: Unit) -> float:
        """Give the weight of a unit that is not among the verdict's suspects."""
        if not verdict.suspects:
            return 1 + unit.code_size  # more code has more places to go wrong
        # A trace sees only the units that the fastest builder puts in. A linker sees them all.
        return 0 if unit.fast or verdict.kind == "link" else strongest / 10

    strongest = max(verdict.suspects.values(), default=0)
    weights = {unit.name: evidence(unit) for unit in mix}
    return {name: weight and weight * prior(name) for name, weight in weights.items()}


def link_suspects(output: str, mix: Iterable[str], functions: Iterable[Function]) -> dict[str, float]:
    """Weigh the units that a linker's output names, and those that should define the symbols it names.

    The earlier a name comes in the output, the more it weighs.
    """
    words = list(dict.fromkeys(re.findall(r"[\w./-]+", output[:20000])))
    place = {word.replace(".stub.o", ".o").replace(".pi.o", ".o"): index for index, word in enumerate(words)}
    for function in functions:
        if function.name in place:
            place.setdefault(function.unit, place[function.name] + 5)
    named = sorted((place[unit], unit) for unit in mix if unit in place)
    return {unit: 0.4**rank for rank, (_, unit) in enumerate(named[:30])}
