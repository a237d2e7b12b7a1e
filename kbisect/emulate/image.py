"""Links each build of a unit for the emulator, so that the same name means the same thing in all of them.

`ld` applies the relocations. A symbol that the unit does not define gets one address by its name. The
references define their variables weakly, and so can take over the addresses of the candidate's.
"""

import re
import shutil
import struct
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kbisect.binary.objfile import ALLOC, FUNC, LOCAL, OBJECT, WRITE, Object, Section, Symbol, Unreadable
from kbisect.emulate import layout
from kbisect.emulate.errors import CannotCompare
from kbisect.emulate.runtime import Runtime

_SCRIPT = """
SECTIONS {{
  /DISCARD/ : {{ *(.eh_frame* .ARM.exidx* .ARM.extab* .note.GNU-stack .note.gnu.*) }}
  .library {code:#x} : {{ */library.o(.text*) */routines.o(.text*) *.a:*(.text*) }}
  .code ALIGN(64) : {{ INPUT_SECTION_FLAGS(SHF_EXECINSTR) *(*) }}
  .keys ALIGN(64) : {{ *(__jump_table) }}
  .constants ALIGN(64) : {{
    *(.data.rel.ro .data.rel.ro.* .got .got.plt) INPUT_SECTION_FLAGS(SHF_ALLOC & !SHF_WRITE) *(*) BYTE(0)
  }}
  .tdata : {{ *(.tdata*) }}
  .tbss : {{ *(.tbss*) }}
  .zeroed {variables:#x} (NOLOAD) : {{ *(.bss .bss.* .sbss .sbss.* COMMON) . += 64; }}
  .variables : {{ INPUT_SECTION_FLAGS(SHF_ALLOC) *(*) BYTE(0) }}
}}
"""
_SKEW = 0x1040  # between the slots, so that what depends on an address differs between the references too
_LINKER_SYMBOLS = ("_GLOBAL_OFFSET_TABLE_",)


def read_object(path: Path) -> Object:
    try:
        return Object.read(path, with_relocations=False)
    except Unreadable as error:
        raise CannotCompare(f"its object cannot be read: {error}") from None


def source_name(symbol: str) -> str:
    """Give a variable's name as in the source. For a function's static, compilers write `x.0` or `f.x`."""
    return re.sub(r"\.\d+$", "", symbol).rpartition(".")[2]


def _variables(symbols: list[Symbol]) -> dict[str, Symbol]:
    """Give the writable variables by their names in the source, less any whose name is not unique."""
    found = [
        symbol
        for symbol in symbols
        if symbol.kind == OBJECT and symbol.size and not symbol.name.startswith(".")
        if not symbol.section or _is_writable(symbol.section)
    ]
    uses = Counter(source_name(symbol.name) for symbol in found)
    return {source_name(one.name): one for one in found if uses[source_name(one.name)] == 1}


def _is_writable(section: Section) -> bool:
    is_relocated_constant = section.name.startswith(".data.rel.ro") or section.name == ".constants"
    return section.flags & (ALLOC | WRITE) == ALLOC | WRITE and not is_relocated_constant


@dataclass(frozen=True)
class Image:
    """One linked build of a unit."""

    slot: int
    path: Path
    sections: Mapping[str, Section]
    symbols: list[Symbol]  # of the unit's own functions and variables
    undefined: list[str]

    @cached_property
    def functions(self) -> dict[str, Symbol]:
        return {symbol.name: symbol for symbol in self.symbols if symbol.kind == FUNC}

    def static_keys(self, word: int, is_relative: bool) -> Iterator[tuple[int, int, int]]:
        """Yield the site, the target and the key of each entry in the kernel's jump table."""
        if not (table := self.sections.get(".keys")):
            return
        entry = struct.Struct("<iiq" if word == 8 else "<iii")
        for start in range(0, len(table.data) - entry.size + 1, entry.size):
            bases = [(table.address + start + offset) * is_relative for offset in (0, 4, 8)]
            site, target, key = map(sum, zip(bases, entry.unpack_from(table.data, start), strict=True))
            yield site, target, key & ~3


class Linker:
    """Links the builds of one unit. The candidate's must come first, and the oracle's second."""

    def __init__(self, runtime: Runtime, folder: Path) -> None:
        self._runtime, self._folder = runtime, folder
        self.images: list[Image] = []
        self.numbers: dict[str, int] = {}  # of the symbols that some build does not define, from 1
        self.shared: dict[str, Symbol] = {}  # the candidate's variables that the references have too

    def address_of(self, undefined: str) -> int:
        return layout.CODE - self.numbers[undefined] * layout.SYMBOL_SPACING

    @property
    def static_variables(self) -> list[range]:
        shared = self.shared.values()
        return [range(one.value, one.value + one.size) for one in shared if one.bind == LOCAL]

    def link(self, path: Path) -> Image:
        slot, source = len(self.images), read_object(path)
        undefined = [
            one.name for one in source.symbols if one.is_undefined and one.name not in _LINKER_SYMBOLS
        ]
        for name in sorted(undefined):
            self.numbers.setdefault(name, len(self.numbers) + 1)
        if len(self.numbers) >= layout.MOST_SYMBOLS or any('"' in one.name for one in source.symbols):
            raise CannotCompare("it has too many symbols, or one with a quote in its name")
        lines = [f'PROVIDE("{name}" = {self.address_of(name):#x});' for name in undefined if name]
        lines += [f'"{name}" = {address:#x};' for name, address in self._adopted(source)]
        code, variables = (
            layout.CODE + slot * layout.CODE_SLOT,
            layout.VARIABLES + slot * layout.VARIABLES_SLOT,
        )
        lines.append(_SCRIPT.format(code=code + slot * _SKEW, variables=variables + slot * _SKEW))
        copy = Path(shutil.copyfile(path, self._folder / f"build{slot}.o"))
        linked_path = self._runtime.link(copy, "\n".join(lines))
        linked = read_object(linked_path)
        sections = {one.name: one for one in linked.sections if one.flags & ALLOC}
        for name, end in (
            (".constants", code + layout.CODE_SLOT),
            (".variables", variables + layout.VARIABLES_SLOT),
        ):
            if sections[name].address + sections[name].size > end:
                raise CannotCompare("its code or its variables are too large for the emulator")
        # The sizes are the object's: where the compiler gave none, they can be worked out only there.
        sizes = {one.name: one.size for one in source.symbols if one.kind in (FUNC, OBJECT) and one.size}
        symbols = [
            replace(one, size=one.size or sizes[one.name])
            for one in linked.symbols
            if one.name in sizes and one.section and one.section is not sections[".library"]
        ]
        self.images.append(Image(slot, linked_path, sections, symbols, undefined))
        return self.images[-1]

    def _adopted(self, source: Object) -> Iterator[tuple[str, int]]:
        """Yield each variable of a reference that is to be the candidate's, with its address."""
        if not self.images:
            return
        offered = _variables(self.images[0].symbols) if len(self.images) == 1 else self.shared
        for name, symbol in _variables(source.symbols).items():
            if name in offered and offered[name].size == symbol.size and symbol.bind != LOCAL:
                self.shared[name] = offered[name]
                yield symbol.name, offered[name].value
