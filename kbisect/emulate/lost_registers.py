"""Finds the registers in which the candidate keeps a value across a call, though a callee may change them."""

from collections.abc import Collection
from functools import partial

from kbisect.emulate.builds import Function
from kbisect.emulate.machine import CANDIDATE, Trace
from kbisect.emulate.trace import Mismatch, events_of, is_mended


def loses_a_register(function: Function, leader: Trace, mismatch: Mismatch) -> bool:
    """Say whether a mismatch goes if calls leave the scratch registers alone, and stays if they do not."""
    goes_with = partial(_goes_with, function, leader, mismatch)
    return goes_with(_sparable(function)) and not goes_with(())


def lost_registers(function: Function, leader: Trace, mismatch: Mismatch) -> list[str]:
    """Give the fewest scratch registers that calls must leave alone for a mismatch to go; [] if none do."""
    needed = _sparable(function) if loses_a_register(function, leader, mismatch) else []
    for name in [*needed]:
        if _goes_with(function, leader, mismatch, fewer := [other for other in needed if other != name]):
            needed = fewer
    return [name.lower() for name in needed]


def _sparable(function: Function) -> list[str]:
    table = function.builds.arch.emulator
    return [name for name in table.scratch if name != table.result]


def _goes_with(function: Function, leader: Trace, mismatch: Mismatch, spared: Collection[str]) -> bool:
    builds = function.builds
    with builds.machine.sparing(spared):
        candidate = function.follow(CANDIDATE, leader._replace(blocks=mismatch.blocks))
    return is_mended(mismatch, events_of(leader, builds.word)[mismatch.event], candidate, builds.word)
