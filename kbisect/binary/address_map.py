"""Finds the function and the unit at an address of one linked kernel."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property

from kbisect.binary.symbols import parse_symbols
from kbisect.model.artifact import Module

# GNU ld puts a long section name on a line of its own; lld has one line, with the object first.
_GNU_SECTION = re.compile(r"^ \.\S*text\S*\s+0x(\w+) +0x([1-9a-f]\w*) (?:\./)?(\S+\.o)$", re.M)
_LLD_SECTION = re.compile(r"^ *(\w+) +\w+ +([1-9a-f]\w*) +\d+ +(?:\S*\(|\./)?(\S+\.o)\)?:\(\S*text", re.M)
# A module's real address changes with each load, so each of its sections gets a fixed, made-up address.
# These start here, where no real code can lie.
MODULE_SPACE = 1 << 62
_SECTION_SPACING = 1 << 32
_MODULE_ALIASES = ("init_module", "cleanup_module")


class AddressMap:
    """The addresses of the code in a kernel and its modules, from nm's listing and the link map.

    Each part is parsed when first needed, because most probes need few of them.
    """

    def __init__(self, symbols: str, link_map: str, modules: Sequence[Module] = ()) -> None:
        self._symbols, self._link_map = symbols, link_map
        self.modules = {module.name: module for module in modules}

    @cached_property
    def module_sections(self) -> dict[tuple[str, str], range]:
        """The addresses given to each code section of a module, by the module's name and the section's."""
        ends = {
            (name, function.section): function.offset + function.size
            for name, module in self.modules.items()
            for function in sorted(module.functions)
        }
        starts = range(MODULE_SPACE, 2 * MODULE_SPACE, _SECTION_SPACING)
        return {
            key: range(start, start + end) for start, (key, end) in zip(starts, ends.items(), strict=False)
        }

    def module_code(self, module: str) -> list[tuple[int, int, str, str]]:
        """Give the address, size, name and unit of each function in a module."""
        return [
            (self.module_sections[module, section].start + offset, size, name, unit)
            for section, offset, size, name, unit in self.modules[module].functions
        ]

    def holds(self, address: int) -> bool:
        """Say whether an address is in the kernel's image or among those set aside for modules."""
        return address in self.image or MODULE_SPACE <= address < 2 * MODULE_SPACE

    def symbol(self, name: str) -> tuple[int, int] | None:
        """Give the address and size of a symbol of the kernel's image; None if it has no such symbol."""
        listing = self._symbols
        end = listing.find(f" {name}\n")
        if end < 0:
            return None
        fields = listing[listing.rfind("\n", 0, end) + 1 : end].split()
        return int(fields[0], 16), int(fields[1], 16) if len(fields) == 3 else 0

    @cached_property
    def image(self) -> range:
        """The addresses of the kernel's image, from the byte that lies at the load address.

        `_start` is preferred because on riscv `_text` comes later.
        """
        start, end = self.symbol("_start") or self.symbol("_text") or (0, 0), self.symbol("_end") or (0, 0)
        return range(start[0], end[0])

    @cached_property
    def code(self) -> list[tuple[int, int, str]]:
        """The address, size and name of each code symbol, in order of address.

        A label has size 0. Of the symbols at one address, only the one that sorts last is kept.
        """
        in_modules = [one[:3] for one in self._module_functions if one[2] not in _MODULE_ALIASES]
        symbols = [*parse_symbols(self._symbols), *in_modules]
        return list({symbol[0]: symbol for symbol in sorted(symbols)}.values())

    @cached_property
    def _module_functions(self) -> list[tuple[int, int, str, str]]:
        return [function for module in self.modules for function in self.module_code(module)]

    @cached_property
    def sections(self) -> list[tuple[int, int, str]]:
        """The address, size and unit of each piece of code, in order; empty without a link map."""
        found = _GNU_SECTION.findall(self._link_map) or _LLD_SECTION.findall(self._link_map)
        pieces = ((int(address, 16), int(size, 16), unit) for address, size, unit in found)
        loadable = {(address, size, unit) for address, size, _, unit in self._module_functions if found}
        return sorted([*(piece for piece in pieces if piece[0] in self.image), *loadable])

    def function_at(self, address: int) -> tuple[str, int] | None:
        """Give the name of the function at an address, and the offset into it."""
        index = bisect_right(self.code, (address + 1,)) - 1
        if index < 0 or not self.holds(address):
            return None
        return self.code[index][2], address - self.code[index][0]

    def unit_at(self, address: int) -> str | None:
        index = bisect_right(self.sections, (address + 1,)) - 1
        if index < 0:
            return None
        start, size, unit = self.sections[index]
        return unit if address < start + size else None
