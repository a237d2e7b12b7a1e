"""Reads which code a boot ran from QEMU's trace.

QEMU logs each block once, when it first translates it, so a trace is nearly free.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import repeat
from pathlib import Path

from kbisect.binary.address_map import MODULE_SPACE

MAX_TRACE_BYTES = 64 << 20

_BLOCK = re.compile(rb" pc:0x([0-9a-f]+)")


def read_blocks(path: Path) -> Iterator[int]:
    with path.open("rb") as file:
        return map(int, _BLOCK.findall(file.read(MAX_TRACE_BYTES)), repeat(16))


def in_the_kernel(blocks: Iterable[int], text: range, load_address: int) -> list[int]:
    """Give the kernel addresses at which blocks began, in the order in which they first ran."""
    # This repeats `virtual`, to save a call for each of some 50,000 blocks.
    start, stop, shift = text.start, text.stop, text.start - load_address
    return [
        address + shift if start <= address + shift < stop else address
        for address in dict.fromkeys(blocks)
        if start <= address < stop or start <= address + shift < stop or address >> 62 == MODULE_SPACE >> 62
    ]


def virtual(address: int, text: range, load_address: int) -> int:
    """Translate a physical address in the kernel's image to a virtual one, and leave others as they are.

    Before paging is on, the kernel runs at its physical address.
    """
    offset = address - load_address
    return text.start + offset if 0 <= offset < text.stop - text.start else address
