"""Makes one object with some functions from the candidate, and the others from the oracle's twin.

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
from kbisect.binary.disassembly import FunctionCode, functions_in, stem
from kbisect.binary.objfile import FUNC, LOCAL, Object, Relocation, Section, Symbol
from kbisect.model.arch import Architecture

CANDIDATE_SUFFIX = ".candidate"  # ends the name of the candidate's code for a function that was switched
_DATA = (objfile.OBJECT, objfile.COMMON, objfile.TLS)


class CannotSplit(Exception):
    """Says why a unit's functions cannot be switched one by one."""


@dataclass(frozen=True)
class Twin:
    """The oracle's object for a unit, built so that each function can stand in for the candidate's."""

    path: Path  # every function and variable is weak in it, so that each use of one has a relocation
    aliases: frozenset[str]
    added_later: frozenset[str]  # the sections that the build's own tool put in
    has_the_same_clones: bool = False  # otherwise an f.constprop.0 in both may take other arguments


class Splice:
    """Writes copies of the candidate's object in which chosen functions are switched to the twin's.

    Without `statics_too`, a static function that is called directly is switched only with its callers.
    """

    def __init__(self, arch: Architecture, candidate: Path, twin: Twin, *, statics_too: bool = True) -> None:
        self._arch, self._path, self._twin = arch, candidate, twin
        self._routines = functions_in(arch, candidate)
        candidate_elf, twin_elf = Object.read(candidate), Object.read(twin.path)
        self._pairs = _paired_data(candidate_elf, twin_elf)
        offered = {symbol.name for symbol in twin_elf.symbols if symbol.kind == FUNC and symbol.section}
        # The function of each symbol. A .cold part belongs to its main function, and an alias to its target.
        self.function_of: dict[str, str] = {}
        for name, routine in sorted(self._routines.items()):
            whole = self._routines.get(name.partition(".cold")[0], routine)
            self.function_of[name] = min(whole.names, key=lambda one: (one in twin.aliases, one))
        self.calls = self._calls(candidate_elf)
        called = set().union(*self.calls.values())
        for user, owner in self._sharing_a_label(candidate_elf):
            self.calls[user].add(owner)
            self.calls[owner].add(user)
        for name, routine in self._routines.items():
            # GCC calls a public function through a local alias where it may treat it as a static one.
            names = [one for one in routine.names if not one.endswith(".localalias")]
            is_static = routine.is_static or len(names) < len(routine.names)
            is_plain = statics_too or not is_static or self.function_of[name] not in called
            is_the_same = name in names and (twin.has_the_same_clones or name == stem(name))
            if is_plain and is_the_same and ".cold" not in name and offered.issuperset(names):
                self._pairs[name] = name
        self.without_twin = frozenset(self.function_of.values()).difference(self._pairs.values())
        # The symbols whose code is the oracle's once every function is switched.
        self.from_twin = _code_names(twin_elf) - {
            name for name in _code_names(candidate_elf) if self.function_of.get(name) not in self._pairs
        }

    def _calls(self, candidate: Object) -> dict[str, set[str]]:
        """Give the functions that each function calls directly.

        A caller may rely on how the candidate compiled those.
        """
        starts = {(one.section, one.start): self.function_of[name] for name, one in self._routines.items()}
        relocated: dict[str, dict[int, Relocation]] = {}
        for section in filter(lambda section: section.is_code, candidate.sections):
            for entry in section.relocations:
                if entry.kind in self._arch.call.relocations:
                    relocated.setdefault(section.name, {})[entry.offset] = entry
        sections = {section.name: section for section in candidate.sections}
        calls: dict[str, set[str]] = {function: set() for function in self.function_of.values()}
        for name, routine in self._routines.items():
            branches = (
                one for one in routine.instructions if not re.match(self._arch.call.address, one.text)
            )
            places = [(routine.section, one.target) for one in branches]
            for offset, entry in relocated.get(routine.section, {}).items():
                if 0 <= offset - routine.start < routine.size and entry.symbol.section:
                    places.append((entry.symbol.section.name, self._offset(sections[routine.section], entry)))
            function = self.function_of[name]
            calls[function] |= {
                starts.get((section, -1 if at is None else at), function) for section, at in places
            }
            calls[function].discard(function)
        return calls

    def _sharing_a_label(self, candidate: Object) -> Iterator[tuple[str, str]]:
        """Yield each function that uses a label inside another, with that other function.

        Inline assembly can do this. The candidate's copy and the twin's each have their own label.
        """

        def function_at(section: Section, offset: int) -> str:
            holders = (
                name
                for name, one in self._routines.items()
                if one.section == section.name and 0 < offset - one.start < one.size
            )
            return self.function_of.get(next(holders, ""), "")

        labels = {
            (symbol.section, symbol.value)
            for symbol in candidate.symbols
            if symbol.kind == objfile.NOTYPE and symbol.name.isidentifier() and symbol.section
        }
        for section, entry in candidate.relocations():
            home = entry.symbol.section
            if section.is_code and home and (home, target := self._offset(section, entry)) in labels:
                user, owner = function_at(section, entry.offset), function_at(home, target)
                if user and owner and user != owner:
                    yield user, owner

    def _offset(self, section: Section, entry: Relocation) -> int:
        """Give the offset that a relocation points at, within its symbol's section."""
        if entry.symbol.kind == FUNC and section.is_code:
            return entry.symbol.value & ~self._arch.mode_bits
        is_call = section.is_code and entry.kind in self._arch.call.relocations
        offset = entry.symbol.value + _addend(section, entry) - (self._arch.call.addend if is_call else 0)
        return offset & ~self._arch.mode_bits

    def over(self, other: Path) -> "Splice":
        """Give a splice of the same twin into another object."""
        return Splice(self._arch, other, self._twin)

    def write(self, kept: Collection[str], path: Path) -> None:
        """Write an object in which each function that has a twin is switched, except the `kept` ones."""
        candidate, twin = Object.read(self._path), Object.read(self._twin.path)
        by_name = {symbol.name: symbol for symbol in candidate.symbols if not symbol.is_undefined}
        copies = {symbol.name: symbol for symbol in twin.symbols if symbol.name in self._pairs}
        switched = {
            by_name[name]: copies[name]
            for name, function in self.function_of.items()
            if name in self._pairs and function not in kept
        }
        self._point_by_symbol(candidate, twin, switched)
        self._redirect_calls(candidate, kept, {symbol.name: copy for symbol, copy in switched.items()})
        self._copy_twin(candidate, twin, {copies[name]: by_name[own] for name, own in self._pairs.items()})
        for symbol, copy in switched.items():
            symbol.section, symbol.value, symbol.size = copy.section, copy.value, copy.size
            copy.kind, copy.size = objfile.NOTYPE, 0  # the moved symbol names this code instead
        candidate.write(path)

    def _point_by_symbol(self, candidate: Object, twin: Object, switched: Collection[Symbol]) -> None:
        """Make each pointer to a switched function refer to its symbol, so that it moves to the twin's copy.

        Entries that describe the function's code, as in unwind and patch tables, stay with the candidate's.
        """
        mode = ~self._arch.mode_bits
        starts = {(symbol.section, symbol.value & mode): symbol for symbol in switched}
        left = {
            symbol: replace(symbol, name=symbol.name + CANDIDATE_SUFFIX, bind=LOCAL, other=0)
            for symbol in switched
        }
        candidate.symbols += left.values()
        with_pointers = {section.name for section, entry in twin.relocations() if entry.symbol.kind == FUNC}
        code_tables = {".eh_frame", *(section.name for section in _code_tables(twin))} - with_pointers
        for section in candidate.sections:
            variables = [
                range(symbol.value, symbol.value + symbol.size)
                for symbol in candidate.symbols
                if symbol.section is section and symbol.kind in _DATA
            ]
            is_loaded = section.flags & objfile.ALLOC
            has_pointers = section.name in with_pointers or (is_loaded and section.name not in code_tables)
            for entry in section.relocations:
                if entry.symbol.kind not in (FUNC, objfile.SECTION):
                    continue
                symbol = starts.get((entry.symbol.section, self._offset(section, entry)))
                is_pointer = symbol and (
                    section.is_code or has_pointers or any(entry.offset in span for span in variables)
                )
                if not is_pointer:
                    entry.symbol = left.get(entry.symbol, entry.symbol)
                elif symbol and entry.symbol.kind == objfile.SECTION:
                    _set_addend(section, entry, _addend(section, entry) - symbol.value)
                    entry.symbol = symbol

    def _redirect_calls(self, candidate: Object, kept: Collection[str], copies: dict[str, Symbol]) -> None:
        """Redirect the calls from kept functions to switched ones that the assembler resolved itself.

        Such a call has no relocation, so it would not follow the symbol. Nor would an address taken that way.
        """
        has_addends = candidate.has_addends
        sections = {section.name: section for section in candidate.sections}
        for routine, end, callee in unrelocated_calls(self._arch, self._routines, with_addresses=True):
            copy = next((copies[name] for name in callee.names if name in copies), None)
            if copy and self.function_of[routine.names[0]] in kept:
                # Use a new local symbol, so that a call to a weak function still reaches the default.
                target = replace(copy, name=f".L{copy.name}", bind=LOCAL, other=0, size=0)
                candidate.symbols.append(target)
                relocate_call(self._arch, sections[routine.section], routine, end, target, has_addends)

    def _copy_twin(self, candidate: Object, twin: Object, bound: dict[Symbol, Symbol]) -> None:
        """Copy the twin's code, and the sections that it needs, into the candidate's object.

        `bound` gives the candidate's symbol for each of the twin's. The twin's initcalls, exports and the
        like are left out, because they would take effect twice.
        """
        public = {symbol.name: symbol for symbol in candidate.symbols if symbol.bind != LOCAL}
        for symbol in twin.symbols:
            if symbol.is_undefined and symbol.name not in public:
                symbol.bind = objfile.WEAK  # dead code may name a symbol that nothing defines
                candidate.symbols.append(public.setdefault(symbol.name, symbol))
            if symbol.is_undefined:
                bound[symbol] = public[symbol.name]
        pending = [one for one in twin.sections if one.is_code or one.name in self._twin.added_later]
        pending += [table for table in _code_tables(twin) if not table.name.startswith(".debug")]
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
        candidate.sections += filter(taken.__contains__, twin.sections)
        for symbol in twin.symbols:
            is_absolute = symbol.index and symbol.kind != objfile.FILE
            if (symbol.section in taken or is_absolute) and (symbol not in bound or symbol.kind == FUNC):
                symbol.name = f".L{symbol.name}" if symbol in bound else symbol.name
                symbol.bind, symbol.other = LOCAL, 0
                candidate.symbols.append(symbol)


def unrelocated_calls(
    arch: Architecture, functions: dict[str, FunctionCode], *, with_addresses: bool = False
) -> Iterator[tuple[FunctionCode, int, FunctionCode]]:
    """Yield the caller, the call's end and the callee of each call with no relocation that could take one."""
    usual = [arch.call.pattern, *[arch.call.address] * with_addresses]
    starts = {(one.section, one.start): one for one in functions.values()}
    for routine in starts.values():
        ends = [one.address for one in routine.instructions[1:]] + [routine.start + routine.size]
        for one, end in zip(routine.instructions, ends, strict=False):
            callee = starts.get((routine.section, -1 if one.target is None else one.target), routine)
            patterns = [form[0] for form in arch.call.other_mode] if routine.is_other_mode else usual
            if callee is not routine and end - one.address >= 4 and re.match("|".join(patterns), one.text):
                yield routine, end, callee


def relocate_call(
    arch: Architecture, section: Section, caller: FunctionCode, end: int, target: Symbol, has_addends: bool
) -> None:
    """Add a relocation that sends the call which ends at offset `end` to `target`."""
    call, offset = arch.call, end - 4
    kind, (word,) = call.relocations[0], struct.unpack_from("<I", section.data, offset)
    if caller.is_other_mode:
        text = next(one.text for one in caller.instructions if one.address == offset)
        kind, word = next(form[1:] for form in call.other_mode if re.match(form[0], text))
    elif not has_addends:
        word = word & ~call.field | call.in_place & call.field
    struct.pack_into("<I", section.data, offset, word)
    entry = Relocation(offset, kind, target, call.addend if has_addends else None)
    later = (index for index, other in enumerate(section.relocations) if other.offset > offset)
    section.relocations.insert(next(later, len(section.relocations)), entry)


def _code_names(source: Object) -> set[str]:
    return {symbol.name for symbol in source.symbols if symbol.is_in_code}


def _code_tables(twin: Object) -> list[Section]:
    """Give the twin's tables of places in the code, such as unwind and patch tables.

    Every function of a twin is weak, so only these tables point at local symbols in code.
    """
    return [
        section
        for section in twin.sections
        if any(entry.symbol.bind == LOCAL and entry.symbol.is_in_code for entry in section.relocations)
    ]


def _paired_data(candidate: Object, twin: Object) -> dict[str, str]:
    """Give the candidate's name for each of the twin's variables.

    Raise CannotSplit if the candidate has a writable one in a form that the twin's code cannot use.
    """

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

    candidate_variables, pairs = variables(candidate), {}
    for key, copy in variables(twin).items():
        own = candidate_variables.get(key)
        if own and own.size >= copy.size and _is_writable(own) >= _is_writable(copy):
            pairs[copy.name] = own.name
        elif "." not in key and _is_writable(copy) and (own or f".{key}" in candidate_variables):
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
