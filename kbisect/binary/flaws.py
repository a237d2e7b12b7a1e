"""Object checks: where an object differs from the oracle's as no sound compiler's does."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from math import gcd
from pathlib import Path

import msgspec

from kbisect.base.text import some
from kbisect.binary.disassembly import Routine, routines
from kbisect.binary.objfile import (
    ALLOC,
    FUNC,
    GLOBAL,
    LOCAL,
    NOBITS,
    OBJECT,
    WEAK,
    Object,
    Section,
    Symbol,
    Unreadable,
)
from kbisect.binary.splice import settled_calls
from kbisect.model.arch import Architecture
from kbisect.model.finding import FLAW, WRONG_SIZE, Evidence
from kbisect.model.unit import Diagnostic

# Each compiler chooses among these as it likes.
ORDINARY_SECTIONS = r"\.(text|s?data|s?rodata|s?bss|eh_frame|note\.gnu|ARM\.ex\w+)\b(?!\.\.)[\w.]*"
WEAK_CALLS = f"{FLAW}a call to a weak function has no relocation"
UNREADABLE = f"{FLAW}its symbols or relocations are malformed"  # it hides any other


class Table(msgspec.Struct, frozen=True):
    """A section that inline assembly fills with entries of one form."""

    entry_size: int
    relocated: list[int]  # offsets in an entry

    def fits(self, size: int, relocated: Iterable[int]) -> bool:
        wanted = {start + at for start in range(0, size, self.entry_size) for at in self.relocated}
        return not size % self.entry_size and set(relocated) == wanted


def learn_tables(objects: Iterable[Path]) -> dict[str, Table]:
    """From the oracle's. A section that holds a variable in any of them is laid out as a compiler likes."""
    seen: dict[str, list[tuple[int, set[int]]]] = {}
    with_variables = set()
    for source in filter(None, map(_read, objects)):
        with_variables |= {one.section.name for one in source.symbols if one.kind == OBJECT and one.section}
        for name, section in _special(source).items():
            if not section.is_code:
                seen.setdefault(name, []).append((section.size, _relocated(section)))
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
    """One for each message. A message names no unit and no symbol, so that one bug has one."""
    theirs, ours = _read(oracle), _read(path)
    if not theirs:  # as in a big-endian kernel
        return []
    if not ours:
        return [Diagnostic(UNREADABLE, UNREADABLE)]
    found = [*_in_sections(ours, theirs, tables), *_in_variables(ours, theirs)]
    if callees := sorted({callee.name for _, _, callee in unrelocated_weak_calls(arch, ours, path)}):
        found.append(Diagnostic(WEAK_CALLS, f"{WEAK_CALLS}: {some(callees, 3)}"))
    return list({flaw.message: flaw for flaw in reversed(found)}.values())[::-1]


def evidence_for_flaw(message: str, arch: str) -> Evidence:
    """It joins what the same bug gives in another section, on another arch or in a boot."""
    if message == WEAK_CALLS:
        return Evidence(f"weak calls {arch}", message.removeprefix(FLAW))
    anywhere = re.sub(r"section \S+ is", "a special section is", message.removeprefix(FLAW))
    return Evidence(f"flaw {anywhere}", anywhere)


def unrelocated_weak_calls(
    arch: Architecture, ours: Object, path: Path
) -> Iterator[tuple[Routine, int, Symbol]]:
    """Each keeps the weak default, whatever overrides it. Gives the caller, the call's end and the callee."""
    weak = {one.name: one for one in ours.symbols if one.bind == WEAK and one.kind == FUNC and one.section}
    for caller, end, callee in settled_calls(arch, routines(arch, path)) if weak else ():
        if all(name in weak for name in callee.names):
            yield caller, end, weak[callee.names[0]]


def _read(path: Path) -> Object | None:
    try:
        return Object.read(path)
    except Unreadable:
        return None


def _flaw(what: str, detail: str) -> Diagnostic:
    return Diagnostic(f"{FLAW}{what}", f"{FLAW}{what}: {detail}")


def _special(source: Object) -> dict[str, Section]:
    return {
        section.name: section
        for section in source.sections
        if section.size and section.flags & ALLOC and not re.fullmatch(ORDINARY_SECTIONS, section.name)
    }


def _relocated(section: Section) -> set[int]:
    """But for distances within one section: on riscv GNU as leaves those to the linker, and LLVM may not."""
    ends: defaultdict[int, list[Section | None]] = defaultdict(list)
    for entry in section.relocations:
        ends[entry.offset].append(entry.symbol.section)
    return {offset for offset, (one, *other) in ends.items() if not (one and other == [one])}


def _in_sections(ours: Object, theirs: Object, tables: Mapping[str, Table]) -> Iterator[Diagnostic]:
    wanted = _special(theirs)
    for section in ours.sections:
        if section.size and (model := wanted.get(name := section.name)):
            if _form(section) != _form(model):
                yield _flaw(f"section {name} is {_form(section)}", f"the oracle's is {_form(model)}")
            table = tables.get(name)
            if table and not table.fits(section.size, relocated := _relocated(section)):
                yield _flaw(
                    f"the entries of {name} are out of shape",
                    f"it has {section.size} bytes, relocated at {_list(relocated)}; "
                    f"each entry should have {table.entry_size}, relocated at {_list(table.relocated)}",
                )


def _list(offsets: Iterable[int]) -> str:
    return some([*map(str, sorted(offsets))], 6) or "none"


def _form(section: Section) -> str:
    """Not whether it is writable: for constants, sound compilers and assemblers differ on that."""
    if not section.flags & ALLOC:
        return "not loaded"
    return "code" if section.is_code else "zeros (@nobits)" if section.kind == NOBITS else "data (@progbits)"


def _may_be_padding(ours: Symbol, model: Symbol) -> bool:
    """GCC puts a flexible array's elements after the struct's tail padding, and Clang in it."""
    align = gcd(model.value, model.section.align if model.section else 1)
    return abs(ours.size - model.size) < min(align, ours.size, model.size)


def _in_variables(ours: Object, theirs: Object) -> Iterator[Diagnostic]:
    wanted = {
        one.name: one for one in theirs.symbols if one.kind == OBJECT and one.section and one.bind != LOCAL
    }
    for symbol in sorted(ours.symbols, key=lambda one: one.name):
        if not symbol.is_undefined and (model := wanted.get(symbol.name)):
            if symbol.bind != model.bind:
                yield _flaw(f"a {_binding(model)} variable is {_binding(symbol)}", symbol.name)
            if symbol.size != model.size and not _may_be_padding(symbol, model):
                detail = f"{symbol.name} has {symbol.size} bytes, not {model.size}"
                yield Diagnostic(WRONG_SIZE, f"{WRONG_SIZE}: {detail}")


def _binding(symbol: Symbol) -> str:
    return {LOCAL: "local", GLOBAL: "global", WEAK: "weak"}.get(symbol.bind, f"of binding {symbol.bind}")
