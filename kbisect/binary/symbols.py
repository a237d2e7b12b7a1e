"""Lists the symbols of a linked file or an archive with `nm`, which is far quicker there than Python."""

import re
from pathlib import Path
from typing import NamedTuple

from kbisect.base import process
from kbisect.model.arch import Architecture

_ROW = re.compile(r"^([0-9a-f]+) (?:([0-9a-f]+) )?(\w) ([^$.\n].*)$", re.M)


class ListedSymbol(NamedTuple):
    """One defined symbol."""

    address: int
    size: int  # 0 for a label
    name: str


def list_symbols(arch: Architecture, path: Path | str) -> process.Result:
    """Run `nm` on a file, giving output that `parse_symbols` reads."""
    return process.run([arch.tool("nm"), "-S", "--no-sort", path], timeout=900, limit=256 << 20)


def parse_symbols(listing: str, kinds: str = "tTW") -> list[ListedSymbol]:
    """Give the symbols that have one of these letters of nm's: by default, those of code."""
    return [
        ListedSymbol(int(address, 16), int(size or "0", 16), name)
        for address, size, kind, name in _ROW.findall(listing)
        if kind in kinds
    ]
