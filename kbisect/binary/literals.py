"""Finds the data that a function's code points at: its strings, constants, tables and variables."""

from collections.abc import Iterator, Sequence

from kbisect.binary.objfile import FUNC, NOBITS, OBJECT, SECTION, Object, Relocation, Section

_MERGE, _STRINGS = 0x10, 0x20
_X86_64, _PC32 = 62, 2

Span = tuple[Section, int, int]  # with the offsets of its start and its end


def data_used(source: Object, section_name: str, boundaries: Sequence[int]) -> list[str]:
    """Describe the data that some code uses, in words that do not depend on where it lies.

    `boundaries` are the offsets of the code's instructions, and then of its end. Where the object does not
    say how far an item reaches, its whole section counts: equal descriptions must mean equal data.
    """
    code = next(section for section in source.sections if section.name == section_name)
    is_x86_64 = source.header[18] == _X86_64
    pending: list[Span] = []
    for entry in _within(code, boundaries[0], boundaries[-1]):
        # A PC32 relocation is relative to the end of its instruction.
        is_relative = is_x86_64 and entry.kind == _PC32
        bias = next(end for end in boundaries if end > entry.offset) - entry.offset if is_relative else 0
        pending += _pointed_at(source, entry, bias, has_anchors=not is_x86_64)
    described: dict[Span, str] = {}
    while pending:
        if (span := pending.pop(0)) not in described:
            section, start, end = span
            words = [section.data[start:end].hex()]
            for entry in _within(section, start, end):
                pending += _pointed_at(source, entry, 0, has_anchors=not is_x86_64)
                place = entry.symbol.value + (entry.addend or 0) - boundaries[0]
                is_label = entry.symbol.section is code and entry.symbol.kind != FUNC
                words.append(str(place) if is_label else entry.symbol.name.partition(".")[0])
            described[span] = " ".join(words)
    return list(described.values())


def _within(section: Section, start: int, end: int) -> Iterator[Relocation]:
    return (entry for entry in section.relocations if start <= entry.offset < end)


def _pointed_at(source: Object, entry: Relocation, bias: int, *, has_anchors: bool) -> list[Span]:
    """Give the item that a relocation points at, if it is data that this object holds.

    With `has_anchors`, code may reach several variables from the address of one.
    """
    symbol, home = entry.symbol, entry.symbol.section
    if not home or home.is_code or home.kind == NOBITS:
        return []
    if symbol.kind == OBJECT and symbol.size:
        return [(home, symbol.value, symbol.value + symbol.size)]
    if symbol.kind == SECTION and entry.addend is None:
        return [(home, 0, home.size)]
    start = (entry.addend or 0) + bias if symbol.kind == SECTION else symbol.value
    if home.flags & _MERGE and (width := home.entry_size):
        ends = (at for at in range(start, home.size, width) if not any(home.data[at : at + width]))
        return [(home, start, next(ends, home.size) if home.flags & _STRINGS else start + width)]
    for other in () if has_anchors else source.symbols:
        if other.section is home and other.value <= start < other.value + other.size:
            return [(home, other.value, other.value + other.size)]
    return [(home, 0, home.size)]
