"""Compares the functions of one unit: runs each on many inputs, and gives its first difference."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import msgspec

from kbisect.base.cache import Cache
from kbisect.base.text import one_line
from kbisect.binary.disassembly import stem
from kbisect.binary.objfile import LOCAL
from kbisect.emulate.builds import Builds, Function, References
from kbisect.emulate.captured import input_from
from kbisect.emulate.describe import describe
from kbisect.emulate.errors import CannotCompare
from kbisect.emulate.inputs import InputSearch
from kbisect.emulate.layout import End, Part, Space
from kbisect.emulate.machine import CANDIDATE, LEADER, LEADER_BLOCKS, Trace
from kbisect.emulate.rediscover import input_by_name
from kbisect.emulate.runtime import Runtime
from kbisect.emulate.structs import ITEM
from kbisect.emulate.trace import Mismatch
from kbisect.model.difference import Compared, Plan

WORK_PER_MISMATCH = 250  # about what it costs to look into one
MOST_SHOWN = 12  # the mismatches that are gathered, to describe the plainest


class _MayBeSpecialized(Exception):
    """A mismatch may come from the candidate's knowing all uses of a static function or variable."""


@dataclass
class Comparison:
    """One unit's object from the candidate, with its references. Close it after use.

    A compiler may fit a static function to its callers, or fold a static variable that is never set. Made-up
    inputs break what it relied on. So a mismatch that involves a static counts only if it comes with
    `standalone` too: the candidate's build of the unit in which every static may be used from outside.
    """

    runtime: Runtime
    candidate: Path
    references: References
    standalone: Callable[[], Path] | None  # None takes `candidate` for it
    cache: Cache
    _exits: ExitStack = field(default_factory=ExitStack)
    _functions: Sequence[str] = ()

    def close(self) -> None:
        self._exits.close()

    def prepare(self, functions: Sequence[str]) -> None:
        """Link and load the unit, for these functions. Raise CannotCompare if that fails."""
        self._functions = functions
        self._as_compiled  # noqa: B018

    def compare(self, name: str, plan: Plan) -> Compared:
        try:
            return _compare(self._as_compiled, name, plan, doubts_statics=bool(self.standalone))
        except _MayBeSpecialized:
            return self._compare_standalone(name, plan)

    def compare_suspect(self, name: str, plan: Plan) -> Compared:
        """Compare a function that is known to be at fault, first in the standalone build."""
        whole = self._compare_standalone(name, plan)
        if whole.difference or not self.standalone:
            return whole
        with suppress(_MayBeSpecialized):
            if not (as_compiled := _compare(self._as_compiled, name, plan, doubts_statics=True)).why_not:
                return msgspec.structs.replace(as_compiled, was_recompiled=True)
        return whole

    def _compare_standalone(self, name: str, plan: Plan) -> Compared:
        return msgspec.structs.replace(_compare(self._standalone, name, plan), was_recompiled=True)

    @cached_property
    def _as_compiled(self) -> Builds:
        return self._open(self.candidate)

    @cached_property
    def _standalone(self) -> Builds | CannotCompare:
        try:
            return self._open(self.standalone()) if self.standalone else self._as_compiled
        except CannotCompare as error:
            return error

    def _open(self, candidate: Path) -> Builds:
        folder = self._exits.enter_context(self.cache.scratch())
        builds = Builds(self.runtime, candidate, self.references, self.cache, folder)
        self._exits.enter_context(closing(builds)).prepare(self._functions)
        return builds


def _compare(builds: Builds | CannotCompare, name: str, plan: Plan, doubts_statics: bool = False) -> Compared:
    try:
        if isinstance(builds, CannotCompare):
            raise builds
        return _search(builds.function(name), plan, doubts_statics)
    except CannotCompare as error:
        return Compared(name, why_not=one_line(str(error)))


def _search(function: Function, plan: Plan, doubts_statics: bool) -> Compared:
    """Try inputs until they show a difference, or no more reach new code."""
    builds = function.builds
    search = InputSearch(builds.machine, builds.word, f"{plan.seed} {function.name}")
    inputs, is_compared, lacked, shown = 0, False, "", list[tuple[Trace, Mismatch]]()
    for leader in _leading_runs(function, plan, search):
        inputs += 1
        lacked = lacked or _lacked(builds, LEADER, leader)
        if not leader.events:
            continue
        candidate = function.follow(CANDIDATE, leader)
        lacked = lacked or _lacked(builds, CANDIDATE, candidate)
        search.work += WORK_PER_MISMATCH * (candidate.items != leader.items)
        if candidate.items == leader.items or not function.mismatch_with_oracle(leader, candidate):
            is_compared |= candidate.events > 0
            continue
        if misrun := _misrun(builds):
            is_compared, lacked = False, misrun
            break
        if doubts_statics and _involves_a_static(function, leader, candidate):
            raise _MayBeSpecialized
        search.work += 2 * WORK_PER_MISMATCH
        mismatch, has_agreed = function.settle(leader)
        is_compared |= has_agreed
        if not mismatch:
            search.retry_smaller(leader.input)
            continue
        shown.append((leader, mismatch))
        if mismatch.key or len(shown) == MOST_SHOWN:  # a wrong value says more than a wrong turn
            break
    entered, difference = _entered(function), None
    if shown:
        difference = describe(function, *min(shown, key=lambda one: (not one[1].key, one[0].blocks)))
        through = sorted({*_entered(function)} - {function.name})
        difference = msgspec.structs.replace(difference, through=through)
    unsettled = (
        f"the emulator lacks the instruction {lacked}" if lacked else "the sound builds agreed on no input"
    )
    why_not = "" if is_compared else unsettled
    return Compared(function.name, difference, why_not, entered, lacked, inputs)


def _leading_runs(function: Function, plan: Plan, search: InputSearch) -> Iterator[Trace]:
    if plan.values:
        yield function.lead(input_by_name(function, plan.values), is_trial=True)
    if plan.calls:
        yield from (function.lead(input_from(function, call)) for call in plan.calls)
    elif plan.effort <= 1:
        yield from search.runs(function.lead, plan.effort)
    else:  # short runs first: they are quicker, less goes wrong in them, and they explain more
        for blocks in (LEADER_BLOCKS // 25, LEADER_BLOCKS // 6, LEADER_BLOCKS):
            yield from search.runs(partial(function.lead_soundly, blocks=blocks), plan.effort / 3)


def _lacked(builds: Builds, slot: int, trace: Trace) -> str:
    """Name the instruction that stopped a run because Unicorn lacks it, or give "" if none did."""
    found = trace.end == End.UNKNOWN_INSTRUCTION and builds.listing(slot).get(trace.end_address)
    return found.mnemonic if found else ""


def _misrun(builds: Builds) -> str:
    """Name an instruction that cannot be trusted, if a function that the candidate entered has one."""
    functions, has_entered = builds.candidate.functions, builds.machine.has_entered
    suspects = (one for one in builds.misrun if one.function in functions)
    return next((one.mnemonic for one in suspects if has_entered(functions[one.function])), "")


def _entered(function: Function) -> list[str]:
    """Name the candidate's functions that runs have entered, since the machine last forgot them."""
    builds = function.builds
    return sorted(
        {stem(name) for name, one in builds.candidate.functions.items() if builds.machine.has_entered(one)}
    )


def _involves_a_static(function: Function, *traces: Trace) -> bool:
    """Say whether the function is static, or these runs read or wrote a static variable."""
    if function.builds.candidate.functions[function.name].bind == LOCAL:
        return True
    touched = [cell.address for cell in traces[0].input.cells if cell.space == Space.MEMORY]
    touched += [
        item[2] for trace in traces for item in ITEM.iter_unpack(trace.items) if item[0] == Part.WRITE
    ]
    word, statics = function.builds.word, function.builds.linker.static_variables
    return any(static.start - word < address < static.stop for static in statics for address in touched)
