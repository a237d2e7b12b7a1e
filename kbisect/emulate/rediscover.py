"""Finds a known difference again in a changed copy of its function.

An edit moves members and renumbers calls. So the input is carried over by name, as in `p->next->size`.
"""

import re
from collections.abc import Iterator, Mapping

from kbisect.base import process
from kbisect.emulate.builds import Function
from kbisect.emulate.inputs import InputSearch
from kbisect.emulate.layout import End, Part, Scalar, Space
from kbisect.emulate.lost_registers import loses_a_register
from kbisect.emulate.machine import CANDIDATE, LEADER, Input, Trace
from kbisect.emulate.structs import CELL
from kbisect.emulate.trace import Mismatch, events_of
from kbisect.model.difference import BADLY_EXTENDED, CHANGED_REGISTER, LOST_REGISTER

MOST_ROUNDS = 30  # each gets at least one more value right
WORK_PER_MISMATCH = 1500
_KINDS = {
    Part.RESULT: "a wrong result",
    Part.ARGUMENT: "a wrong argument",
    Part.HANDED: "a wrong object for a callee",
    Part.BUFFER: "a wrong object for a callee",
    Part.WRITE: "a wrong store",
    Part.CLOBBERED: CHANGED_REGISTER,
}


def kind_of(function: Function, leader: Trace, mismatch: Mismatch) -> str:
    """Name the kind of a mismatch. Reducing keeps to one kind, so as to keep to one bug."""
    if loses_a_register(function, leader, mismatch):
        return LOST_REGISTER
    candidate, word = (
        function.follow(CANDIDATE, leader._replace(blocks=mismatch.blocks)),
        function.builds.word,
    )
    if not mismatch.key:
        has_ended = candidate.events <= mismatch.event
        return "a wrong turn" if not has_ended else "a hang" if candidate.end == End.LIMIT else "a crash"
    part, where = mismatch.key
    if part in (Part.RESULT, Part.ARGUMENT):
        callee = None if part == Part.RESULT else function.callees(leader)[mismatch.event].prototype
        leaves = callee.arguments if callee else function.entry.results if part == Part.RESULT else []
        due, found = (
            events_of(one, word)[mismatch.event].values.get(mismatch.key, 0) for one in (leader, candidate)
        )
        if where < len(leaves) and (due ^ found) % (1 << 8 * leaves[where].field.size) == 0:
            return BADLY_EXTENDED
    return _KINDS[Part(part)]


def values_of(function: Function, leader: Trace) -> dict[str, int]:
    """Give a run's input by name."""
    named = zip(function.names(leader).of_cells, leader.input.cells, strict=True)
    return {
        _key(place.text, place.offset): cell.value for place, cell in named if cell.type != Scalar.SIGNATURE
    }


def lines_that_ran(function: Function, leader: Trace, mismatch: Mismatch) -> frozenset[int]:
    """Give the source lines of the oracle's code that ran up to a mismatch, with those that inlined it."""
    builds = function.builds
    with builds.machine.recording():
        function.follow(LEADER, leader._replace(events=mismatch.event + 1))
        addresses = {hex(step.pc) for step in builds.machine.steps()}
    argv = [builds.arch.tool("addr2line"), "-i", "-e", str(builds.leader.path), *addresses]
    said = process.run(argv, timeout=300, limit=64 << 20).output
    return frozenset(int(line) for line in re.findall(r"^[^?].*:(\d+)", said, re.M))


def _key(name: str, offset: int) -> str:
    return f"{name}+{offset}" if offset else name


def _endings(name: str) -> Iterator[str]:
    """Yield a name, and then what it would be called if one of its parts became a parameter."""
    name = re.sub(r"\b_*(\w+)\(\)", r"\1_result", name)
    yield from (name[found.end() :] for found in re.finditer(r"^|->|\.", name))


def input_by_name(function: Function, values: Mapping[str, int]) -> Input:
    """Run the leader, put the known values in the place of what it made up, and repeat until that settles."""
    known = {ending: value for name, value in [*values.items()][::-1] for ending in _endings(name)} | {
        **values
    }
    given = Input(0)
    for _ in range(MOST_ROUNDS):
        leader = function.lead(given, is_trial=True)
        cells = []
        for place, cell in zip(function.names(leader).of_cells, leader.input.cells, strict=True):
            is_made_up = cell.type != Scalar.SIGNATURE
            default = 0 if cell.space == Space.STATIC_KEYS else cell.value
            value = known.get(_key(place.text, place.offset), default) if is_made_up else cell.value
            cells.append(cell._replace(value=value % (1 << 8 * cell.size)))
        given = Input(0, b"".join(CELL.pack(*cell) for cell in cells))
        if given == leader.input:
            break
    return given


def mismatches(
    function: Function, values: Mapping[str, int], kind: str, effort: float
) -> Iterator[tuple[Trace, Mismatch]]:
    """Yield the runs on which a mismatch of this kind stands against all references. "" takes any kind."""
    search = InputSearch(function.builds.machine, function.builds.word, function.name)
    known = function.lead(input_by_name(function, values), is_trial=True)
    search.plan(known.input)
    for leader in search.runs(function.lead, effort):
        candidate = function.follow(CANDIDATE, leader) if leader.events else leader
        if candidate.items == leader.items:
            continue
        search.work += WORK_PER_MISMATCH
        likely = function.mismatch_with_oracle(leader, candidate)
        if likely and kind in ("", kind_of(function, leader, likely)):
            mismatch, _ = function.settle(leader)
            if mismatch and kind in ("", kind_of(function, leader, mismatch)):
                yield leader, mismatch
            else:
                search.retry_smaller(leader.input)
