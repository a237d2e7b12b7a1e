"""Holds what a real run shows at a call of one function, which the emulator can then start from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

BLOCK = 256  # bytes; memory is read in these, by following pointers from the arguments and the variables
MOST_BLOCKS = 128
MOST_CALLS = 400


@dataclass(frozen=True)
class Breakpoint:
    """The function whose calls are wanted, and the variables that its unit uses."""

    function: str
    variables: Sequence[str]


@dataclass(frozen=True)
class CapturedCall:
    """The registers and the memory at one call."""

    arguments: Sequence[int]  # the registers that pass integers and pointers, in order
    blocks: Mapping[int, bytes]  # by address
    variables: Mapping[str, int]  # their addresses in that run

    def read(self, address: int, size: int) -> int | None:
        """Give the value at an address, or None if that was not captured."""
        start = address - address % BLOCK
        data = self.blocks.get(start, b"")
        found = (data and data + self.blocks.get(start + BLOCK, b""))[address - start :][:size]
        return int.from_bytes(found, "little") if len(found) == size else None
