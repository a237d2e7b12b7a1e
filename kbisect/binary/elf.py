"""Answers small questions about ELF files: whether one is an object at all, and what it holds in outline."""

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kbisect.base import process
from kbisect.binary import objfile
from kbisect.binary.objfile import ALLOC, FORMATS, FUNC, NOBITS, Object, Unreadable, headers

MAX_OBJECT_BYTES = 256 << 20
_MACHINES = {3: "EM_386", 40: "EM_ARM", 62: "EM_X86_64", 183: "EM_AARCH64", 243: "EM_RISCV"}
_FILE_TYPES = {1: "ET_REL", 2: "ET_EXEC", 3: "ET_DYN"}
_SECTION_TYPES = {1: "SHT_PROGBITS", 7: "SHT_NOTE", NOBITS: "SHT_NOBITS"}
_BINDINGS = {objfile.LOCAL: "STB_LOCAL", objfile.GLOBAL: "STB_GLOBAL", objfile.WEAK: "STB_WEAK"}
_NO_SECTION = {0: "SHN_UNDEF", 0xFFF1: "SHN_ABS", 0xFFF2: "SHN_COMMON"}


def object_problem(path: Path, oracle_object: Path) -> str | None:
    """Say why a compiler's output is no object for this unit; None if it is one.

    The oracle's object says which machine is right, because x86-64 kernels hold some i386 units.
    """
    if not path.is_file() or path.is_symlink():
        return "it wrote no file"
    if path.stat().st_size > MAX_OBJECT_BYTES:
        return f"it is over {MAX_OBJECT_BYTES >> 20} MiB"
    data = path.read_bytes()
    if not data.startswith(b"\x7fELF") or len(data) < 20:
        return "it is not ELF"
    with oracle_object.open("rb") as file:
        if (found := _describe_header(data)) != (wanted := _describe_header(file.read(20))):
            return f"it is {found}, not {wanted}"
    try:
        return None if data[:6] not in FORMATS or headers(data)[0][6] else "it is cut short"
    except struct.error:
        return "it is cut short"


def _describe_header(header: bytes) -> str:
    """Describe the word size, byte order, machine and file type that an ELF header gives."""
    order = "little" if header[5] == 1 else "big"
    kind, machine = struct.unpack_from("<HH" if order == "little" else ">HH", header, 16)
    return (
        f"{32 * header[4]}-bit {order}-endian {_MACHINES.get(machine, machine)} {_FILE_TYPES.get(kind, kind)}"
    )


@dataclass(frozen=True)
class Outline:
    """What two compilers' objects should agree on. Each field maps a name to a description."""

    sections: dict[str, str]
    symbols: dict[str, str]
    relocations: dict[str, str]


def outline(path: Path) -> Outline:
    """Describe an object's loaded sections, its symbols, and the kinds of relocation in each section."""
    source, sections, symbols = Object.read(path), {}, {}
    for section in (section for section in source.sections if section.flags & ALLOC):
        flags = "".join(letter for bit, letter in enumerate("WAX") if section.flags >> bit & 1)
        size = "" if section.is_code else f", {section.size} bytes"
        kind = _SECTION_TYPES.get(section.kind, hex(section.kind))
        sections[section.name] = f"{kind} {flags}, align {section.align}{size}"
    # Unwind and patch tables name every function, whether it is called or not.
    called = {entry.symbol for section, entry in source.relocations() if "text" in section.name}
    for symbol in source.symbols:
        if symbol.name[:1] not in ".$" and symbol.kind not in (objfile.FILE, objfile.SECTION):
            home = symbol.section.name if symbol.section else _NO_SECTION.get(symbol.index, symbol.index)
            size = f", {symbol.size} bytes" if symbol.kind == objfile.OBJECT else ""
            # A call that has no relocation keeps the weak default, whatever overrides it.
            use = ", called by relocation" if symbol.bind == objfile.WEAK and symbol in called else ""
            symbols[symbol.name] = f"{_BINDINGS.get(symbol.bind, symbol.bind)} in {home}{size}{use}"
    kinds = _relocation_names(path)
    return Outline(sections, symbols, {name: kinds[name] for name in sections if name in kinds})


def _relocation_names(path: Path) -> dict[str, str]:
    """Name the kinds of relocation in each section. Any readelf knows the names for every arch."""
    listing = process.run(["readelf", "-Wr", path], limit=64 << 20).output
    _, *parts = re.split(r"^Relocation section '\.rela?(.*?)' at .*", listing, flags=re.M)
    kinds = (sorted(set(re.findall(r"^\w+ +\w+ (\w+)", table, re.M))) for table in parts[1::2])
    return dict(zip(parts[::2], map(" ".join, kinds), strict=True))


def functions_of_labels(path: Path) -> dict[str, str]:
    """Give the function that each local label lies in; nothing if the object is too malformed to say."""
    try:
        symbols = Object.read(path, with_relocations=False).symbols
    except Unreadable:
        return {}
    found, inside = {}, {}
    for symbol in sorted(symbols, key=lambda one: (one.value, one.kind != FUNC)):
        if symbol.kind == FUNC:
            inside[symbol.section] = symbol.name
        elif symbol.name.startswith(".L") and symbol.section in inside:
            found[symbol.name] = inside[symbol.section]
    return found


def overwrite(path: Path, pieces: Mapping[int, bytes]) -> None:
    """Put these bytes at these addresses of a linked file."""
    data = bytearray(path.read_bytes())
    for _, kind, flags, start, offset, size, *_ in headers(bytes(data))[1] if pieces else ():
        for address, content in pieces.items():
            if flags & ALLOC and kind != NOBITS and start <= address <= start + size - len(content):
                data[offset + address - start : offset + address - start + len(content)] = content
    path.write_bytes(data)
