"""Works out what the baseline's /sys, /proc and /dev always show, whatever its speed and its memory."""

import re
from collections.abc import Sequence
from dataclasses import replace

from kbisect.judge.boot.machine import ICOUNT_SHIFT, Machine

CHECK = "state"
FILE = "expected"  # see workload/state.c
# This file's value depends on the size of memory, so it shows whether the machines really differed in that.
_FOLLOWS_MEMORY = "/proc/sys/fs/file-max"

State = dict[str, list[str]]  # the lines that describe each path

_RECORD = re.compile(r"kbisect: (at|has) (.*?)\s*$", re.M)


def unlike_machines(machine: Machine) -> list[Machine]:
    """Give a faster machine with more memory, and a slower one with less.

    A sound compiler's code differs from the oracle's in speed and size, so state that varies with those must
    not be compared.
    """
    return [
        replace(machine, icount_shift=ICOUNT_SHIFT - 1, megabytes=192, seed=2),
        replace(
            machine, icount_shift=ICOUNT_SHIFT + 3, megabytes=88, seed=3,
            append=f"{machine.append} kbisect_checks={CHECK}",
        ),
    ]  # fmt: skip


def described(console: str) -> State:
    """Parse the state that the workload printed on the console."""
    state: State = {}
    lines: list[str] = []
    for kind, text in _RECORD.findall(console):
        if kind == "at":
            lines = state.setdefault(text, [])
        else:
            lines.append(text)
    return state


def stable(states: Sequence[State]) -> str:
    """Give the paths and lines that all the states share, in the form that the workload reads."""
    first, *others = states
    if any(other.get(_FOLLOWS_MEMORY) == first.get(_FOLLOWS_MEMORY) for other in others):
        return ""  # the user has fixed the memory's size, so what depends on it cannot be told
    return "".join(
        "\n".join([path, *(line for line in lines if all(line in other[path] for other in others)), "", ""])
        for path, lines in first.items()
        if all(path in other for other in others)
    )
