"""Finds the instructions behind a difference: a branch that went the other way, or what made a value."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

from kbisect.binary.disassembly import Instruction
from kbisect.emulate import layout
from kbisect.emulate.builds import Function
from kbisect.emulate.layout import End, Part
from kbisect.emulate.machine import Step, Trace
from kbisect.emulate.native import shown_registers
from kbisect.emulate.structs import ORIGIN
from kbisect.emulate.trace import ARGUMENT_SHIFT, BYTEWISE, Event, Mismatch, events_of
from kbisect.model.arch import Architecture

MOST_SHOWN = 10
MOST_BRANCHES = 120  # that are tried the other way
MOST_STEPS_BACK = 4000
_MOVE = re.compile(r"mv |mov[lq]?(\.[nw])? ")
_ADDRESS = re.compile(r"\(.*?\)|\[.*?\]")
_TARGET = re.compile(r"\b[0-9a-f]+ (?=<)| (#|//|@) .*")


@dataclass(frozen=True)
class Recorded:
    """One run, with each instruction that it executed."""

    slot: int
    trace: Trace
    events: list[Event]
    origins: list[tuple[int, ...]]  # for each item: its value before it became a token, and its step
    steps: list[Step]

    @staticmethod
    def run(function: Function, slot: int, leader: Trace) -> "Recorded":
        trace, machine = function.follow(slot, leader), function.builds.machine
        return Recorded(
            slot,
            trace,
            events_of(trace, function.builds.word),
            [*ORIGIN.iter_unpack(trace.origins)],
            machine.steps(),
        )

    def steps_before(self, event: int) -> int:
        return self.origins[self.events[event].last_item][1] if event < len(self.events) else len(self.steps)


def explain_code(
    function: Function, own: Recorded, other: Recorded, leader: Trace, mismatch: Mismatch
) -> tuple[list[str], int]:
    """Give the rows of one build's code that led to a mismatch, and the address that best stands for it."""
    code = _Code(function.builds.arch, function.builds.listing(own.slot), own.steps)
    end = own.steps_before(mismatch.event)
    last = next((at for at in reversed(range(end)) if own.steps[at].pc in code.listing), None)
    if last is None:
        return [], function.addresses[own.slot]
    notes = {}
    if mismatch.event == len(own.events) and own.trace.end == End.FAULT:
        notes[last] = "crashes"
    elif (branch := _deciding_branch(function, code, own, other, leader, mismatch)) is not None:
        notes[branch] = f"{'' if code.is_taken(branch) else 'not '}taken: here the builds part"
    shown = {at for start in notes for at in code.origins(start)}
    if (start := _maker_of_value(code, own, mismatch, end)) is not None:
        made = list(code.origins(start))
        shown |= {*made}
        last = next(iter(made), last)
    steps = sorted({*shown, *notes} or {last})[-2 * MOST_SHOWN :]
    return [code.row(at, notes.get(at, "")) for at in steps], own.steps[next(iter(notes), last)].pc


def _deciding_branch(
    function: Function, code: "_Code", own: Recorded, other: Recorded, leader: Trace, mismatch: Mismatch
) -> int | None:
    """Find the latest branch that, taken the other way, makes this build do what the other does."""
    if mismatch.event >= len(other.events):
        return None
    steps = range(min(own.steps_before(mismatch.event), len(own.steps) - 1))
    branches = [at for at in steps if code.is_conditional(at)]
    branches = (
        branches[:MOST_BRANCHES] if mismatch.event == len(own.events) else branches[::-1][:MOST_BRANCHES]
    )
    mode, partly = function.addresses[own.slot] & function.builds.arch.mode_bits, None
    for at in branches:
        detoured = function.follow(own.slot, leader, (at + 1, code.other_way(at) | mode))
        still = function.mismatch(detoured, [other.trace])
        if detoured.events > mismatch.event and not still and detoured.events == other.trace.events:
            return at
        if partly is None and still and still.event > mismatch.event:
            partly = at
    return partly


def _maker_of_value(code: "_Code", own: Recorded, mismatch: Mismatch, end: int) -> int | None:
    """Find the last instruction that stored the value that differs, or put it in a register."""
    if not mismatch.key or mismatch.key not in own.events[mismatch.event].items:
        return None
    (part, where), event = mismatch.key, own.events[mismatch.event]
    value = own.origins[event.items[mismatch.key]][0]
    if part in (Part.HANDED, Part.BUFFER):
        where = own.origins[event.items[Part.ARGUMENT, where >> ARGUMENT_SHIFT]][0]
        where += mismatch.key[1] % (1 << ARGUMENT_SHIFT)
    for at in reversed(range(max(end - MOST_STEPS_BACK, 0), end)):
        step = own.steps[at]
        if step.pc not in code.listing:
            continue
        if part in BYTEWISE:
            if step.stored and 0 <= where - step.stored < step.size:
                return at
        elif part == Part.CLOBBERED:
            if code.preserved[where] in code.results(at):
                return at
        elif any(_is_same(made, value) for made in code.results(at).values()):
            return at
    return None


class _Code:
    """The instructions that one run executed, read from objdump's text and from the registers."""

    def __init__(self, arch: Architecture, listing: Mapping[int, Instruction], steps: list[Step]) -> None:
        self._table, self.listing, self._steps = arch.emulator, listing, steps
        self._registers, self.preserved = shown_registers(arch), arch.emulator.preserved
        self._patterns = [re.compile(rf"(?<![\w<])(?:{self._pattern(name)})\b") for name in self._registers]
        addresses = sorted(listing)
        self._next = dict(pairwise(addresses))

    def _pattern(self, register: str) -> str:
        family, number = re.sub(r"\d+$", "*", register), "".join(re.findall(r"\d+$", register))
        names = self._table.names
        return names.get(register) or names.get(family, "").replace("*", number) or register.lower()

    def _text(self, at: int) -> str:
        found = self.listing.get(self._steps[at].pc)
        return _TARGET.sub("", found.text) if found else ""

    def _named(self, text: str) -> list[str]:
        """Name the registers in an instruction's text, in their order there."""
        pairs = zip(self._registers, self._patterns, strict=True)
        found = [(match.start(), name) for name, pattern in pairs for match in pattern.finditer(text)]
        return [name for _, name in sorted(found)]

    def _before(self, at: int) -> dict[str, int]:
        return dict(zip(self._registers, self._steps[min(at, len(self._steps) - 1)].registers, strict=False))

    def _destination(self, at: int) -> list[str]:
        text = self._text(at)
        if re.match(self._table.sets_no_operand, text):
            return []
        operands = _ADDRESS.sub("", text).partition(" ")[2].split(",")
        return self._named(operands[-1 if self._table.destination_is_last else 0])

    def results(self, at: int) -> dict[str, int]:
        """Give the registers that an instruction set. For a call, that includes what the callee set."""
        before, after, flags = self._before(at), self._before(at + 1), self._table.flags
        changed = {name: value for name, value in after.items() if value != before[name] and name != flags}
        if at + 1 == len(self._steps):  # the glue ran next, and is not recorded
            return {}
        return changed | {name: after[name] for name in self._destination(at)}

    def is_conditional(self, at: int) -> bool:
        found = self.listing.get(self._steps[at].pc)
        return bool(found and found.target and re.match(self._table.conditional, found.text))

    def is_taken(self, at: int) -> bool:
        return self._steps[at + 1].pc != self._next.get(self._steps[at].pc)

    def other_way(self, at: int) -> int:
        pc = self._steps[at].pc
        return (self._next.get(pc) if self.is_taken(at) else self.listing[pc].target) or 0

    def _sources(self, at: int) -> set[str]:
        """Name the registers that an instruction read, less those that address the stack or a store."""
        text, step = self._text(at), self._steps[at]
        is_spill = _is_on_stack(step.loaded)
        named = self._named(_ADDRESS.sub("", text) if step.stored or is_spill else text)
        # With three operands, or for a load or a move, the destination's old value does not count.
        keeps_old = self._table.destination_is_last and not re.match(r"mov|lea|pop|set|cvt", text)
        for name in () if keeps_old or text.startswith("movk") else self._destination(at):
            named.remove(name)
        return {
            *named,
            *([self._table.flags] if self._table.flags and re.match(self._table.uses_flags, text) else []),
        }

    def origins(self, start: int) -> Iterator[int]:
        """Yield an instruction and those that made its operands, latest first. Copies are left out."""
        wanted, count = set[str](), 0
        reloads: dict[int, int] = {}  # the steps that load from the stack, by address
        for at in reversed(range(max(start - MOST_STEPS_BACK, 0), start + 1)):
            step, text, flags = self._steps[at], self._text(at), self._table.flags
            made = {*self.results(at), *([flags] if flags and re.match(self._table.sets_flags, text) else [])}
            reload = reloads.pop(step.stored, None) if step.stored else None
            if at != start and reload is None and not made & wanted:
                continue
            sources, before = self._sources(at), self._before(at)
            wanted = wanted - made | sources
            if reload is not None:
                is_whole = {before[name] for name in sources} & {*self.results(reload).values()}
                found = [] if is_whole else [reload, at]
            elif _is_on_stack(step.loaded) and len(sources) == 0 and not step.stored:
                reloads[step.loaded], found = at, []
            else:
                is_copy = _MOVE.match(text) and sources and not (step.loaded or step.stored)
                found = (
                    []
                    if not text
                    or (is_copy and {before[name] for name in sources} == {*self.results(at).values()})
                    else [at]
                )
                if _is_on_stack(step.loaded):
                    reloads[step.loaded] = at
            yield from found
            count += len(found)
            if count >= MOST_SHOWN or not (wanted or reloads):
                break
        yield from reloads.values() if count < MOST_SHOWN else ()  # nothing in this run stored what they load

    def row(self, at: int, note: str) -> str:
        """Give an instruction's text, with the value that it made."""
        results = self.results(at)
        names = [name for name in self._destination(at) if name in results]
        said = note or ", ".join(f"{name.lower()} = {results[name]:#x}" for name in names)
        return f"{self._text(at):<36} # {said}" if said else self._text(at)


def _is_same(register: int, value: int) -> bool:
    """Say whether a register holds a value, which may have been extended from 32 bits on its way."""
    is_narrow = all(one >> 32 in (0, 0xFFFFFFFF) for one in (register, value))
    return register == value or (is_narrow and (register ^ value) % (1 << 32) == 0)


def _is_on_stack(address: int) -> bool:
    return layout.STACK <= address < layout.STACK_END
