"""One object with some functions from the candidate, and the others from the oracle's twin.

The candidate's object stays whole, and owns all data. To switch a function, its symbol and every pointer to
it move to the twin's copy. No jump is written into code, so short functions and patch sites need no care.
"""

import re
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from kbisect.binary import objfile
from kbisect.binary.disassembly import Routine, routines, stem
from kbisect.binary.objfile import FUNC, LOCAL, Object, Relocation, Section, Symbol
from kbisect.model.arch import Architecture

LEFT_BEHIND = ".candidate"  # ends the name of the candidate's code for a function that was switched
_DATA = (objfile.OBJECT, objfile.COMMON, objfile.TLS)


class CannotSplit(Exception):
    """Says why a unit's functions cannot be switched one by one."""


@dataclass(frozen=True)
class Twin:
    path: Path  # every function and variable is weak in it, so that each use of one has a relocation
    aliases: frozenset[str]
    added_later: frozenset[str]  # the sections that the build's own tool put in
    has_the_same_clones: bool = False  # otherwise an f.constprop.0 in both may take other arguments


class Splice:
    def __init__(self, arch: Architecture, candidate: Path, twin: Twin, *, statics_too: bool = True) -> None:
        """Without `statics_too`, a static function that is called directly goes with its callers."""
        self._arch, self._path, self._twin = arch, candidate, twin
        self._routines = routines(arch, candidate)
        ours, theirs = Object.read(candidate), Object.read(twin.path)
        self._pairs = _paired_data(ours, theirs)
        offered = {symbol.name for symbol in theirs.symbols if symbol.kind == FUNC and symbol.section}
        # Each symbol's function. A cold part belongs to the hot one, and an alias to what it stands for.
        self.function_of: dict[str, str] = {}
        for name, routine in sorted(self._routines.items()):
            whole = self._routines.get(name.partition(".cold")[0], routine)
            self.function_of[name] = min(whole.names, key=lambda one: (one in twin.aliases, one))
        self.calls = self._calls(ours)
        called = set().union(*self.calls.values())
        for user, owner in self._sharing_a_label(ours):
            self.calls[user].add(owner)
            self.calls[owner].add(user)
        for name, routine in self._routines.items():
            is_plain = statics_too or not routine.is_static or self.function_of[name] not in called
            is_the_same = twin.has_the_same_clones or name == stem(name)
            if is_plain and is_the_same and ".cold" not in name and offered.issuperset(routine.names):
                self._pairs[name] = name
        self.without_twin = frozenset(self.function_of.values()).difference(self._pairs.values())
        # The names that code can run under, and be the oracle's, once every function is switched.
        self.from_twin = _code_names(theirs) - {
            name for name in _code_names(ours) if self.function_of.get(name) not in self._pairs
        }

    def _calls(self, ours: Object) -> dict[str, set[str]]:
        """What each function calls directly. It may count on how the candidate compiled those."""
        starts = {(one.section, one.start): self.function_of[name] for name, one in self._routines.items()}
        relocated: dict[str, dict[int, Relocation]] = {}
        for section in filter(lambda section: section.is_code, ours.sections):
            for entry in section.relocations:
                if entry.kind in self._arch.call.relocations:
                    relocated.setdefault(section.name, {})[entry.offset] = entry
        sections = {section.name: section for section in ours.sections}
        calls: dict[str, set[str]] = {function: set() for function in self.function_of.values()}
        for name, routine in self._routines.items():
            places = [(routine.section, one.target) for one in routine.instructions]
            for offset, entry in relocated.get(routine.section, {}).items():
                if 0 <= offset - routine.start < routine.size and entry.symbol.section:
                    places.append((entry.symbol.section.name, self._aim(sections[routine.section], entry)))
            function = self.function_of[name]
            calls[function] |= {
                starts.get((section, -1 if at is None else at), function) for section, at in places
            }
            calls[function].discard(function)
        return calls

    def _sharing_a_label(self, ours: Object) -> Iterator[tuple[str, str]]:
        """Inline assembly can name a place in one function for another. Each copy has its own."""

        def function_at(section: Section, offset: int) -> str:
            holders = (
                name
                for name, one in self._routines.items()
                if one.section == section.name and 0 < offset - one.start < one.size
            )
            return self.function_of.get(next(holders, ""), "")

        labels = {
            (symbol.section, symbol.value)
            for symbol in ours.symbols
            if symbol.kind == objfile.NOTYPE and symbol.name.isidentifier() and symbol.section
        }
        for section, entry in ours.relocations():
            home = entry.symbol.section
            if section.is_code and home and (home, aim := self._aim(section, entry)) in labels:
                user, owner = function_at(section, entry.offset), function_at(home, aim)
                if user and owner and user != owner:
                    yield user, owner

    def _aim(self, section: Section, entry: Relocation) -> int:
        """Where in its symbol's section it points."""
        if entry.symbol.kind == FUNC and section.is_code:
            return entry.symbol.value & ~self._arch.mode_bits
        is_call = section.is_code and entry.kind in self._arch.call.relocations
        aim = entry.symbol.value + _addend(section, entry) - (self._arch.call.addend if is_call else 0)
        return aim & ~self._arch.mode_bits

    def over(self, other: Path) -> "Splice":
        return Splice(self._arch, other, self._twin)

    def write(self, kept: Collection[str], path: Path) -> None:
        """`kept` functions stay the candidate's."""
        ours, theirs = Object.read(self._path), Object.read(self._twin.path)
        by_name = {symbol.name: symbol for symbol in ours.symbols if not symbol.is_undefined}
        copies = {symbol.name: symbol for symbol in theirs.symbols if symbol.name in self._pairs}
        switched = {
            by_name[name]: copies[name]
            for name, function in self.function_of.items()
            if name in self._pairs and function not in kept
        }
        self._point_by_symbol(ours, theirs, switched)
        self._loosen(ours, kept, {symbol.name: copy for symbol, copy in switched.items()})
        self._graft(ours, theirs, {copies[name]: by_name[own] for name, own in self._pairs.items()})
        for symbol, copy in switched.items():
            symbol.section, symbol.value, symbol.size = copy.section, copy.value, copy.size
            copy.kind, copy.size = objfile.NOTYPE, 0  # the symbol that has moved here names it
        ours.write(path)

    def _point_by_symbol(self, ours: Object, theirs: Object, switched: Collection[Symbol]) -> None:
        """A pointer to a function must follow its symbol. An entry about its first instruction must not."""
        mode = ~self._arch.mode_bits
        starts = {(symbol.section, symbol.value & mode): symbol for symbol in switched}
        left = {
            symbol: replace(symbol, name=symbol.name + LEFT_BEHIND, bind=LOCAL, other=0)
            for symbol in switched
        }
        ours.symbols += left.values()
        with_pointers = {section.name for section, entry in theirs.relocations() if entry.symbol.kind == FUNC}
        about_code = {".eh_frame", *(section.name for section in _about_code(theirs))} - with_pointers
        for section in ours.sections:
            variables = [
                range(symbol.value, symbol.value + symbol.size)
                for symbol in ours.symbols
                if symbol.section is section and symbol.kind in _DATA
            ]
            is_loaded = section.flags & objfile.ALLOC
            has_pointers = section.name in with_pointers or (is_loaded and section.name not in about_code)
            for entry in section.relocations:
                if entry.symbol.kind not in (FUNC, objfile.SECTION):
                    continue
                symbol = starts.get((entry.symbol.section, self._aim(section, entry)))
                is_pointer = symbol and (
                    section.is_code or has_pointers or any(entry.offset in span for span in variables)
                )
                if not is_pointer:
                    entry.symbol = left.get(entry.symbol, entry.symbol)
                elif symbol and entry.symbol.kind == objfile.SECTION:
                    _set_addend(section, entry, _addend(section, entry) - symbol.value)
                    entry.symbol = symbol

    def _loosen(self, ours: Object, kept: Collection[str], copies: dict[str, Symbol]) -> None:
        """The calls that the assembler settled do not follow a symbol."""
        has_addends = ours.has_addends
        sections = {section.name: section for section in ours.sections}
        for routine, end, callee in settled_calls(self._arch, self._routines):
            copy = next((copies[name] for name in callee.names if name in copies), None)
            if copy and self.function_of[routine.names[0]] in kept:
                # A symbol of its own, so that a weak function's default stays the one that is called.
                target = replace(copy, name=f".L{copy.name}", bind=LOCAL, other=0, size=0)
                ours.symbols.append(target)
                relocate_call(self._arch, sections[routine.section], end, target, has_addends)

    def _graft(self, ours: Object, theirs: Object, bound: dict[Symbol, Symbol]) -> None:
        """Takes the twin's code and what that needs. Its initcalls, exports and the like would run twice."""
        public = {symbol.name: symbol for symbol in ours.symbols if symbol.bind != LOCAL}
        for symbol in theirs.symbols:
            if symbol.is_undefined and symbol.name not in public:
                symbol.bind = objfile.WEAK  # code that is dead in every real build may name what none has
                ours.symbols.append(public.setdefault(symbol.name, symbol))
            if symbol.is_undefined:
                bound[symbol] = public[symbol.name]
        pending = [
            *(
                section
                for section in theirs.sections
                if section.is_code or section.name in self._twin.added_later
            ),
            *(section for section in _about_code(theirs) if not section.name.startswith(".debug")),
        ]
        taken = set()
        while pending:
            section = pending.pop()
            if section not in taken:
                taken.add(section)
                section.flags &= ~objfile.IN_GROUP
                for entry in section.relocations:
                    if entry.symbol not in bound and entry.symbol.section:
                        pending.append(entry.symbol.section)
                    entry.symbol = bound.get(entry.symbol, entry.symbol)
        ours.sections += filter(taken.__contains__, theirs.sections)
        for symbol in theirs.symbols:
            is_absolute = symbol.index and symbol.kind != objfile.FILE
            if (symbol.section in taken or is_absolute) and (symbol not in bound or symbol.kind == FUNC):
                symbol.name = f".L{symbol.name}" if symbol in bound else symbol.name
                symbol.bind, symbol.other = LOCAL, 0
                ours.symbols.append(symbol)


def settled_calls(
    arch: Architecture, functions: dict[str, Routine]
) -> Iterator[tuple[Routine, int, Routine]]:
    """Calls that have no relocation and could take one: the caller, where the call ends, and the callee."""
    starts = {(one.section, one.start): one for one in functions.values()}
    for routine in starts.values():
        ends = [one.address for one in routine.instructions[1:]] + [routine.start + routine.size]
        for one, end in zip(routine.instructions, ends, strict=False):
            callee = starts.get((routine.section, -1 if one.target is None else one.target), routine)
            if callee is not routine and end - one.address >= 4 and re.match(arch.call.pattern, one.text):
                yield routine, end, callee


def relocate_call(arch: Architecture, section: Section, end: int, target: Symbol, has_addends: bool) -> None:
    call, offset = arch.call, end - 4
    if not has_addends:
        (word,) = struct.unpack_from("<I", section.data, offset)
        struct.pack_into("<I", section.data, offset, word & ~call.field | call.in_place & call.field)
    entry = Relocation(offset, call.relocations[0], target, call.addend if has_addends else None)
    later = (index for index, other in enumerate(section.relocations) if other.offset > offset)
    section.relocations.insert(next(later, len(section.relocations)), entry)


def _code_names(source: Object) -> set[str]:
    return {symbol.name for symbol in source.symbols if symbol.section and symbol.section.is_code}


def _about_code(twin: Object) -> list[Section]:
    """Tables of places in the code. All that is named in a twin is weak, so only these point at labels."""
    return [
        section
        for section in twin.sections
        if any(
            entry.symbol.bind == LOCAL and entry.symbol.section and entry.symbol.section.is_code
            for entry in section.relocations
        )
    ]


def _paired_data(ours: Object, theirs: Object) -> dict[str, str]:
    """The candidate's name for each of the twin's variables."""

    def variables(source: Object) -> dict[str, Symbol]:
        found = [symbol for symbol in source.symbols if symbol.kind in _DATA and not symbol.is_undefined]
        # A constant with a dot may be a compiler's own table, such as CSWTCH.3, and each keeps those.
        found = [one for one in found if "." not in one.name or _is_writable(one)]
        # Inside a function, GCC calls one count.3, and others call it f.count or f.count.3.
        inner = {one: re.sub(r"^.*\.", ".", re.sub(r"\.\d+$", "", f".{one.name}")) for one in found}
        times = Counter(name for one, name in inner.items() if "." in one.name)
        return {
            name if "." in one.name else one.name: one
            for one, name in inner.items()
            if "." not in one.name or times[name] == 1
        }

    mine, pairs = variables(ours), {}
    for key, copy in variables(theirs).items():
        own = mine.get(key)
        if own and own.size >= copy.size and _is_writable(own) >= _is_writable(copy):
            pairs[copy.name] = own.name
        elif "." not in key and _is_writable(copy) and (own or f".{key}" in mine):
            raise CannotSplit(f"the candidate keeps the variable {stem(key)} in a form of its own")
    return pairs


def _is_writable(symbol: Symbol) -> bool:
    return not symbol.section or bool(symbol.section.flags & objfile.WRITE)


def _addend(section: Section, entry: Relocation) -> int:
    if entry.addend is not None:
        return entry.addend
    return int.from_bytes(section.data[entry.offset : entry.offset + 4], "little", signed=True)


def _set_addend(section: Section, entry: Relocation, addend: int) -> None:
    if entry.addend is None:
        struct.pack_into("<i", section.data, entry.offset, addend)
    else:
        entry.addend = addend
