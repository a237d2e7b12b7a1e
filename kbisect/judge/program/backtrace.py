"""Turns a crash's addresses into the project's functions, using the programs that this probe built."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kbisect.binary.disassembly import stem
from kbisect.binary.symbols import list_symbols, parse_symbols
from kbisect.model.arch import Architecture


@dataclass(frozen=True)
class Frame:
    """One frame of a backtrace. `module` is the path of its program or library in the build tree."""

    function: str
    offset: int
    module: str


def symbolized(addresses: Sequence[tuple[Path, int]], tree: Path, arch: Architecture) -> list[Frame]:
    """Give a frame for each address that lies in a function of a file in `tree`, and skip the others."""
    tables: dict[Path, list[tuple[int, int, str]]] = {}
    frames = []
    for given, address in addresses:
        if (path := (tree / given).resolve()).is_relative_to(tree):
            if path not in tables:
                rows = parse_symbols(list_symbols(arch, path).output)
                tables[path] = sorted(
                    (at & ~arch.mode_bits, size, stem(name)) for at, size, name in rows if size
                )
            index = bisect_right(tables[path], (address + 1,)) - 1
            start, size, name = tables[path][index] if index >= 0 else (0, 0, "")
            if address < start + size:
                frames.append(Frame(name, address - start, str(path.relative_to(tree))))
    return frames
