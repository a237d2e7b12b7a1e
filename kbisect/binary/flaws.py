"""Checks an object for flaws: differences from the oracle's object that no sound compiler makes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from math import gcd
from pathlib import Path

import msgspec

from kbisect.base.text import some
from kbisect.binary import objfile
from kbisect.binary.disassembly import FunctionCode, functions_in
from kbisect.binary.objfile import ALLOC, FUNC, LOCAL, OBJECT, WEAK, Object, Section, Symbol, Unreadable
from kbisect.binary.splice import unrelocated_calls
from kbisect.model.arch import Architecture
from kbisect.model.finding import FLAW, WRONG_SIZE, Evidence
from kbisect.model.unit import Diagnostic

# Each compiler is free to choose which of these sections it uses.
ORDINARY_SECTIONS = r"\.(text|s?data|s?rodata|s?bss|eh_frame|note\.gnu|ARM\.ex\w+)\b(?!\.\.)[\w.]*"
WEAK_CALLS = f"{FLAW}a call to a weak function has no relocation"
UNREADABLE = f"{FLAW}its symbols or relocations are malformed"  # it hides any other flaw


class Table(msgspec.Struct, frozen=True):
    """The format of a section that inline assembly fills with entries that are all alike."""

    entry_size: int
    relocated: list[int]  # offsets in an entry

    def fits(self, size: int, relocated: Iterable[int]) -> bool:
        """Say whether a section of this size, relocated at these offsets, consists of whole entries."""
        wanted = {start + at for start in range(0, size, self.entry_size) for at in self.relocated}
        return not size % self.entry_size and set(relocated) == wanted


def learn_tables(objects: Iterable[Path]) -> dict[str, Table]:
    """Work out from the oracle's objects which special sections are tables, and the format of each.

    A section that holds a variable in any of them is left out, since a compiler may lay it out as it likes.
    """
    seen: dict[str, list[tuple[int, set[int]]]] = {}
    with_variables = set()
    for source in filter(None, (_read(path, lambda section: not section.is_code) for path in objects)):
        with_variables |= {one.section.name for one in source.symbols if one.kind == OBJECT and one.section}
        for name, section in _special_sections(source).items():
            if not section.is_code:
                seen.setdefault(name, []).append((section.size, _relocated_offsets(section)))
    tables = {}
    for name in sorted(seen.keys() - with_variables):
        common, (_, first) = gcd(*(size for size, _ in seen[name])), seen[name][0]
        # The smallest that fits: the sizes of a few objects can share a factor by chance.
        sizes = (size for size in range(1, common + 1) if not common % size)
        for table in (Table(size, sorted(at for at in first if at < size)) for size in sizes):
            if table.relocated and all(table.fits(*one) for one in seen[name]):
                tables[name] = table
                break
    return tables


def flaws(arch: Architecture, path: Path, oracle: Path, tables: Mapping[str, Table]) -> list[Diagnostic]:
    """Give the flaws of the candidate's object at `path`, one for each message.

    A message names no unit and no symbol, so that one bug gives one message.
    """
    expected, candidate = _read(oracle), _read(path)
    if not expected:  # as in a big-endian kernel
        return []
    if not candidate:
        return [Diagnostic(UNREADABLE, UNREADABLE)]
    found = [*_section_flaws(candidate, expected, tables), *_variable_flaws(candidate, expected)]
    if callees := sorted({callee.name for _, _, callee in unrelocated_weak_calls(arch, candidate, path)}):
        found.append(Diagnostic(WEAK_CALLS, f"{WEAK_CALLS}: {some(callees, 3)}"))
    return list({flaw.message: flaw for flaw in reversed(found)}.values())[::-1]


def evidence_for_flaw(message: str, arch: str) -> Evidence:
    """Give the evidence that joins a flaw to what its bug does in another section, arch or boot."""
    if message == WEAK_CALLS:
        return Evidence(f"weak calls {arch}", message.removeprefix(FLAW))
    anywhere = re.sub(r"section \S+ is", "a special section is", message.removeprefix(FLAW))
    return Evidence(f"flaw {anywhere}", anywhere)


def unrelocated_weak_calls(
    arch: Architecture, source: Object, path: Path
) -> Iterator[tuple[FunctionCode, int, Symbol]]:
    """Yield the caller, the call's end and the callee of each call to a weak function with no relocation.

    Such a call reaches the weak default, even if another unit overrides it.
    """
    weak = {one.name: one for one in source.symbols if one.bind == WEAK and one.kind == FUNC and one.section}
    for caller, end, callee in unrelocated_calls(arch, functions_in(arch, path)) if weak else ():
        if all(name in weak for name in callee.names):
            yield caller, end, weak[callee.names[0]]


def _read(path: Path, with_relocations: bool | Callable[[Section], bool] = True) -> Object | None:
    try:
        return Object.read(path, with_relocations=with_relocations)
    except Unreadable:
        return None


def _flaw(what: str, detail: str) -> Diagnostic:
    return Diagnostic(f"{FLAW}{what}", f"{FLAW}{what}: {detail}")


def _special_sections(source: Object) -> dict[str, Section]:
    """Give the loaded, non-empty sections that are not ordinary ones such as .text and .data, by name."""
    return {
        section.name: section
        for section in source.sections
        if section.size and section.flags & ALLOC and not re.fullmatch(ORDINARY_SECTIONS, section.name)
    }


def _relocated_offsets(section: Section) -> set[int]:
    """Give the section's relocated offsets, except where a pair encodes a distance within one section.

    On riscv GNU as leaves those distances to the linker, and LLVM may not.
    """
    ends: defaultdict[int, list[Section | None]] = defaultdict(list)
    for entry in section.relocations:
        ends[entry.offset].append(entry.symbol.section)
    return {offset for offset, (one, *other) in ends.items() if not (one and other == [one])}


def _section_flaws(candidate: Object, oracle: Object, tables: Mapping[str, Table]) -> Iterator[Diagnostic]:
    wanted = _special_sections(oracle)
    for section in candidate.sections:
        if section.size and (expected := wanted.get(name := section.name)):
            if _kind(section) != _kind(expected):
                yield _flaw(f"section {name} is {_kind(section)}", f"the oracle's is {_kind(expected)}")
            table = tables.get(name)
            if table and not table.fits(section.size, relocated := _relocated_offsets(section)):
                yield _flaw(
                    f"the entries of {name} are out of shape",
                    f"it has {section.size} bytes, relocated at {_listed(relocated)}; "
                    f"each entry should have {table.entry_size}, relocated at {_listed(table.relocated)}",
                )


def _listed(offsets: Iterable[int]) -> str:
    return some([*map(str, sorted(offsets))], 6) or "none"


def _kind(section: Section) -> str:
    """Say whether a section is code, data, zeros or not loaded.

    Whether it is writable is left out: for constants, sound compilers and assemblers differ on that.
    """
    if not section.flags & ALLOC:
        return "not loaded"
    if section.is_code:
        return "code"
    return "zeros (@nobits)" if section.kind == objfile.NOBITS else "data (@progbits)"


def _may_be_padding(candidate: Symbol, expected: Symbol) -> bool:
    """Say whether tail padding could explain the difference between two sizes of one variable.

    GCC puts a flexible array's elements after the struct's tail padding, and Clang puts them in it.
    """
    align = gcd(expected.value, expected.section.align if expected.section else 1)
    return abs(candidate.size - expected.size) < min(align, candidate.size, expected.size)


def _variable_flaws(candidate: Object, oracle: Object) -> Iterator[Diagnostic]:
    wanted = {
        one.name: one for one in oracle.symbols if one.kind == OBJECT and one.section and one.bind != LOCAL
    }
    for symbol in sorted(candidate.symbols, key=lambda one: one.name):
        if not symbol.is_undefined and (expected := wanted.get(symbol.name)):
            if symbol.bind != expected.bind:
                yield _flaw(f"a {_binding(expected)} variable is {_binding(symbol)}", symbol.name)
            if symbol.size != expected.size and not _may_be_padding(symbol, expected):
                detail = f"{symbol.name} has {symbol.size} bytes, not {expected.size}"
                yield Diagnostic(WRONG_SIZE, f"{WRONG_SIZE}: {detail}")


def _binding(symbol: Symbol) -> str:
    words = {LOCAL: "local", objfile.GLOBAL: "global", WEAK: "weak"}
    return words.get(symbol.bind, f"of binding {symbol.bind}")
