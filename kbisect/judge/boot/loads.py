"""Translates the addresses at which a boot loaded its modules into those of the address map."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from kbisect.binary.address_map import AddressMap


@dataclass
class Load:
    """One loading of a module, as the workload announced it on the console."""

    module: str
    mark: int  # a unique address that ran just before; it tells apart modules that load at the same place
    sections: dict[str, int] = field(default_factory=dict)  # known only once the module has started


Shifts = list[tuple[range, int]]  # each loaded section's addresses, and what to add to translate them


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
