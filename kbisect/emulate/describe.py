"""Turns a mismatch into a difference: simplifies its input, words it, and finds the code behind it."""

import re
from collections.abc import Iterator

from kbisect.base import process
from kbisect.emulate.builds import Function
from kbisect.emulate.executed import Executed
from kbisect.emulate.layout import Scalar, Space
from kbisect.emulate.lost_registers import lost_registers
from kbisect.emulate.machine import CANDIDATE, CAPTURED_SEED, LEADER, Input, Trace
from kbisect.emulate.names import REACH
from kbisect.emulate.origin import Recorded, explain_code
from kbisect.emulate.rediscover import kind_of, values_of
from kbisect.emulate.structs import CELL, Cell
from kbisect.emulate.trace import Mismatch, actions_of
from kbisect.emulate.words import Wording
from kbisect.model.difference import Difference

MOST_SIMPLIFIED = 48  # the cells that are tried, from the last one read
_ADDR2LINE = re.compile(r"^(.+):(\d+)\b", re.M)


def describe(function: Function, leader: Trace, mismatch: Mismatch) -> Difference:
    """Describe a mismatch that stands. Afterwards the machine knows which functions that one input enters."""
    shown = _Shown(function, leader, mismatch)
    shown.simplify()
    conditions = list(shown.deciding_cells())
    leader, mismatch, machine = shown.leader, shown.mismatch, function.builds.machine
    leader = leader._replace(blocks=mismatch.blocks)
    with machine.recording():
        oracle, candidate = (Recorded.run(function, slot, leader) for slot in (LEADER, CANDIDATE))
        wrong = explain_code(function, candidate, oracle, leader, mismatch)
        right = explain_code(function, oracle, candidate, leader, mismatch)
    machine.forget_entered()
    function.follow(CANDIDATE, leader._replace(events=mismatch.event + 1))
    floats = Executed(function.builds.arch, function.builds.listing(LEADER), oracle.steps).float_addresses()
    # What those instructions read comes first.
    cells = leader.input.cells
    conditions.sort(key=lambda index: cells[index].address not in (wrong.loaded | right.loaded) - {0})
    wording = Wording(function, leader, floats)
    words, stray = (
        wording.sentence(conditions, mismatch, candidate, oracle),
        wording.stray_callee(candidate, mismatch),
    )
    if lost := lost_registers(function, leader, mismatch):
        words += f"; the candidate keeps a value in `{'`, `'.join(lost)}` across a call, which may change it"
    file, line = _source_line(function, right.address)
    return Difference(
        words,
        file,
        line,
        candidate_code=wrong.rows,
        oracle_code=right.rows,
        stray_callee=stray,
        kind=kind_of(function, leader, mismatch),
        values=values_of(function, leader),
    )


def simplified(function: Function, leader: Trace, mismatch: Mismatch) -> tuple[Trace, Mismatch]:
    """Give a run with the same kind of mismatch, whose input has numbers that are as plain as may be."""
    shown = _Shown(function, leader, mismatch)
    shown.simplify()
    return shown.leader, shown.mismatch


class _Shown:
    """An input that shows a mismatch, and experiments on it."""

    def __init__(self, function: Function, leader: Trace, mismatch: Mismatch) -> None:
        self._function, self.leader, self.mismatch = function, leader, mismatch
        self._kind = self._kind_of(leader, mismatch)

    def _kind_of(self, leader: Trace, mismatch: Mismatch) -> object:
        return actions_of(leader)[mismatch.event][:2], mismatch.key and mismatch.key[0]

    def _shows(self, given: Input) -> tuple[Trace, Mismatch] | None:
        """Give the run and the mismatch if an input shows one of the same kind."""
        function = self._function
        leader = function.lead(given)
        if not leader.events or function.follow(CANDIDATE, leader).items == leader.items:
            return None
        mismatch, _ = function.settle(leader)
        return (leader, mismatch) if mismatch and self._kind_of(leader, mismatch) == self._kind else None

    def _numbers(self) -> list[tuple[int, Cell]]:
        """List the latest cells that are not pointers to made-up objects, with their indexes, last first."""
        cells, names = self.leader.input.cells, self._function.names(self.leader)
        places = names.of_cells

        def is_pointer(index: int, cell: Cell) -> bool:
            ctype = places[index].type
            is_used = any(abs(other.address - cell.value) < REACH for other in cells)
            is_own = names.pointer_with(cell.value) is places[index]
            return is_own and cell.value > REACH and (is_used or bool(ctype and ctype.kind == "pointer"))

        numbers = [
            pair for pair in enumerate(cells) if pair[1].type != Scalar.SIGNATURE and not is_pointer(*pair)
        ]
        return numbers[::-1][:MOST_SIMPLIFIED]

    def _try(self, place: Cell, value: int) -> bool:
        """Give one cell another value, and keep that if the mismatch stays with no more cells than before."""
        cells = self.leader.input.cells
        index = next(
            (
                at
                for at, cell in enumerate(cells)
                if (cell.space, cell.address) == (place.space, place.address)
            ),
            None,
        )
        found = None if index is None else self._shows(self.leader.input.with_value(index, value))
        if found and len(found[0].input.packed_cells) <= len(self.leader.input.packed_cells):
            self.leader, self.mismatch = found
            return True
        return False

    def _move_objects(self) -> None:
        """Where some odd number serves as a pointer, put an ordinary one, and move what it points to."""
        for index in range(len(self.leader.input.cells) * (self.leader.input.seed != CAPTURED_SEED)):
            cells = self.leader.input.cells
            if index >= len(cells) or cells[index].size != self._function.builds.word:
                continue
            old, new = cells[index].value, self._function.builds.machine.fresh_pointer(cells[index])
            near = [cell.space == Space.MEMORY and abs(cell.address - old) < REACH for cell in cells]
            if old == new or not any(near) or any(near[: index + 1]):
                continue
            cells[index] = cells[index]._replace(value=new)
            moved = (
                cell._replace(address=cell.address + (new - old) * is_near)
                for cell, is_near in zip(cells, near, strict=True)
            )
            if found := self._shows(
                Input(self.leader.input.seed, b"".join(CELL.pack(*cell) for cell in moved))
            ):
                self.leader, self.mismatch = found

    def simplify(self) -> None:
        """Make each value near zero where that will do, and otherwise clear the bits that do not matter."""
        self._move_objects()
        for _, cell in self._numbers():
            end = 1 << 8 * cell.size
            is_negative = cell.value >= end // 2 and cell.type != Scalar.FLOAT
            negatives = range(end - 1, end - (10 if is_negative else 2), -1)
            simple = range(min(cell.value, 9) + 1) if cell.value < 256 else (0, 1, *negatives)
            if any(value == cell.value or self._try(cell, value) for value in simple) or cell.value < 256:
                continue
            value = cell.value
            for mask in [0xFF << 8 * byte for byte in range(cell.size)] + [
                1 << bit for bit in range(8 * cell.size)
            ]:
                if value & mask and cell.type != Scalar.FLOAT and self._try(cell, value & ~mask):
                    value &= ~mask

    def deciding_cells(self) -> Iterator[int]:
        """Yield the indexes of the cells whose values matter, latest first. Those that are 0 come last."""
        numbers = self._numbers()
        yield from (index for index, cell in numbers if cell.value)
        for index, cell in numbers:
            if not cell.value and not self._shows(self.leader.input.with_value(index, 1)):
                yield index


def _source_line(function: Function, address: int) -> tuple[str, int]:
    """Give the file and line of one of the leader's instructions. A header's code counts as its call."""
    builds = function.builds
    argv = [builds.arch.tool("addr2line"), "-i", "-e", str(builds.leader.path), hex(address)]
    frames = [(file, int(line)) for file, line in _ADDR2LINE.findall(process.run(argv, timeout=300).output)]
    return next((frame for frame in frames if frame[0] == frames[-1][0] and frame[1]), ("", 0))
