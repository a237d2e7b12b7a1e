"""Finds the instructions behind a difference: a branch that went the other way, or what made a value."""

from dataclasses import dataclass
from typing import NamedTuple

from kbisect.emulate.builds import Function
from kbisect.emulate.executed import MOST_STEPS_BACK, Executed
from kbisect.emulate.layout import End, Part
from kbisect.emulate.machine import Step, Trace
from kbisect.emulate.structs import ORIGIN
from kbisect.emulate.trace import ARGUMENT_SHIFT, BYTEWISE, Event, Mismatch, events_of

SMALL = 4096
MOST_BRANCHES = 120  # that are tried the other way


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


class Origin(NamedTuple):
    """The instructions of one build that led to a mismatch."""

    rows: list[str]
    address: int  # of the one that best stands for them
    loaded: set[int]  # the addresses that they read


def explain_code(
    function: Function, own: Recorded, other: Recorded, leader: Trace, mismatch: Mismatch
) -> Origin:
    """Find the instructions of one build that led to a mismatch."""
    code = Executed(function.builds.arch, function.builds.listing(own.slot), own.steps)
    end = own.steps_before(mismatch.event)
    last = next((at for at in reversed(range(end)) if own.steps[at].pc in code.listing), None)
    if last is None:
        return Origin([], function.addresses[own.slot], set())
    # Small numbers turn up everywhere by chance.
    agreed = {
        value
        for step in other.steps[-MOST_STEPS_BACK:]
        for value in step.registers
        if SMALL < value < 2**64 - SMALL
    }
    maker = _maker_of_value(code, own, mismatch, end)
    start, note = last if maker is None else maker, ""
    shown = [start] if maker is None else list(code.origins(maker, agreed))
    if mismatch.event == len(own.events) and own.trace.end == End.FAULT:
        shown, note = list(code.origins(start, agreed)), "crashes"
    elif maker is None or not any(map(code.works_out, shown)):  # a branch chose the action or the value
        branch, note = _deciding_branch(function, code, own, other, leader, mismatch), "here the builds part"
        if branch is None and maker is None:
            branch = next((at for at in reversed(range(last)) if code.is_conditional(at)), None)
            note = "the last branch before it"
        if branch is not None:
            start, note = branch, f"{'' if code.is_taken(branch) else 'not '}taken: {note}"
            shown = [*(shown if maker else ()), *code.origins(branch, agreed)]
        else:
            start, note = next(iter(shown), start), ""
    else:
        start = shown[0]
    latest = {own.steps[at].pc: at for at in sorted({*shown, start})}  # a loop's instructions are shown once
    rows = [code.row(at, note if at == start else "") for at in sorted(latest.values())]
    return Origin(rows, own.steps[start].pc, {own.steps[at].loaded for at in shown})


def _deciding_branch(
    function: Function, code: Executed, own: Recorded, other: Recorded, leader: Trace, mismatch: Mismatch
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


def _maker_of_value(code: Executed, own: Recorded, mismatch: Mismatch, end: int) -> int | None:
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


def _is_same(register: int, value: int) -> bool:
    """Say whether a register holds a value, which may have been extended from 32 bits on its way."""
    is_narrow = all(one >> 32 in (0, 0xFFFFFFFF) for one in (register, value))
    return register == value or (is_narrow and (register ^ value) % (1 << 32) == 0)
