"""Writes a test case into a folder, with the test.sh that builds and runs it."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from kbisect.compiler.candidate import Candidate
from kbisect.compiler.userland import runner
from kbisect.explain.reproduce.check_script import compile_lines
from kbisect.model.program import Program
from kbisect.model.unit import Command

SOURCE, MAIN, SCRIPT = "test.c", "test-main.c", "test.sh"
CPU_SECONDS = 2  # a test case that needs more hangs

_HEAD = """\
#!/bin/sh
# sh test.sh. CANDIDATE may name another compiler.
# {meaning}
# Exits 0 if the test passes, 1 if it fails, and 2 if it cannot tell.
"""
_FOR_REAL = """\
export LC_ALL=C
default={program}
here=$(cd "$(dirname -- "$0")" && pwd) && work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT || exit 2
cp -- "$here"/{source} "$work"/{file_name} && cd "$work" || exit 2
{steps} || exit 2
{link} -o test || exit 2
ulimit -c 0 && ulimit -t {seconds} || exit 2
{run}
case $? in 0) exit 0 ;; 126 | 127) exit 2 ;; *) exit 1 ;; esac
"""
_EMULATED = """\
kbisect check {finding} ${{CANDIDATE:+--cc "$CANDIDATE"}}
case $? in 0) exit 0 ;; 1) exit 1 ;; *) exit 2 ;; esac
"""


def command_for(program: Program, folder: Path) -> Command:
    return Command("test.o", folder, program.flags, f"./{program.file_name}")


def for_real(program: Program, candidate: Candidate, archives: Sequence[str]) -> str:
    """Give a script that builds and runs a test case. `archives` has the candidate's own runtime library."""
    steps = compile_lines(candidate, command_for(program, Path()))
    if program.main:
        steps.append(f'{shlex.join([*candidate.oracle, *main_flags(program)])} -c "$here"/{MAIN} -o main.o')
    objects = ["candidate.o", *["main.o"] * bool(program.main), *archives]
    apart = f" and {MAIN} with the oracle" if program.main else ""
    meaning = f"It builds {SOURCE} with the candidate{apart}, and runs the result."
    return _HEAD.format(meaning=meaning) + _FOR_REAL.format(
        program=shlex.quote(candidate.words[0]),
        source=SOURCE,
        file_name=shlex.quote(program.file_name),
        steps=" &&\n    ".join(steps),
        link=shlex.join(link_command(candidate, objects)),
        seconds=CPU_SECONDS,
        run=f"{runner(candidate.arch)} ./test".strip(),
    )


def emulated(finding_id: str) -> str:
    """Give a script that has kbisect run a finding's stored test case in the emulator."""
    meaning = "It runs the stored test case in the emulator, as it needs privileges or was made elsewhere."
    return _HEAD.format(meaning=meaning) + _EMULATED.format(finding=shlex.quote(finding_id))


def main_flags(program: Program) -> list[str]:
    """Give the oracle's flags for `main`. Only when it optimizes does it rely on all of the ABI."""
    return [*program.flags, "-O2", "-w"]


def link_command(candidate: Candidate, objects: Sequence[str]) -> list[str]:
    return [*candidate.oracle, "-static", "-Wl,-z,noexecstack", *objects, "-lm"]


def save(program: Program, script: str, folder: Path) -> None:
    for name, text in ((SOURCE, program.source), (MAIN, program.main), (SCRIPT, script)):
        if text:
            (folder / name).write_bytes(os.fsencode(text))
