"""Runs the steps that compile one unit, and tells whether a failure is the candidate's fault."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from kbisect.base import process
from kbisect.base.errors import Undecided
from kbisect.base.redaction import redacted_output
from kbisect.base.trouble import raise_if_machine_fault
from kbisect.binary.elf import object_problem
from kbisect.compiler import messages
from kbisect.model.unit import Command, Compiled, Diagnostic

if TYPE_CHECKING:
    from kbisect.compiler.candidate import Candidate

KEPT_OUTPUT = 16 << 10
LOUD_OUTPUT_LIMIT = 256 << 20
_ABNORMAL_ENDS = (messages.CRASHED, messages.TIMED_OUT, messages.FLOODED)


@dataclass(frozen=True)
class CompileStep:
    """One of the commands that compile a unit."""

    argv: list[str]
    stage: str  # "preprocess", "compile", "assemble" or "objtool"


# The candidate's key and the message of each error that came twice while the oracle compiled the unit.
# On other units such an error is believed without a second try.
_repeatable: set[tuple[str, str]] = set()


def compile_unit(compiler: "Candidate", command: Command, output: Path) -> Compiled:
    """Compile a unit, and give its errors. If there are none, the object is at `output`.

    A doubtful failure is tried again, after checking that the oracle still compiles the unit. One that
    may be due to -Werror is tried again without it.
    """
    compiled, is_certain = attempt(compiler, command, output)
    if compiled.errors and not is_certain:
        message = compiled.errors[0].message
        _require_oracle_compiles(compiler, command, output)
        compiled, _ = attempt(compiler, command, output)
        if not compiled.errors:
            return Compiled(transient_error=message)
        if compiled.errors[0].message == message and message not in messages.VAGUE:
            _repeatable.add((compiler.key, message))
    if not compiled.errors or compiled.errors[0].message in _ABNORMAL_ENDS:
        return compiled
    if "-Werror" in compiled.output or "-Werror" in command.flags:
        command = replace(command, flags=[flag for flag in command.flags if not flag.startswith("-Werror")])
        compiled, _ = attempt(compiler, command, output)
    if compiled.stage == "compile":
        compiler.check_flags(command)
    return compiled


def attempt(compiler: "Candidate", command: Command, output: Path) -> tuple[Compiled, bool]:
    """Run the steps once. Give the result, and whether a failure is certain to be the candidate's fault."""
    output.unlink(missing_ok=True)
    for step in compiler.steps(command, output):
        if step.stage == "objtool" and (failure := _check_object(output, command.oracle_object)):
            return failure, False
        result = _run(step.argv, compiler, command, output)
        if not result.ok:
            errors = _diagnose(result)
            is_certain = (
                not result.slept if result.timed_out else (compiler.key, errors[0].message) in _repeatable
            )
            return Compiled("", errors, step.stage, result.output[:KEPT_OUTPUT]), is_certain
    failure = None if command.tail else _check_object(output, command.oracle_object)
    return failure or Compiled(), False


def _require_oracle_compiles(compiler: "Candidate", command: Command, output: Path) -> None:
    argv = [*compiler.oracle_argv(command), "-c", "-o", str(output), command.source]
    result = _run(argv, compiler, command, output)
    if not result.ok:
        why = (
            "it timed out; raise compile_timeout"
            if result.timed_out
            else f"{result.last_line}; check the machine"
        )
        raise Undecided(f"the oracle too now fails on {command.unit}: {why}")


def _run(argv: list[str], cc: "Candidate", command: Command, output: Path) -> process.Result:
    env = command.environment | {"TMPDIR": str(output.parent), **cc.switch.env}
    limit = LOUD_OUTPUT_LIMIT if cc.switch.is_loud else process.OUTPUT_LIMIT
    result = process.run(argv, cwd=command.folder, env=env, timeout=cc.timeout, limit=limit)
    if not result.ok:
        result = replace(result, output=redacted_output(result.output, [shlex.join(cc.words)]))
        raise_if_machine_fault(result, output.parent, f"compiling {command.unit}")
    return result


def _diagnose(result: process.Result) -> list[Diagnostic]:
    if result.timed_out:
        return [Diagnostic(messages.TIMED_OUT, messages.TIMED_OUT)]
    if result.flooded:
        return [Diagnostic(messages.FLOODED, f"{messages.FLOODED}, past {process.OUTPUT_LIMIT >> 20} MiB")]
    if result.signal or messages.crashed(result.output):
        return [Diagnostic(messages.CRASHED, messages.CRASHED)]
    return messages.compile_errors(result.output)


def _check_object(path: Path, oracle_object: Path) -> Compiled | None:
    """Give a failed result if the output is no object for this unit; None if it is one."""
    problem = object_problem(path, oracle_object)
    if not problem:
        return None
    return Compiled(
        "", [Diagnostic(messages.BAD_OBJECT, f"{messages.BAD_OBJECT}: {problem}")], "compile", problem
    )
