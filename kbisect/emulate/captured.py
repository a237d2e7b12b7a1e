"""Turns a call that was captured in a real run into an input. What was not captured is made up as usual."""

from collections.abc import Iterator, Mapping

from kbisect.emulate.builds import Function
from kbisect.emulate.glue import Prototype
from kbisect.emulate.layout import Scalar, Space
from kbisect.emulate.machine import CAPTURED_SEED, Input
from kbisect.emulate.structs import CELL, Cell
from kbisect.model.capture import CapturedCall

MOST_ROUNDS = 60  # each gets at least one more value right


def input_from(function: Function, call: CapturedCall) -> Input:
    """Run the leader, replace what it made up with what the call had, and repeat until nothing changes."""
    builds, given = function.builds, Input(CAPTURED_SEED)
    arguments = dict(zip(_in_registers(function.entry, builds.word), call.arguments, strict=False))
    # Each variable lies at another address in the emulator than in the run.
    to_real = {
        range(start, start + max(place.type.size if place.type else 0, 1)): call.variables[place.text] - start
        for start, place in builds.variables.items()
        if place.text in call.variables
    }
    to_emulated = {range(one.start + shift, one.stop + shift): -shift for one, shift in to_real.items()}

    def captured(cells: list[Cell]) -> Iterator[Cell]:
        for cell in cells:
            value = arguments.get(cell.address) if cell.space == Space.ARGUMENTS else None
            if cell.space == Space.MEMORY:
                value = call.read(_moved(cell.address, to_real), cell.size)
            yield (
                cell
                if value is None
                else cell._replace(value=_moved(value % (1 << 8 * cell.size), to_emulated))
            )

    for _ in range(MOST_ROUNDS):
        used = function.lead(given).input
        given = Input(CAPTURED_SEED, b"".join(CELL.pack(*cell) for cell in captured(used.cells)))
        if given == used:
            break
    return given


def _in_registers(entry: Prototype, word: int) -> Iterator[int]:
    """Yield the numbers of the first arguments that take one integer register each. A struct ends them."""
    for number, leaf in enumerate(entry.arguments if len(entry.results) <= 1 else ()):
        if leaf.path or (leaf.field.size > word and leaf.field.type != Scalar.FLOAT):
            return
        if leaf.field.type != Scalar.FLOAT:
            yield number


def _moved(address: int, shifts: Mapping[range, int]) -> int:
    return address + next((shift for place, shift in shifts.items() if address in place), 0)
