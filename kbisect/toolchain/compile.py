"""Compiling one unit with the candidate, by replaying Kbuild's command."""

import os
import signal
from dataclasses import replace
from pathlib import Path

import msgspec

from kbisect import process
from kbisect.cache import Cache
from kbisect.errors import Undecided
from kbisect.files import blame_the_machine_first, file_digest
from kbisect.kernel.baseline import Baseline
from kbisect.kernel.units import Command
from kbisect.toolchain import messages
from kbisect.toolchain.candidate import Candidate, Step
from kbisect.toolchain.messages import Diagnostic

KEPT_OUTPUT = 16 << 10
OVERLOADED = 8  # runnable processes for each core


class Compiled(msgspec.Struct, frozen=True):
    object: str = ""  # its digest, if it compiled
    errors: list[Diagnostic] = []
    stage: str = ""  # the step that failed
    output: str = ""


def object_path(cache: Cache, digest: str) -> Path:
    return cache.path("objects", f"{digest}.o")


def compile_unit(
    candidate: Candidate, baseline: Baseline, cache: Cache, unit: str, tree: Path | None = None
) -> Compiled:
    """The object goes into the cache under its own digest, which says nothing about who made it."""
    command = baseline.command(unit)
    with cache.scratch() as scratch:
        output = scratch / Path(unit).name
        failure = _replay(candidate, unit, command, output, tree or baseline.tree)
        ran_to_the_end = failure and failure.errors[0].message not in messages.VAGUE
        if failure and ran_to_the_end and ("-Werror" in failure.output or "-Werror" in command.flags):
            lenient = [flag for flag in command.flags if not flag.startswith("-Werror")]
            failure = _replay(candidate, unit, replace(command, flags=lenient), output, tree or baseline.tree)
        if failure:
            blame_the_machine_first(scratch, failure.output)
            return failure
        digest = file_digest(output)
        output.replace(object_path(cache, digest))
        return Compiled(digest)


def _replay(candidate: Candidate, unit: str, command: Command, output: Path, tree: Path) -> Compiled | None:
    env = os.environ | {"LC_ALL": "C", "TMPDIR": str(output.parent)} | candidate.switch.env
    output.unlink(missing_ok=True)
    for step in candidate.steps(command, output):
        if step.stage == "objtool" and (failure := _check_object(output, tree / unit)):
            return failure
        result = process.run(step.argv, cwd=tree, env=env, timeout=candidate.timeout)
        if not result.ok:
            return Compiled("", _diagnose(step, result), step.stage, result.output[:KEPT_OUTPUT])
    return None if command.tail else _check_object(output, tree / unit)


def _diagnose(step: Step, result: process.Result) -> list[Diagnostic]:
    if result.timed_out:
        if os.getloadavg()[0] > OVERLOADED * (os.cpu_count() or 1):
            raise Undecided("a compile timed out on an overloaded machine; lower -j or raise compile_timeout")
        return [Diagnostic(messages.TIMED_OUT, messages.TIMED_OUT)]
    if result.flooded:
        return [Diagnostic(messages.FLOODED, f"{messages.FLOODED}, past {process.OUTPUT_LIMIT >> 20} MiB")]
    # A shell between us and the compiler reports a signal as 128 + its number.
    signal_number = -result.status if result.status < 0 else result.status - 128
    if signal_number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        raise Undecided(f"something killed {Path(step.argv[0]).name}; if memory ran out, lower -j")
    if result.status in (126, 127):
        raise Undecided(f"the candidate cannot start a program: {result.last_line}; install it or mend --cc")
    if 0 < signal_number < signal.NSIG or messages.crashed(result.output):
        return [Diagnostic(messages.CRASHED, messages.CRASHED)]
    return messages.compile_errors(result.output)


def _check_object(path: Path, oracle_object: Path) -> Compiled | None:
    from kbisect.toolchain.elf import object_problem

    problem = object_problem(path, oracle_object)
    if not problem:
        return None
    return Compiled(
        "", [Diagnostic(messages.BAD_OBJECT, f"{messages.BAD_OBJECT}: {problem}")], "compile", problem
    )
