"""Plans the waves in which a sample is compiled and searched.

Each wave is the one before and as many units again, and is searched while the next is compiled. Waves depend
on the sample and the baseline alone, so neither -j nor the cache can change which mixes must pass.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from kbisect.model.unit import Compiled
from kbisect.model.verdict import Function

Results = dict[str, Compiled]

SMALLEST_WAVE = 32
# Reading a unit's headers takes as long as compiling this many functions.
HEADERS_COST = 40


class WavePlanner:
    """Orders units by how many of their functions run, per compile time. Only code that runs can fail."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self._all = Counter(function.unit for function in functions)
        self._ran = Counter(function.unit for function in functions if function.ran)

    def cost(self, unit: str) -> float:
        """Estimate a unit's compile time, where one function takes 1."""
        return HEADERS_COST + self._all[unit]

    def waves(self, sample: Sequence[str]) -> list[list[str]]:
        """Give the sample's waves, smallest first. The last is the whole sample."""
        likeliest = sorted(sample, key=lambda unit: -self._ran[unit] / self.cost(unit))
        waves = [list(sample)]
        while (size := len(waves[0]) // 2) >= SMALLEST_WAVE:
            waves.insert(0, sorted(likeliest[:size]))
        return waves


def parts_of(waves: Sequence[Sequence[str]], first: Iterable[str]) -> list[list[str]]:
    """Give the units that each wave adds to those before it. The first part also has the units in `first`."""
    parts = [list(dict.fromkeys([*first, *waves[0]]))]
    for wave in waves[1:]:
        earlier = set(chain(*parts))
        parts.append([unit for unit in wave if unit not in earlier])
    return parts
