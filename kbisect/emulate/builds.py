"""Holds the builds of one unit with their prototypes, and runs one function from any of them."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from kbisect.base.cache import Cache
from kbisect.binary.disassembly import Instruction, disassemble
from kbisect.binary.objfile import OBJECT
from kbisect.binary.splice import CannotSplit
from kbisect.emulate import layout
from kbisect.emulate.debug_info import CType, DebugInfo
from kbisect.emulate.errors import CannotCompare
from kbisect.emulate.glue import Prototype, prototype
from kbisect.emulate.image import Image, Linker
from kbisect.emulate.layout import Part, Scalar, Space
from kbisect.emulate.machine import (
    CANDIDATE,
    CAPTURED_SEED,
    LEADER,
    LEADER_BLOCKS,
    LEADER_EVENTS,
    Input,
    Machine,
    Trace,
)
from kbisect.emulate.names import Callee, Names, Place
from kbisect.emulate.runtime import Runtime
from kbisect.emulate.trace import Action, Mismatch, actions_of, agree_at_first, first_mismatch

_OTHER_JUNK = 0x6B
_MATHS = re.compile(
    r"(a?(sin|cos|tan)h?|atan2|sincos|exp(2|10|m1)?|log(2|10|1p|b)?|pow|sqrt|cbrt|hypot|f(abs|mod|min|max|ma|dim)"
    r"|remainder|floor|ceil|trunc|l?l?(round|rint)|nearbyint|copysign|ldexp|scalbl?n)[fl]?"
)
_VENEER = re.compile(r"__.*_(veneer|from_thumb|from_arm)")  # what ld adds to reach a far callee
_BULK = {ord("c"): "memcpy", ord("m"): "memmove", ord("s"): "memset"}


class References(Protocol):
    """The sound builds of a unit. Each defines its variables weakly, and keeps each function callable.

    compiler/references.py makes them. A build that fails raises CannotSplit.
    """

    @property
    def pattern(self) -> int:
        """The byte with which the leader fills the variables that C leaves unset."""

    @property
    def sanitized_pattern(self) -> int:
        """The same for the first of the further references."""

    @property
    def has_strict_aliasing(self) -> bool:
        """Whether the unit's flags let a compiler assume that objects of different types do not overlap."""

    @property
    def in_assembly(self) -> Collection[str]:
        """The names that inline assembly mentions. It may call a function in a convention of its own."""

    def leader(self) -> Path:
        """Give the oracle's build, which has DWARF and reports what it compares."""

    def further(self) -> Iterator[Path]:
        """Give the other references, each built on demand. The first traps at undefined behaviour."""


class Builds:
    """The candidate's build of a unit and its references, loaded into one machine. Close it after use."""

    def __init__(
        self, runtime: Runtime, candidate: Path, references: References, cache: Cache, folder: Path
    ) -> None:
        self.arch, self.word, self.pattern = runtime.arch, runtime.arch.emulator.word, references.pattern
        self.linker, self._unbuilt = Linker(runtime, folder), references.further()
        self.candidate, self.leader = self.linker.link(candidate), self.linker.link(references.leader())
        self.has_strict_aliasing = references.has_strict_aliasing
        # Each slot's stack starts with these. Code that uses an unset value may care only whether that is 0.
        self.junk = (0xC5, 0xA7, references.sanitized_pattern, 0)
        self._in_assembly = set(references.in_assembly)
        self.debug_info = DebugInfo(self.leader.path)
        self.machine = Machine(runtime, self.linker, cache, self.pattern)
        self._why_no_further = ""
        self._listings: dict[int, dict[int, Instruction]] = {}
        self._stubs: dict[str, int] = {}
        self._entries: dict[str, int] = {}
        for image in self.linker.images:
            self.machine.load(image)

    def close(self) -> None:
        self.machine.close()

    def prepare(self, functions: Sequence[str]) -> None:
        """Build the glue for these functions and for all that the unit calls. One batch is far quicker."""
        callees = [name for name in self.leader.undefined if name not in self._in_assembly]
        for names, numbers in ((functions, self._entries), (callees, self._stubs)):
            found = {
                name: self._prototype(self.debug_info.type_of(name), is_entry=numbers is self._entries)
                for name in names
            }
            wanted = {name: one for name, one in found.items() if one}
            numbers |= dict(zip(wanted, self.machine.add_signatures(list(wanted.values())), strict=True))
        for name, signature in self._stubs.items():
            self.machine.set_callee(self.linker.numbers[name], signature)

    def _prototype(self, ctype: CType | None, *, is_entry: bool) -> Prototype | None:
        with suppress(CannotCompare):
            return (
                prototype(ctype, self.word, is_entry=is_entry) if ctype and ctype.kind == "function" else None
            )
        return None

    def function(self, name: str) -> "Function":
        """Make a function the one to run. Raise if some build does not have it whole."""
        if name not in self.candidate.functions:
            raise CannotCompare("the candidate has only clones of it")
        if name not in self.leader.functions or not (ctype := self.debug_info.type_of(name)):
            raise CannotCompare("it is written in assembly, is an alias, or must be inlined")
        if name not in self._entries:
            self._entries[name] = self.machine.add_signatures([prototype(ctype, self.word, is_entry=True)])[0]
        self.machine.start_function(self._entries[name])
        addresses = {image.slot: image.functions[name].value for image in (self.candidate, self.leader)}
        return Function(self, name, self.machine.prototypes[self._entries[name]], addresses)

    def further(self) -> Iterator[Image]:
        """Yield the references after the leader, building each when it is first needed."""
        yield from self.linker.images[LEADER + 1 :]
        if self._why_no_further:
            raise CannotCompare(self._why_no_further)
        try:
            for path in self._unbuilt:
                self.machine.load(image := self.linker.link(path))
                yield image
        except (CannotCompare, CannotSplit) as error:
            self._why_no_further = f"a reference cannot be built: {error}"
            raise CannotCompare(self._why_no_further) from None

    @cached_property
    def variables(self) -> dict[int, Place]:
        """The variables that are made up, by their addresses."""
        addresses = {name: self.linker.address_of(name) for name in self.leader.undefined}
        addresses |= {name: one.value for name, one in self.linker.shared.items() if one.kind == OBJECT}
        return {at: Place(name, self.debug_info.type_of(name)) for name, at in addresses.items()}

    @cached_property
    def misrun(self) -> list[Instruction]:
        """The candidate's instructions that Unicorn is known to run wrongly."""
        pattern = self.arch.emulator.misrun
        return (
            [one for one in self.listing(CANDIDATE).values() if re.match(pattern, one.text)]
            if pattern
            else []
        )

    def listing(self, slot: int) -> dict[int, Instruction]:
        """Give the instructions of one build's own code, by address."""
        if slot not in self._listings:
            code = disassemble(self.arch, self.linker.images[slot].path, "-j.code")
            self._listings[slot] = {
                one.address: one for _, one in code if not _VENEER.fullmatch(one.function)
            }
        return self._listings[slot]

    def callee(self, action: Action, signature: int = 0) -> Callee:
        """Give the function that a call went to. An indirect call has no name, and may have a signature."""
        number = action[1]
        name = _BULK.get(number - layout.MOST_SYMBOLS) or ["", *self.linker.numbers][number]
        return Callee(
            name, self.machine.prototypes.get(self._stubs.get(name, 0 if name else signature)), action[2]
        )

    def learn_indirect_callee(self, names: Names, target: int) -> None:
        """Give the indirect call at which the leader stopped the type of the pointer that it went through.

        With a wrong type, registers that the call does not use would be compared. So a guess gives it none.
        """
        place = names.pointer_with(target)
        pointer = place.type if place and not place.is_guess else None
        pointee = pointer.target if pointer and pointer.kind == "pointer" else None
        found = self._prototype(pointee, is_entry=False)
        self.machine.set_indirect_callee(self.machine.add_signatures([found])[0] if found else 0)


@dataclass(frozen=True)
class Function:
    """One function, ready to be run from each build."""

    builds: Builds
    name: str
    entry: Prototype
    addresses: dict[int, int]  # by slot

    def lead(
        self, given: Input, events: int = LEADER_EVENTS, blocks: int = LEADER_BLOCKS, is_trial: bool = False
    ) -> Trace:
        machine = self.builds.machine
        while True:
            trace = machine.lead(
                self.addresses[LEADER], given, self.builds.junk[LEADER], events, blocks, is_trial
            )
            if not machine.needs_signature:
                return trace
            self.builds.learn_indirect_callee(self.names(trace), trace.end_address)

    def lead_soundly(self, given: Input, blocks: int) -> Trace:
        """Lead, but let only the part of the run that has no undefined behaviour count as reaching new code.

        Otherwise code that was first reached by such a run may never be compared. It takes another reference.
        """
        trace, events = self.lead(given, blocks=blocks, is_trial=True), LEADER_EVENTS
        if trace.new_edges and trace.events:
            self._find_in(sanitized := next(self.builds.further()))
            if (sound := self.follow(sanitized.slot, trace).events) < trace.events:
                events = sound
                trace = self.lead(given, events, blocks, True) if events else trace._replace(new_edges=0)
        if trace.new_edges and not self._has_overlap(trace):
            return self.lead(trace.input, events, blocks)
        return trace._replace(new_edges=0)

    def _find_in(self, image: Image) -> None:
        if self.name not in image.functions:
            raise CannotCompare("one of the references lacks it")
        self.addresses[image.slot] = image.functions[self.name].value

    def follow(self, slot: int, leader: Trace, detour: tuple[int, int] = (0, 0)) -> Trace:
        return self.builds.machine.follow(slot, self.addresses[slot], leader, self.builds.junk[slot], detour)

    def mismatch(self, candidate: Trace, references: Sequence[Trace]) -> Mismatch | None:
        return first_mismatch(candidate, references, self.builds.word, self.builds.pattern)

    def mismatch_with_oracle(self, leader: Trace, candidate: Trace) -> Mismatch | None:
        """Give the candidate's mismatch with the oracle's build, unless it is plain that C allows it."""
        if not self.mismatch(candidate, [leader]):
            return None
        return self._unless_excused(
            self.mismatch(candidate, [leader, self._again(leader)]), leader, candidate
        )

    def _again(self, leader: Trace) -> Trace:
        """Run the oracle's build again, with other junk on its stack and in its registers."""
        return self.builds.machine.follow(LEADER, self.addresses[LEADER], leader, _OTHER_JUNK)

    def _unless_excused(self, mismatch: Mismatch | None, leader: Trace, candidate: Trace) -> Mismatch | None:
        """Drop a mismatch that no reference would show to be harmless."""
        if not mismatch or (leader.input.seed != CAPTURED_SEED and self._has_overlap(leader)):
            return None
        # GCC and Clang may both work out arguments from the left, and another compiler from the right.
        due, done = (actions_of(trace)[mismatch.event :] for trace in (leader, candidate))
        if not mismatch.key and any(
            due[:count] == done[:count][::-1] for count in range(2, min(len(due), 6) + 1)
        ):
            return None
        # A compiler may work out fmod or sqrt by itself, and the references call a stub for it.
        calls = [self.callees(trace)[mismatch.event : mismatch.event + 1] for trace in (leader, candidate)]
        is_maths = [bool(call and _MATHS.fullmatch(call[0].name)) for call in calls]
        return None if is_maths[0] and not is_maths[1] else mismatch

    def _has_overlap(self, leader: Trace) -> bool:
        """Say whether an input has made-up objects that overlap as no real ones may."""
        names = self.names(leader)
        return names.has_overlap_of_types or (
            names.may_have_overlap_of_types and self.builds.has_strict_aliasing
        )

    def settle(self, leader: Trace) -> tuple[Mismatch | None, bool]:
        """Give the mismatch that stands against all references, and whether they agreed on anything.

        Each reference is built only if it is needed.
        """
        references, found = list[Trace](), None
        for image in self.builds.further():
            self._find_in(image)
            # Loading an image can turn a value into a token, so these are run after that.
            references[:2] = self.follow(LEADER, leader), self._again(leader)
            references.append(self.follow(image.slot, leader))
            candidate = self.follow(CANDIDATE, leader._replace(blocks=max(one.blocks for one in references)))
            if not (found := self._unless_excused(self.mismatch(candidate, references), leader, candidate)):
                break
        return found, bool(found) or agree_at_first(references, self.builds.word, self.builds.pattern)

    def callees(self, trace: Trace) -> list[Callee]:
        """Give what each of a run's calls went to. An indirect call's is left without a name."""
        types = {
            one.space - Space.ANSWERS: one.value for one in trace.input.cells if one.type == Scalar.SIGNATURE
        }
        return [
            self.builds.callee(action, types.get(index, 0))
            for index, action in enumerate(actions_of(trace))
            if action[0] == Part.CALL
        ]

    def names(self, leader: Trace, floats: Collection[int] = ()) -> Names:

        return Names(
            self.entry,
            self.builds.variables,
            self.callees(leader),
            leader.input.cells,
            self.builds.word,
            floats,
        )
