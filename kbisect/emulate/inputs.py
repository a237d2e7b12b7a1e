"""Searches for inputs that reach all of a function's code. The same seed gives the same inputs.

The search sees only the oracle's build: the edges that it took, and the values that it compared.
"""

import random
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from kbisect.emulate.layout import NULL_SIZE, End
from kbisect.emulate.machine import Input, Machine, Trace
from kbisect.emulate.structs import CELL, Cell

# The search ends after this many inputs in a row that reach nothing new, and this many more for each edge.
PATIENCE, PATIENCE_PER_EDGE = 24, 3
# It also ends when it has done this much work, in blocks. Each input costs a fixed amount too.
MOST_WORK, WORK_PER_INPUT = 300_000, 150
TRIES_PER_SITE = 2  # how many inputs are changed to flip one comparison
MOST_CASES = 256


class InputSearch:
    """Makes up inputs for one function, and keeps those that reach new code to make more from."""

    def __init__(self, machine: Machine, lead: Callable[[Input], Trace], word: int, seed: str) -> None:
        self._machine, self._lead, self._word, self._random = machine, lead, word, random.Random(seed)
        self._kept: list[Input] = []
        self._planned: list[Input] = []
        self._tries: Counter[int] = Counter()
        self._constants = [0, 1]
        self.work = 0

    def runs(self, effort: float, first: Sequence[Input] = ()) -> Iterator[Trace]:
        """Yield the leader's run for each input. `effort` scales how long the search goes on."""
        edges = fruitless = 0
        self._planned += first
        while self.work < MOST_WORK * effort and (
            fruitless < (PATIENCE + PATIENCE_PER_EDGE * edges) * effort or self._planned
        ):
            trace = self._lead(self._next_input())
            self.work += WORK_PER_INPUT + trace.blocks
            edges, fruitless = edges + trace.new_edges, 0 if trace.new_edges else fruitless + 1
            if trace.new_edges and trace.input.packed_cells:
                self._kept.append(trace.input)
                self._planned += self._follow_ups(trace)
            elif self._random.random() < 0.04 and trace.input.packed_cells:
                self._planned += self._follow_ups(trace)
            yield trace
            if not trace.input.packed_cells and trace.events:
                return  # it reads nothing

    def _next_input(self) -> Input:
        chance, seed = self._random.random(), self._random.getrandbits(63)
        if self._planned and (chance < 0.8 or not self._kept):
            return self._planned.pop()
        if not self._kept or self._random.random() < 0.12:
            return Input(seed)
        newer = max(self._random.randrange(len(self._kept)) for _ in range(2))
        return self._mutated(Input(seed, self._kept[newer].packed_cells))

    def _mutated(self, parent: Input) -> Input:
        """Change a few cells. One that is left out is made up again."""
        pick, chance = self._random.randrange, self._random.random
        for _ in range(1 + pick(3)):
            packed = parent.packed_cells
            if not packed:
                break
            index, how = max(pick(len(packed) // CELL.size) for _ in range(1 + pick(2))), chance()
            start = index * CELL.size
            _, value, _, size, _ = CELL.unpack_from(packed, start)
            if how < 0.2:
                parent = Input(parent.seed, packed[:start])
            elif how < 0.55:
                parent = Input(parent.seed, packed[:start] + packed[start + CELL.size :])
            elif how < 0.65:
                parent = parent.with_value(index, 0)
            elif how < 0.75:
                parent = parent.with_value(index, value ^ 1 << pick(8 * size if chance() < 0.5 else 8))
            elif how < 0.8:
                parent = parent.with_value(index, self._random.choice((-1, value + 1, value - 1)))
            elif how < 0.88:
                parent = parent.with_value(index, self._random.choice(self._constants) + pick(-1, 2))
            else:  # make it equal to another value, or point at another cell
                other = CELL.unpack_from(packed, pick(len(packed) // CELL.size) * CELL.size)
                parent = parent.with_value(index, other[0 if chance() < 0.4 and not other[2] else 1])
        return parent

    def _follow_ups(self, trace: Trace) -> Iterator[Input]:
        """Yield inputs that may get past what stopped the latest run, or flip its comparisons."""
        cells, seen = trace.input.cells, set()
        for left, right, site, size, read in list(self._machine.comparisons()):
            if site in seen or self._tries[site] >= TRIES_PER_SITE:
                continue
            seen.add(site)
            self._tries[site] += 1
            goals = self._cases(right) if size == 0 else [right - 1, right + 1, right]
            self._constants += goals[-1:] if size else goals
            for goal in goals:
                if change := goal != left and self._change_towards(cells[:read], left, goal, size or 8):
                    yield trace.input.with_value(*change)
            if size and (change := self._exact_change(cells[:read], right, left, size)) and right > 1:
                yield trace.input.with_value(*change)
        if trace.end == End.FAULT:  # some integer was used as a pointer
            for index, cell in reversed(list(enumerate(cells))):
                distance = (trace.end_address - cell.value + NULL_SIZE // 2) % (1 << 8 * self._word)
                if cell.size == self._word and distance < NULL_SIZE:
                    yield trace.input.with_value(index, self._machine.fresh_pointer(cell))
                    break

    def _cases(self, table: int) -> list[int]:
        """Give the cases of a switch. Their table starts with their number and their width."""
        count = min(int.from_bytes(self._machine.read_constant(table, 8), "little"), MOST_CASES)
        return [
            case for (case,) in struct.iter_unpack("<Q", self._machine.read_constant(table + 16, 8 * count))
        ]

    def _exact_change(self, cells: Sequence[Cell], seen: int, goal: int, size: int) -> tuple[int, int] | None:
        """Find a recent cell that holds a compared value, and give its index with the goal as its value."""
        found = [
            index
            for index, cell in enumerate(cells)
            if (cell.value ^ seen) % (1 << 8 * min(size, cell.size)) == 0
        ]
        if not found:
            return None
        index = found[-1] if self._random.random() < 0.7 else self._random.choice(found)
        return index, goal if size >= cells[index].size else cells[index].value ^ (seen ^ goal) % (
            1 << 8 * size
        )

    def _change_towards(
        self, cells: Sequence[Cell], seen: int, goal: int, size: int
    ) -> tuple[int, int] | None:
        """Give a change to one cell that may turn a compared value into the goal."""
        exact = self._exact_change(cells, seen, goal, size)
        if not cells or (exact and (seen > 1 or self._random.random() < 0.6)):
            return exact
        # The value was worked out: guess that it is a sum, or some bits of a recent cell.
        index = max(len(cells) - 1 - int(self._random.expovariate(0.7)), 0)
        value, flipped = cells[index].value, (seen ^ goal) % (1 << 8 * size)
        mask = (1 << (seen | flipped).bit_length()) - 1
        shifts = [shift for shift in range(8 * cells[index].size) if value >> shift & mask == seen]
        how = self._random.random()
        if how < 0.35:
            return index, value + (goal - seen) * self._random.choice((1, 1, -1))
        return index, value ^ flipped << (self._random.choice(shifts) if shifts and how < 0.7 else 0)
