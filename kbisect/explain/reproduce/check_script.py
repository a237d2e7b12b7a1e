"""Writes and runs check.sh, which tries a small C file on the candidate.

Slicing, reducing and the user all run that script.
"""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from kbisect.base import process
from kbisect.compiler import messages
from kbisect.compiler.candidate import Candidate
from kbisect.compiler.flags import without_preprocessing
from kbisect.model.unit import Command

SCRIPT = "check.sh"
GONE, STILL_THERE, CANNOT_TELL = range(3)
STRICT = ("-Werror=implicit-function-declaration", "-Werror=implicit-int")

_TEMPLATE = """\
#!/bin/sh
# sh check.sh [FILE], where FILE is slice.c unless you give another. CANDIDATE may name another compiler.
# {meaning}
# Exits 0 if that is not so, 1 if it is, and 2 if it cannot tell.
export LC_ALL=C
default={program}
work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT || exit 2
cp -- "${{1:-$(dirname -- "$0")/slice.c}}" "$work"/{source} && cd "$work" || exit 2
oracle() {{
    {oracle}
}}
candidate() {{
    {candidate}
}}
{test}
"""


@dataclass(frozen=True)
class Check:
    """What a check script tests for, as a sentence and as shell code."""

    meaning: str
    test: str  # shell
    runs_tail: bool = False  # also run what the build runs on the object, such as objtool


def for_preprocessed(command: Command, source: str) -> Command:
    """Adapt a unit's command to a file that is preprocessed already."""
    return replace(command, flags=without_preprocessing(command.flags), source=source)


def source_name(command: Command) -> str:
    """Give the name for a copy of the unit's source. It keeps the unit's own, which a compiler may go by."""
    return PurePosixPath(command.source).with_suffix(".c").name


def compile_lines(candidate: Candidate, command: Command) -> list[str]:
    """Give the shell commands that make candidate.o. The compiler is $CANDIDATE, or else $default."""
    lines = []
    for step in candidate.steps(command, Path("candidate.o")):
        program = '"${CANDIDATE:-$default}"' if step.stage == "compile" else shlex.quote(step.argv[0])
        lines.append(f"timeout --foreground {candidate.timeout} {program} {shlex.join(step.argv[1:])}")
    return lines


def render(check: Check, candidate: Candidate, command: Command) -> str:
    """Give the text of check.sh for one check on one unit."""
    command = for_preprocessed(command, f"./{source_name(command)}")
    steps = compile_lines(candidate, replace(command, tail=""))
    if check.runs_tail:
        tail = f"cd {shlex.quote(str(command.folder))} && sh -c {shlex.quote(command.tail)}"
        steps.append(f'({tail} sh "$work/candidate.o")')
    return _TEMPLATE.format(
        meaning=check.meaning,
        program=shlex.quote(candidate.words[0]),
        source=shlex.quote(source_name(command)),
        oracle=shlex.join(
            [*candidate.oracle, *command.flags, *STRICT, "-c", "-o", "oracle.o", command.source]
        ),
        candidate=" &&\n    ".join(steps),
        test=check.test,
    )


def run(script: Path, source: Path) -> process.Result:
    return process.run(["/bin/sh", script, source], cwd=script.parent, keep_tail=True)


def same_error(message: str, stage: str) -> Check | None:
    """Give a check for the same compile error; None if a script cannot tell it from any other."""
    if message == messages.CRASHED:
        shows = f"[ $status -gt 128 ] || grep -Eq {shlex.quote(messages.CRASH_WORDS)} said"
    elif message == messages.TIMED_OUT:
        shows = "[ $status = 124 ]"
    elif message not in messages.VAGUE and (words := re.findall("[A-Za-z_]+", message)):
        shows = f"grep -aq '{'.*'.join(words)}' said"  # numbers and paths may differ, as within a finding
    else:
        return None
    test = f"candidate >said 2>&1 && exit 0\nstatus=$?\ncat said\n{shows} || exit 2\n"
    return Check(
        "The oracle accepts the file, and the candidate fails as it did on the unit.",
        test + "oracle 2>said || { cat said; exit 2; }\nexit 1",
        runs_tail=stage == "objtool",
    )


def same_difference(candidate: Candidate, message: str, compiled: Path, oracle: Path) -> Check | None:
    """Give a check for a link error, by a symbol, relocation or section that only one of the objects has.

    `compiled` is the candidate's object. Gives None if the message names no such thing.
    """
    nm, objdump = (candidate.arch.tool(name) for name in ("nm", "objdump"))
    listers = ([nm, "-u"], [nm, "-g", "--defined-only"], [objdump, "-r"], [objdump, "-h"])
    names = re.findall(r"[`']([\w.$]+)'|\b(R_\w+)|symbol: ([\w.$]+)", message)
    for lister in listers:
        listings = [
            set(re.findall(r"[\w.$]+", process.run([*lister, path]).output)) for path in (compiled, oracle)
        ]
        for name in ("".join(groups) for groups in names):
            if (name in listings[0]) != (name in listings[1]):
                has, lacks = ("candidate", "oracle")[:: 1 if name in listings[0] else -1]
                shows = f'shows() {{ {shlex.join(lister)} "$1" | grep -qFw -- {shlex.quote(name)}; }}'
                differs = f"shows {has}.o && ! shows {lacks}.o && exit 1"
                return Check(
                    f"`{shlex.join(lister)}` shows {name} in the {has}'s object, and not in the {lacks}'s.",
                    f"{shows}\ncandidate && oracle || exit 2\n{differs}\nexit 0",
                )
    return None


def same_code(candidate: Candidate, functions: Sequence[str], checksum: str) -> Check:
    """Give a check that the code of these functions still has this checksum.

    The script prints the checksum that it finds, which is how a caller first learns it.
    """
    objdump = f"{candidate.arch.tool('objdump')} -d --no-show-raw-insn"
    test = f"""\
candidate || exit 2
code=$(for name in {shlex.join(functions)}; do
    {objdump} --disassemble="$name" candidate.o
done | sed -n 's/ *<.*//; s/^ *[0-9a-f]*:\\t//p' | cksum)
echo "$code"
[ "$code" != {shlex.quote(checksum)} ]"""
    return Check("The candidate still emits the same instructions. Only `kbisect recheck` shows a fix.", test)
