"""Computes a digest of an object that covers only what a linker takes from it.

Some compilers write their symbols in another order each time. Only that order, and where things lie in the
file, are left out: a bug in any other field must change the digest, and so must its fix.
"""

import hashlib
import struct
from collections.abc import Iterator
from pathlib import Path

from kbisect.base.files import file_digest
from kbisect.binary.objfile import FORMATS, GROUP, NOBITS, REL, RELA, SYMTAB, RecordFormats, headers


def canonical_digest(path: Path) -> str:
    """Give a digest of the object that ignores the order of its symbols and the file offsets of its parts."""
    data, hasher = path.read_bytes(), hashlib.sha256()
    try:
        for part in _parts(data, FORMATS[data[:6]]):
            hasher.update(repr(part).encode())
    except (struct.error, LookupError, ValueError):  # unreadable, so digest its plain bytes
        return file_digest(path)
    return hasher.hexdigest()


def _parts(data: bytes, forms: RecordFormats) -> Iterator[object]:
    """Yield all that the digest covers, with each symbol's number replaced by its place in sorted order."""
    header, rows = headers(data)
    table, section_names = header[6], header[13]
    contents = [b"" if row[1] == NOBITS else data[row[4] : row[4] + row[5]] for row in rows]
    [symtab] = (index for index, row in enumerate(rows) if row[1] == SYMTAB)
    symbol_names, first_global = rows[symtab][6:8]

    def text(strings: int, start: int) -> bytes:
        return contents[strings][start : contents[strings].index(0, start)]

    symbols = [
        (min(number, 1), number >= first_global, text(symbol_names, name), *fields)
        for number, (name, *fields) in enumerate(struct.iter_unpack(forms.symbol, contents[symtab]))
    ]
    ordered = sorted(symbols)
    place = {symbol: index for index, symbol in enumerate(ordered)}
    places = [place[symbol] for symbol in symbols]
    yield header[:6], header[7:], table % 8, ordered
    for index, (name, kind, flags, address, offset, size, link, info, align, entry_size) in enumerate(rows):
        is_whole = kind == NOBITS or offset + size <= len(data)
        misalignment = offset % max(min(align, 8), 1)
        yield text(section_names, name), kind, flags, address, link, align, entry_size, is_whole, misalignment
        yield places[info] if kind == GROUP else info
        content = contents[index]
        if index in (symbol_names, section_names):
            yield content[:1], content[-1:]
        elif kind in (REL, RELA):
            entries = struct.iter_unpack(forms.rel if kind == REL else forms.rela, content)
            bits = forms.kind_bits
            yield [(at, places[how >> bits], how % (1 << bits), addend) for at, how, *addend in entries]
        elif index != symtab:
            yield size, hashlib.sha256(content).digest()
            if link == symtab and kind != GROUP:  # it refers to symbols by number, in an unknown format
                yield places
