"""From where a boot had its modules to where the layout has them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from kbisect.binary.address_map import AddressMap


@dataclass
class Load:
    """As the workload announced it."""

    module: str
    mark: int  # an address that it ran just before, and only then: modules reuse each other's
    sections: dict[str, int] = field(default_factory=dict)  # known only once the module has started


Shifts = list[tuple[range, int]]


def placed_trace(
    blocks: Iterable[int], loads: Sequence[Load], layout: AddressMap, failed: bool
) -> Iterator[int]:
    marks = {load.mark: loads[: number + 1] for number, load in enumerate(loads)}
    shifts: Shifts = []
    image = layout.image
    for address in blocks:
        if address in image:
            yield address
        elif so_far := marks.pop(address, None):
            shifts, load = _shifts(so_far, layout), so_far[-1]
            if failed and load is loads[-1] and not load.sections and load.module in layout.modules:
                # It never said where it was, so any of its functions may have run.
                yield from (function[0] for function in layout.module_code(load.module))
        else:
            yield _shifted(address, shifts)


def placed(addresses: Iterable[int], loads: Sequence[Load], layout: AddressMap) -> list[int]:
    """Those from the end of a boot."""
    shifts = _shifts(loads, layout)
    return [_shifted(address, shifts) for address in addresses]


def _shifts(loads: Sequence[Load], layout: AddressMap) -> Shifts:
    """For the last to be loaded, and for what that needs. The others are gone."""
    module = layout.modules.get(loads[-1].module) if loads else None
    if not module:
        return []
    latest = {load.module: load for load in loads}
    return [
        (range(start, start + len(home)), home.start - start)
        for name in (module.name, *filter(latest.__contains__, module.needs))
        for section, start in latest[name].sections.items()
        if (home := layout.module_sections.get((name, section)))
        and (name == module.name or not section.startswith(".init"))
    ]


def _shifted(address: int, shifts: Shifts) -> int:
    for span, shift in shifts:
        if address in span:
            return address + shift
    return address
