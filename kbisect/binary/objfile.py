"""Reads an ELF object into parts that can be changed, and writes it again."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

SYMTAB, STRTAB, RELA, NOBITS, REL, GROUP = 2, 3, 4, 8, 9, 17
WRITE, ALLOC, EXECUTE, INFO_LINK, IN_GROUP = 0x1, 0x2, 0x4, 0x40, 0x200
LOCAL, GLOBAL, WEAK = range(3)
NOTYPE, OBJECT, FUNC, SECTION, FILE, COMMON, TLS = range(7)
_RESERVED_INDEX = 0xFF00


class Unreadable(Exception):
    """The object is malformed, or of a form that is not handled here."""


@dataclass(eq=False)
class Section:
    """One section of an object, with its content and the relocations that apply to it."""

    name: str
    kind: int
    flags: int
    data: bytearray
    size: int
    align: int = 1
    entry_size: int = 0
    link: "Section | None" = None
    relocations: list["Relocation"] = field(default_factory=list)
    address: int = 0  # in a linked file

    @property
    def is_code(self) -> bool:
        return bool(self.flags & EXECUTE)


@dataclass(eq=False)
class Symbol:
    """One entry of an object's symbol table."""

    name: str
    value: int
    size: int
    bind: int
    kind: int
    other: int = 0
    section: Section | None = None
    index: int = 0  # where it has no section: undefined, absolute or common

    @property
    def is_undefined(self) -> bool:
        return not self.section and not self.index

    @property
    def is_in_code(self) -> bool:
        return bool(self.section and self.section.is_code)


@dataclass(eq=False)
class Relocation:
    """A place in a section that the linker fills in from a symbol's address."""

    offset: int
    kind: int
    symbol: Symbol
    addend: int | None  # None where the section's own bytes hold it


@dataclass(eq=False)
class Group:
    """A section group (COMDAT): sections that the linker keeps or drops together."""

    flags: int
    signature: Symbol
    members: list[Section]


@dataclass(frozen=True)
class RecordFormats:
    """The `struct` formats of ELF's records, for one word size."""

    header: str
    section: str
    symbol: str
    rel: str
    rela: str
    kind_bits: int  # how many low bits of a relocation's info field hold its kind


FORMATS = {
    b"\x7fELF\1\1": RecordFormats("<16sHHIIIIIHHHHHH", "<10I", "<IIIBBH", "<II", "<IIi", 8),
    b"\x7fELF\2\1": RecordFormats("<16sHHIQQQIHHHHHH", "<IIQQQQIIQQ", "<IBBHQQ", "<QQ", "<QQq", 32),
}


@dataclass(eq=False)
class Object:
    """A little-endian ELF object, held as parts that can be changed."""

    header: bytes
    sections: list[Section]  # without the tables of symbols, names, relocations and groups
    symbols: list[Symbol]
    groups: list[Group]

    @property
    def has_addends(self) -> bool:
        """Whether addends are held in the relocations, and not in the bytes that those apply to."""
        is_wide = FORMATS[self.header[:6]].kind_bits == 32
        return is_wide or any(entry.addend is not None for _, entry in self.relocations())

    def relocations(self) -> Iterator[tuple[Section, Relocation]]:
        return ((section, entry) for section in self.sections for entry in section.relocations)

    def defined(self, *kinds: int) -> set[str]:
        """Give the names of the symbols of these kinds that the object defines."""
        return {symbol.name for symbol in self.symbols if symbol.kind in kinds and not symbol.is_undefined}

    @staticmethod
    def read(path: Path, *, with_relocations: bool | Callable[[Section], bool] = True) -> "Object":
        """Read an object. Relocations take most of the time, so a function may choose whose are read."""
        data = path.read_bytes()
        if data[:6] not in FORMATS:
            raise Unreadable("it is not little-endian ELF")
        try:
            is_wanted = with_relocations if callable(with_relocations) else lambda _: with_relocations
            return _parse(data, FORMATS[data[:6]], is_wanted)
        except (struct.error, LookupError, ValueError) as error:
            raise Unreadable(f"its tables are malformed ({error!r})") from None

    def write(self, path: Path) -> None:
        path.write_bytes(_Writer(self).finish())


def headers(data: bytes) -> tuple[tuple[Any, ...], list[tuple[int, ...]]]:
    """Give the fields of the file's header, and those of each section's, as the ELF standard orders them."""
    forms = FORMATS[data[:6]]
    header = struct.unpack_from(forms.header, data)
    table, entry_size, count = header[6], *header[11:13]
    return header, [struct.unpack_from(forms.section, data, table + i * entry_size) for i in range(count)]


def _parse(data: bytes, forms: RecordFormats, wants_relocations: Callable[[Section], bool]) -> Object:
    header, rows = headers(data)
    header_size, names = header[8], header[13]

    def content(index: int) -> bytes:
        _, kind, _, _, offset, size, *_ = rows[index]
        return b"" if kind == NOBITS else data[offset : offset + size]

    def text(strings: int, offset: int) -> str:
        start = rows[strings][4] + offset
        return data[start : data.index(0, start)].decode(errors="surrogateescape")

    symtab = next((index for index, row in enumerate(rows) if row[1] == SYMTAB), None)
    # Any other section that refers to symbols by number is a hint for the linker. It is dropped, because
    # writing the object renumbers the symbols.
    sections = {
        index: Section(
            text(names, name), kind, flags, bytearray(content(index)), size, align, each, address=at
        )
        for index, (name, kind, flags, at, _, size, link, _, align, each) in enumerate(rows)
        if index and kind not in (SYMTAB, STRTAB, RELA, REL, GROUP) and link != symtab
    }
    for index, section in sections.items():
        section.link = sections.get(rows[index][6])
    symbols = []
    for fields in struct.iter_unpack(forms.symbol, content(symtab) if symtab else b""):
        name, value, size, info, other, home = fields if forms.kind_bits == 8 else _from_wide(fields)
        symbol = Symbol(text(rows[symtab or 0][6], name), value, size, info >> 4, info & 15, other)
        symbol.section, symbol.index = sections.get(home), home if home >= _RESERVED_INDEX else 0
        symbols.append(symbol)
    _infer_sizes(symbols)
    groups = []
    for index, (_, kind, *_, target, _, _) in enumerate(rows):
        if kind in (REL, RELA) and target in sections and wants_relocations(sections[target]):
            for offset, info, *addend in struct.iter_unpack(
                forms.rel if kind == REL else forms.rela, content(index)
            ):
                number, entry_kind = divmod(info, 1 << forms.kind_bits)
                sections[target].relocations.append(
                    Relocation(offset, entry_kind, symbols[number], addend[0] if addend else None)
                )
        elif kind == GROUP:
            flags, *members = (word for (word,) in struct.iter_unpack("<I", content(index)))
            groups.append(Group(flags, symbols[target], [sections[n] for n in members if n in sections]))
    return Object(data[:header_size], list(sections.values()), symbols[1:], groups)


def _infer_sizes(symbols: list[Symbol]) -> None:
    """Let each function reach to the next one, if the compiler has given none a size.

    Where others have a size, one without is a compiler's own routine, such as a thunk for the PC.
    """
    if any(symbol.kind == FUNC and symbol.size for symbol in symbols):
        return
    by_section: dict[Section, list[Symbol]] = {}
    for symbol in symbols:
        if symbol.kind == FUNC and symbol.section:
            by_section.setdefault(symbol.section, []).append(symbol)
    for section, functions in by_section.items():
        ends = dict(pairwise([*sorted({one.value for one in functions}), section.address + section.size]))
        for one in functions:
            one.size = max(ends[one.value] - one.value, 0)


def _from_wide(fields: tuple[int, ...]) -> tuple[int, ...]:
    """Put the fields of a 64-bit symbol in the order of a 32-bit one."""
    name, info, other, home, value, size = fields
    return name, value, size, info, other, home


class _Writer:
    """Turns an `Object` into the bytes of a file, with new tables of symbols, names and relocations."""

    def __init__(self, source: Object) -> None:
        self._source, self._forms = source, FORMATS[source.header[:6]]
        self._body, self._strings = bytearray(source.header), bytearray(1)
        self._rows = [bytes(struct.calcsize(self._forms.section))]
        self._symbols = sorted(source.symbols, key=lambda symbol: symbol.bind != LOCAL)
        self._numbers = {symbol: number for number, symbol in enumerate(self._symbols, 1)}
        relocated = [section for section in source.sections if section.relocations]
        first = 1 + len(source.groups)  # a group must come before its members
        self._places = {section: index for index, section in enumerate(source.sections, first)}
        self._tables = {section: index for index, section in enumerate(relocated, first + len(self._places))}
        self._symtab = first + len(self._places) + len(relocated)

    def finish(self) -> bytes:
        if self._symtab + 2 >= _RESERVED_INDEX:
            raise Unreadable("it has too many sections")
        for group in self._source.groups:
            members = [
                where[one] for one in group.members for where in (self._places, self._tables) if one in where
            ]
            data = struct.pack(f"<{len(members) + 1}I", group.flags, *members)
            self._add_table(".group", GROUP, 0, data, 4, self._symtab, self._numbers[group.signature])
        for section in self._places:
            self._add(section, self._places[section.link] if section.link else 0, 0)
        for section in self._tables:
            self._add_relocations(section)
        self._add_symbols()
        self._strings += b".strtab\0"
        self._add_table(".strtab", STRTAB, 0, self._strings, 0, 0, 0)
        self._body += bytes(-len(self._body) % 8)
        header = list(struct.unpack_from(self._forms.header, self._body))
        header[6], header[12], header[13] = len(self._body), len(self._rows), self._symtab + 1
        struct.pack_into(self._forms.header, self._body, 0, *header)
        return b"".join([self._body, *self._rows])

    def _add_name(self, name: str) -> int:
        """Add a name to the string table, and give its offset there."""
        encoded = name.encode(errors="surrogateescape") + b"\0"
        if not self._strings.endswith(encoded):
            self._strings += encoded
        return len(self._strings) - len(encoded) if name else 0

    def _add(self, section: Section, link: int, info: int) -> None:
        self._body += bytes(-len(self._body) % 16)
        about = (self._add_name(section.name), section.kind, section.flags, 0, len(self._body), section.size)
        self._rows.append(
            struct.pack(self._forms.section, *about, link, info, section.align, section.entry_size)
        )
        self._body += section.data

    def _add_table(
        self, name: str, kind: int, flags: int, data: bytes | bytearray, each: int, link: int, info: int
    ) -> None:
        self._add(Section(name, kind, flags, bytearray(data), len(data), 4, each), link, info)

    def _add_relocations(self, section: Section) -> None:
        has_addends = section.relocations[0].addend is not None
        form, bits = (self._forms.rela if has_addends else self._forms.rel), self._forms.kind_bits
        data = b"".join(
            struct.pack(
                form,
                entry.offset,
                self._numbers.get(entry.symbol, 0) << bits | entry.kind,
                *([entry.addend] if has_addends else []),
            )
            for entry in section.relocations
        )
        prefix, kind = (".rela", RELA) if has_addends else (".rel", REL)
        flags, each = INFO_LINK | section.flags & IN_GROUP, struct.calcsize(form)
        self._add_table(prefix + section.name, kind, flags, data, each, self._symtab, self._places[section])

    def _add_symbols(self) -> None:
        form = self._forms.symbol
        data = bytearray(struct.calcsize(form))
        for symbol in self._symbols:
            place = (symbol.value, symbol.size)
            home = self._places[symbol.section] if symbol.section else symbol.index
            about = (symbol.bind << 4 | symbol.kind, symbol.other, home)
            fields = (*place, *about) if self._forms.kind_bits == 8 else (*about, *place)
            data += struct.pack(form, self._add_name(symbol.name), *fields)
        locals_ = 1 + sum(symbol.bind == LOCAL for symbol in self._symbols)
        self._add_table(".symtab", SYMTAB, 0, data, struct.calcsize(form), self._symtab + 1, locals_)
