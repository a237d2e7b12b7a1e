"""Reads which code a boot ran from QEMU's trace, and translates its addresses into those of the address map.

QEMU logs each block once, when it first translates it, so a trace is nearly free.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path

from kbisect.binary.address_map import MODULE_SPACE, AddressMap

MAX_TRACE_BYTES = 64 << 20

_BLOCK = re.compile(rb" pc:0x([0-9a-f]+)")


@dataclass
class Load:
    """One loading of a module, as the workload announced it on the console."""

    module: str
    mark: int  # a unique address that ran just before; it tells apart modules that load at the same place
    sections: dict[str, int] = field(default_factory=dict)  # known only once the module has started


Shifts = list[tuple[range, int]]  # each loaded section's addresses, and what to add to translate them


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


def translate_trace(
    blocks: Iterable[int], loads: Sequence[Load], addr_map: AddressMap, failed: bool
) -> Iterator[int]:
    """Translate a trace's module addresses, each according to the modules that were loaded when it ran."""
    markers = {load.mark: loads[: number + 1] for number, load in enumerate(loads)}
    shifts: Shifts = []
    image = addr_map.image
    for address in blocks:
        if address in image:
            yield address
        elif so_far := markers.pop(address, None):
            shifts, load = _shifts(so_far, addr_map), so_far[-1]
            if failed and load is loads[-1] and not load.sections and load.module in addr_map.modules:
                # The module's sections were never announced, so any of its functions may have run.
                yield from (function[0] for function in addr_map.module_code(load.module))
        else:
            yield _shifted(address, shifts)


def placed(addresses: Iterable[int], loads: Sequence[Load], addr_map: AddressMap) -> list[int]:
    """Translate addresses that were seen at the end of a boot."""
    shifts = _shifts(loads, addr_map)
    return [_shifted(address, shifts) for address in addresses]


def _shifts(loads: Sequence[Load], addr_map: AddressMap) -> Shifts:
    """Give the shifts for the last module loaded and the modules that it needs. The others are unloaded."""
    module = addr_map.modules.get(loads[-1].module) if loads else None
    if not module:
        return []
    latest = {load.module: load for load in loads}
    return [
        (range(start, start + len(mapped)), mapped.start - start)
        for name in (module.name, *filter(latest.__contains__, module.needs))
        for section, start in latest[name].sections.items()
        if (mapped := addr_map.module_sections.get((name, section)))
        and (name == module.name or not section.startswith(".init"))
    ]


def _shifted(address: int, shifts: Shifts) -> int:
    for span, shift in shifts:
        if address in span:
            return address + shift
    return address
