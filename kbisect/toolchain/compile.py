"""Running the steps that compile one unit, and telling what came of them."""

import os
import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided
from kbisect.base.files import blame_the_machine_first
from kbisect.model.unit import Command, Compiled, Diagnostic
from kbisect.toolchain import messages

KEPT_OUTPUT = 16 << 10
OVERLOADED = 8  # runnable processes for each core


@dataclass(frozen=True)
class Step:
    argv: list[str]
    stage: str  # "preprocess", "compile", "assemble" or "objtool"


def compile_unit(
    command: Command,
    steps: Callable[[Command, Path], list[Step]],
    variables: Mapping[str, str],
    timeout: int,
    cache: Cache,
) -> Compiled:
    with cache.scratch() as scratch:
        output = scratch / Path(command.unit).name
        env = os.environ | {"LC_ALL": "C", "TMPDIR": str(scratch), **variables}

        def attempt(command: Command) -> Compiled | None:
            output.unlink(missing_ok=True)
            for step in steps(command, output):
                if step.stage == "objtool" and (failure := _check_object(output, command.oracle_object)):
                    return failure
                result = process.run(step.argv, cwd=command.folder, env=env, timeout=timeout)
                if not result.ok:
                    return Compiled("", _diagnose(step, result), step.stage, result.output[:KEPT_OUTPUT])
            return None if command.tail else _check_object(output, command.oracle_object)

        failure = attempt(command)
        ran_to_the_end = failure and failure.errors[0].message not in messages.VAGUE
        if failure and ran_to_the_end and ("-Werror" in failure.output or "-Werror" in command.flags):
            lenient = [flag for flag in command.flags if not flag.startswith("-Werror")]
            failure = attempt(replace(command, flags=lenient))
        if failure:
            blame_the_machine_first(scratch, failure.output)
            return failure
        return Compiled(cache.keep_object(output))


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
