"""Looking inside objects."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from kbisect.base import process
from kbisect.base.text import one_line

MAX_OBJECT_BYTES = 256 << 20
_ALLOC = 2


def object_problem(path: Path, oracle_object: Path) -> str | None:
    """The oracle's object says which machine is right: x86-64 kernels hold some i386 units."""
    if not path.is_file() or path.is_symlink():
        return "it wrote no file"
    size = path.stat().st_size
    if size > MAX_OBJECT_BYTES:
        return f"it is over {MAX_OBJECT_BYTES >> 20} MiB"
    with path.open("rb") as file, oracle_object.open("rb") as oracle_file:
        wanted = _target(ELFFile(oracle_file))
        try:
            elf = ELFFile(file)
            if _target(elf) != wanted:
                return f"it is {_target(elf)}, not {wanted}"
            if not 0 < elf["e_shoff"] <= size - elf.num_sections() * elf["e_shentsize"]:
                return "it is cut short"
        except Exception as error:  # on garbage, pyelftools raises far more than its own ELFError
            return f"it is not ELF ({one_line(str(error), 60)})"
    return None


def _target(elf: ELFFile) -> str:
    order = "little" if elf.little_endian else "big"
    return f"{elf.elfclass}-bit {order}-endian {elf['e_machine']} {elf['e_type']}"


@dataclass(frozen=True)
class Outline:
    """What two compilers should agree on, each as name -> description."""

    sections: dict[str, str]
    symbols: dict[str, str]
    relocations: dict[str, str]


def outline(path: Path) -> Outline:
    sections, symbols = {}, {}
    with path.open("rb") as file:
        elf = ELFFile(file)
        everything = list(elf.iter_sections())
        tables = [
            (everything[section["sh_info"]].name, list(section.iter_relocations()))
            for section in everything
            if isinstance(section, RelocationSection) and everything[section["sh_info"]]["sh_flags"] & _ALLOC
        ]
        # Unwind and patch tables name every function, whether it is called or not.
        called = {entry["r_info_sym"] for name, entries in tables if "text" in name for entry in entries}
        for section in everything:
            if section["sh_flags"] & _ALLOC:
                flags = "".join(letter for bit, letter in enumerate("WAX") if section["sh_flags"] >> bit & 1)
                size = "" if "X" in flags else f", {section['sh_size']} bytes"
                sections[section.name] = (
                    f"{section['sh_type']} {flags}, align {section['sh_addralign']}{size}"
                )
            elif isinstance(section, SymbolTableSection):
                for number, symbol in enumerate(section.iter_symbols()):
                    kind, index = symbol["st_info"]["type"], symbol["st_shndx"]
                    if symbol.name and symbol.name[0] not in ".$" and kind not in ("STT_FILE", "STT_SECTION"):
                        home = everything[index].name if isinstance(index, int) else index
                        size = f", {symbol['st_size']} bytes" if kind == "STT_OBJECT" else ""
                        bind = symbol["st_info"]["bind"]
                        # A call that has no relocation keeps the weak default, whatever overrides it.
                        use = ", called by relocation" if bind == "STB_WEAK" and number in called else ""
                        symbols[symbol.name] = f"{bind} in {home}{size}{use}"
    return Outline(
        sections, symbols, {name: kinds for name, kinds in _relocations(path).items() if name in sections}
    )


def _readelf(option: str, path: Path) -> str:
    return process.run(["readelf", "-W", option, path], limit=64 << 20).output


def _relocations(path: Path) -> dict[str, str]:
    """The kinds in each section. pyelftools has no names for riscv's, and any readelf has every arch's."""
    listing = _readelf("-r", path)
    _, *parts = re.split(r"^Relocation section '\.rela?(.*?)' at .*", listing, flags=re.M)
    kinds = (sorted(set(re.findall(r"^\w+ +\w+ (\w+)", table, re.M))) for table in parts[1::2])
    return dict(zip(parts[::2], map(" ".join, kinds), strict=True))


def functions_of_labels(path: Path) -> dict[str, str]:
    """For each local label, the function that it lies in. Nothing, if the object is too malformed to say."""
    listing = _readelf("-s", path)
    rows = re.findall(r"^ *\d+: (\w+) +\w+ (\w+) +\w+ +\w+ +(\d+) (.+)$", listing, re.M)
    found, inside = {}, ("", "")
    for _, kind, section, name in sorted(rows, key=lambda row: (row[2], row[0], row[1] != "FUNC")):
        if kind == "FUNC":
            inside = (section, name)
        elif name.startswith(".L") and section == inside[0]:
            found[name] = inside[1]
    return found


def overwrite(path: Path, pieces: Mapping[int, bytes]) -> None:
    """Puts these bytes at these addresses of a linked file."""
    with path.open("r+b") as file:
        elf = ELFFile(file)
        for address, content in pieces.items():
            for offset in list(elf.address_offsets(address, len(content))):
                file.seek(offset)
                file.write(content)
