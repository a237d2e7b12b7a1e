"""Searches for inputs that reach all of a function's code. The same seed gives the same inputs.

The search sees only the oracle's build: the edges that it took, and the values that it compared.
"""

import random
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from kbisect.emulate.layout import NULL_SIZE, End, Scalar
from kbisect.emulate.machine import Input, Machine, Trace
from kbisect.emulate.structs import CELL, Cell

# The search ends after this many inputs in a row that reach nothing new, and this many more for each edge.
PATIENCE, PATIENCE_PER_EDGE = 40, 2
# It also ends when it has done this much work, and this much more for each edge. Work is counted, so that a
# search can be repeated, in units of about a microsecond.
MOST_WORK, WORK_PER_EDGE = 20_000, 300
MOST_WORK_EVER = 2_500_000
WORK_PER_INPUT, BLOCKS_PER_WORK = 80, 8
# How many inputs are changed to flip one comparison; more are while its values have never been equal.
TRIES_PER_SITE, TRIES_UNTIL_EQUAL = 2, 8
MOST_CASES = 256
RECENT_CELLS = 6
FEW_PLANNED = 50
NEAR_FOCUS = 4  # cells


class InputSearch:
    """Makes up inputs for one function, and keeps those that reach new code to make more from."""

    def __init__(self, machine: Machine, word: int, seed: str) -> None:
        self._machine, self._word, self._random = machine, word, random.Random(seed)
        self._kept: list[tuple[bytes, int]] = []  # the cells of an input, and its focus
        self._planned: list[Input] = []
        self._tries: Counter[int] = Counter()
        self._reached: set[tuple[int, int]] = set()  # a site, with a case or with how near its values were
        self._swept: set[tuple[int, int, int]] = set()  # the arguments and answers that have had their edges
        self._constants = [0, 1]
        self.work = 0

    def runs(self, lead: Callable[[Input], Trace], effort: float) -> Iterator[Trace]:
        """Yield the leader's run for each input. `effort` scales how long the search goes on."""
        self.work = edges = fruitless = 0
        while self.work < min((MOST_WORK + WORK_PER_EDGE * edges) * effort, MOST_WORK_EVER) and (
            fruitless < (PATIENCE + PATIENCE_PER_EDGE * edges) * effort or self._planned
        ):
            trace = lead(self._next_input())
            self.work += WORK_PER_INPUT + trace.blocks // BLOCKS_PER_WORK
            edges, fruitless = edges + trace.new_edges, 0 if trace.new_edges else fruitless + 1
            if trace.new_edges and trace.input.packed_cells:
                self._kept.append((trace.input.packed_cells, trace.focus))
                self._planned += self._follow_ups(trace)
                self._planned += self._variations(trace) if effort > 1 else ()
            elif (
                len(self._planned) < FEW_PLANNED and self._random.random() < 0.2 and trace.input.packed_cells
            ):
                self._planned += self._follow_ups(trace)
            yield trace
            if not trace.input.packed_cells and trace.events:
                return  # it reads nothing

    def plan(self, given: Input) -> None:
        """Have this input tried before those that are made up."""
        self._planned.append(given)

    def retry_smaller(self, given: Input) -> None:
        """Plan an input like this one with smaller numbers, as its own may have had undefined behaviour."""
        cells, chance = given.cells, self._random.random
        pointers = {cell.address >> 16 for cell in cells} - {0}
        for index, cell in enumerate(cells):
            if cell.value >> 16 not in pointers and cell.type != Scalar.POINTER and chance() < 0.5:
                given = given.with_value(index, cell.value % (2 if cell.size == 1 else 16))
        self._planned += [given] * (chance() < 0.6)

    def _next_input(self) -> Input:
        chance, seed = self._random.random(), self._random.getrandbits(63)
        if self._planned and (chance < 0.7 or not self._kept):
            return self._planned.pop()
        if not self._kept or self._random.random() < 0.12:
            return Input(seed)
        # Favour the newer ones, and in each the cells that were read where it reached something new.
        packed, focus = self._kept[int(self._random.random() ** 0.75 * len(self._kept))]
        return self._mutated(Input(seed, packed), focus)

    def _mutated(self, parent: Input, focus: int) -> Input:
        """Change a few cells. One that is left out is made up again."""
        pick, chance = self._random.randrange, self._random.random
        for _ in range(1 + pick(3)):
            packed = parent.packed_cells
            if not packed:
                break
            count, how = len(packed) // CELL.size, chance()
            index = (
                min(max(focus + pick(-NEAR_FOCUS, NEAR_FOCUS), 0), count - 1)
                if chance() < 0.6
                else pick(count)
            )
            start = index * CELL.size
            _, value, _, size, _ = CELL.unpack_from(packed, start)
            if how < 0.15:
                parent = Input(parent.seed, packed[:start])
            elif how < 0.3:
                parent = parent.with_value(index, value ^ pick(256) << 8 * pick(size))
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
                other = CELL.unpack_from(packed, pick(count) * CELL.size)
                parent = parent.with_value(index, other[0 if chance() < 0.4 and not other[2] else 1])
        return parent

    def _follow_ups(self, trace: Trace) -> Iterator[Input]:
        """Yield inputs that flip the latest run's comparisons, or may get past what stopped it."""
        cells = trace.input.cells
        for site, (left, right, size, read) in self._open_comparisons():
            goals = self._cases(right) if size == 0 else [right - 1, right + 1, right]
            if self._tries[site] == 1:
                self._constants += goals[-1:] if size else goals
            for goal in goals:
                if (site, goal - right if size else goal) not in self._reached and read:
                    changes = self._changes_towards(cells[:read], left, goal, size or 8)
                    yield from (trace.input.with_value(*change) for change in changes)
            if size and right > 1 and (change := self._exact_change(cells[:read], right, left, size)):
                yield trace.input.with_value(*change)
        for index, cell in enumerate(cells):
            if (
                cell.type in (Scalar.INTEGER, Scalar.FLOAT)
                and (cell.space, cell.address, cell.size) not in self._swept
            ):
                self._swept.add((cell.space, cell.address, cell.size))
                for edge in (-1, 1 << 8 * cell.size - 1):  # as floats, these are NaN and -0.0
                    yield trace.input.with_value(index, edge)
        if trace.end == End.FAULT:  # some integer was used as a pointer
            for index, cell in reversed(list(enumerate(cells))):
                distance = (trace.end_address - cell.value + NULL_SIZE // 2) % (1 << 8 * self._word)
                if cell.size == self._word and distance < NULL_SIZE:
                    yield trace.input.with_value(index, self._machine.fresh_pointer(cell))
                    break

    def _variations(self, trace: Trace) -> Iterator[Input]:
        """Yield inputs in which one number near the focus is negative, or has one other byte."""
        cells, bits = trace.input.cells, self._random.getrandbits
        pointers = {cell.address >> 16 for cell in cells} - {0}
        for index in range(max(trace.focus - NEAR_FOCUS, 0), min(trace.focus + 2, len(cells))):
            _, value, _, size, _ = cells[index]
            if value >> 16 not in pointers and size > 1:
                yield trace.input.with_value(index, bits(64) | 1 << 8 * size - 1)
                for byte in [*range(size)] * 2 if size <= 4 else ():
                    yield trace.input.with_value(index, value ^ bits(8) << 8 * byte)

    def _open_comparisons(self) -> list[tuple[int, tuple[int, int, int, int]]]:
        """Give the latest run's comparisons that are worth another try, one for each site."""
        found: dict[int, tuple[int, int, int, int]] = {}
        for left, right, site, size, read in self._machine.comparisons():
            if not size or -1 <= left - right <= 1:
                self._reached.add((site, left - right if size else left))
            found.setdefault(site, (left, right, size, read))
        for site in list(found):
            is_solved = found[site][2] and (site, 0) in self._reached
            if self._tries[site] >= (TRIES_PER_SITE if is_solved else TRIES_UNTIL_EQUAL):
                del found[site]
        self._tries.update(found.keys())
        return list(found.items())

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

    def _changes_towards(
        self, cells: Sequence[Cell], seen: int, goal: int, size: int
    ) -> Iterator[tuple[int, int]]:
        """Yield changes to one cell that may turn a compared value into the goal."""
        if exact := self._exact_change(cells, seen, goal, size):
            yield exact
            if seen > 1:
                return
        # The value may have been worked out: guess that it is some bits of a recent cell, or a sum.
        flipped, mask = (seen ^ goal) % (1 << 8 * size), (1 << max(seen.bit_length(), 1)) - 1
        recent = range(max(len(cells) - RECENT_CELLS, 0), len(cells))
        fields = [
            (index, shift)
            for index in (recent if seen > 7 else ())
            for shift in range(8 * cells[index].size)
            if cells[index].value >> shift & mask == seen
        ]
        index, how = max(len(cells) - 1 - int(self._random.expovariate(0.7)), 0), self._random.random()
        if fields and how < 0.8:
            index, shift = self._random.choice(fields)
            yield index, cells[index].value ^ flipped << shift
        elif seen > 7 or how < 0.4:
            yield index, cells[index].value + (goal - seen) * self._random.choice((1, 1, -1))
        else:
            yield index, cells[index].value ^ flipped << (0 if how < 0.8 else self._random.randrange(16))
