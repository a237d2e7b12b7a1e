"""Tells trouble with the machine from a failure that the candidate caused."""

import re
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path

from kbisect.base.errors import Undecided
from kbisect.base.process import Result

LOW_DISK_BYTES = 32 << 20
SIGNALS_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)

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
_STRING = re.compile(r"""\".*?"|(?<!\w)[`'\u2018].*?[`'\u2019]|/\*.*?\*/""")
_REMARK = re.compile(r"\b(warning|note): ")
_GUTTER = re.compile(r" *\d* +\|")
_CARET = re.compile(r"[ \t~]*\^[ ~]*$")
_SAYS_THE_SOURCE = re.compile(r"#\s*(error|warning|pragma)|static.assert|attribute (error|warning)")


def is_disk_low(folder: Path) -> bool:
    return shutil.disk_usage(folder).free < LOW_DISK_BYTES


def raise_if_machine_fault(result: Result, folder: Path, task: str) -> None:
    """Raise Undecided if a tool failed because of the machine, such as a full disk or a missing program.

    Call it before holding a failure against the candidate. `task` follows "while", as in "linking".
    """
    lines = [line[:1000] for line in result.output.splitlines()]

    def says(sign: re.Pattern[str]) -> str:
        """Give the first line in which the tool itself, not source that it quotes, matches `sign`."""
        for index, line in enumerate(lines):
            found = sign.search(line) and sign.search(_STRING.sub("''", line))
            if found and not _quotes_source(lines, index) and not _REMARK.search(line):
                # A tool that repeats the source's words, as for #error, goes on to quote the line with them.
                below = "".join(lines[index + 1 : index + 2])
                if not (found[0] in below and _quotes_source(lines, index + 1)):
                    return line.strip()[:120]
        return ""

    if says(_DISK_FULL) or is_disk_low(folder):
        raise Undecided(
            f"the disk that holds {folder} is full, while {task}; free space or run `kbisect cache prune`"
        )
    if line := says(_EXHAUSTED):
        raise Undecided(f"memory or processes ran out while {task} ({line}); lower -j, or raise the limit")
    ended_by_us = result.timed_out or result.flooded
    if says(_KILLED) or (not ended_by_us and result.signal in SIGNALS_FROM_OUTSIDE):
        raise Undecided(f"something killed a tool while {task}; if memory ran out, lower -j")
    if (line := says(_MISSING_PART)) or result.status in (126, 127):
        raise Undecided(f"a program could not start while {task} ({line or result.last_line}); install it")


def _quotes_source(lines: Sequence[str], index: int) -> bool:
    """Say whether a line of a tool's output repeats text from the source."""
    below = "".join(lines[index + 1 : index + 2])
    return bool(_GUTTER.match(lines[index]) or _CARET.match(below) or _SAYS_THE_SOURCE.search(lines[index]))
