"""Finds the registers in which the candidate keeps a value across a call, though a callee may change them."""

from collections.abc import Collection

from kbisect.emulate.builds import Function
from kbisect.emulate.machine import CANDIDATE, Trace
from kbisect.emulate.trace import Mismatch, events_of, is_mended


def lost_registers(function: Function, leader: Trace, mismatch: Mismatch) -> list[str]:
    """Give the fewest scratch registers that calls must leave alone for a mismatch to go; [] if none do."""
    builds, table = function.builds, function.builds.arch.emulator

    def goes_with(spared: Collection[str]) -> bool:
        with builds.machine.sparing(spared):
            candidate = function.follow(CANDIDATE, leader._replace(blocks=mismatch.blocks))
        return is_mended(mismatch, events_of(leader, builds.word)[mismatch.event], candidate, builds.word)

    needed = [name for name in table.scratch if name != table.result]
    if not goes_with(needed):
        return []
    for name in [*needed]:
        if goes_with(fewer := [other for other in needed if other != name]):
            needed = fewer
    return [name.lower() for name in needed]
