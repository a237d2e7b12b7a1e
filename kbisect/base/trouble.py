"""Telling trouble with the machine from a failure that the candidate caused."""

import re
import shutil
import signal
from pathlib import Path

from kbisect.base.errors import Undecided
from kbisect.base.process import Result

LOW_DISK_BYTES = 32 << 20

_DISK_FULL = re.compile(
    r"No space left on device|Disk quota exceeded|File size limit exceeded|File too large"
)
_EXHAUSTED = re.compile(
    r"Cannot allocate memory|[Oo]ut of memory|memory exhausted|memory allocation of \d+ bytes failed"
    r"|std::bad_alloc|^MemoryError|OutOfMemoryError|failed to map segment"
    r"|Resource temporarily unavailable|Too many open files"
)
# As GCC's and Clang's drivers, collect2, make and a shell report a child that something ended.
_KILLED = re.compile(
    r"(Killed|Terminated|Interrupt|Hangup) signal terminated program"
    r"|unable to execute command: (Killed|Terminated)"
    r"|terminated with signal (9|15)\b|\*\*\* .*\] (Killed|Terminated|Error (137|143))$|^(Killed|Terminated)$"
)
_MISSING_PART = re.compile(
    r"cannot execute .*: (execvp?|posix_spawnp?): |error trying to exec|posix_spawn failed"
    r"|unable to execute command: (Executable|No such file)|error while loading shared libraries"
    r"|\*\*\* .*\] Error 12[67]$|^(ModuleNotFound|Import)Error: |Input/output error|Stale file handle"
)
_GUTTER = re.compile(r" *\d* +\|")
_CARET = re.compile(r"[ \t~]*\^[ ~]*$")
_SAYS_THE_SOURCE = re.compile(r"#\s*(error|warning|pragma)|static.assert|attribute (error|warning)")


def blame_the_machine_first(result: Result, folder: Path, task: str) -> None:
    """Call before holding a tool's failure against the candidate. `task` reads as in "while linking"."""
    own, quoted = _own_and_quoted(result.output)

    def says(sign: re.Pattern[str]) -> str:
        # A tool that repeats the source's words, as for #error, also quotes the line that has them.
        found = (match for line in own if (match := sign.search(line)))
        return next((match.string.strip()[:120] for match in found if match[0] not in quoted), "")

    if says(_DISK_FULL) or shutil.disk_usage(folder).free < LOW_DISK_BYTES:
        raise Undecided(
            f"the disk that holds {folder} is full, while {task}; free space or run `kbisect cache prune`"
        )
    if line := says(_EXHAUSTED):
        raise Undecided(f"memory or processes ran out while {task} ({line}); lower -j, or raise the limit")
    ended_by_us = result.timed_out or result.flooded
    if says(_KILLED) or (
        not ended_by_us and result.signal in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
    ):
        raise Undecided(f"something killed a tool while {task}; if memory ran out, lower -j")
    if (line := says(_MISSING_PART)) or result.status in (126, 127):
        raise Undecided(f"a program could not start while {task} ({line or result.last_line}); install it")


def _own_and_quoted(output: str) -> tuple[list[str], str]:
    """The lines in which a tool speaks for itself, and the source that it quotes."""
    lines = [line[:1000] for line in output.splitlines()]
    own, quoted = [], []
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if _GUTTER.match(line) or _CARET.match(following) or _SAYS_THE_SOURCE.search(line):
            quoted.append(line)
        else:
            own.append(line)
    return own, "\n".join(quoted)
