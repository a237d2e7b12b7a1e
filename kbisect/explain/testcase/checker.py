"""Runs stored test cases with today's candidate. They are untrusted, so they run only in the emulator."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from kbisect.base import process
from kbisect.base.errors import Undecided
from kbisect.base.pool import Pool
from kbisect.base.progress import Progress
from kbisect.base.trouble import raise_if_machine_fault
from kbisect.compiler.candidate import Candidate
from kbisect.compiler.flags import takes_an_empty_file
from kbisect.compiler.messages import compile_errors
from kbisect.emulate.errors import CannotCompare
from kbisect.emulate.native import build_core
from kbisect.explain.compare.connection import Connection
from kbisect.explain.compare.messages import RuntimeFor
from kbisect.explain.testcase import script
from kbisect.explain.testcase.untrusted import why_unsafe
from kbisect.model.program import Program, Ran
from kbisect.model.unit import without_include_paths

TROUBLE = "perhaps trouble with the machine"
MOST_SECONDS = 30  # for one compile
MOST_BYTES = 16 << 20  # of a file that it writes
_TOO_LARGE = re.compile(r"File (size limit|too large)|[Oo]ut of memory|memory exhausted")
_LIMITS = ("prlimit", f"--fsize={MOST_BYTES}", f"--data={4 << 30}", "--")
_NO_CANARY = "-fno-stack-protector"  # a canary may lie in memory that only a real system sets up


@dataclass(frozen=True)
class _Emulate:
    """A job for a worker, which runs one object."""

    candidate: Candidate
    flags: Sequence[str]
    path: Path

    def run(self, runtime_for: RuntimeFor) -> Ran:
        from kbisect.emulate.program import run_program  # only a worker needs the emulator

        try:
            runtime = runtime_for(self.candidate, self.flags)
        except CannotCompare as error:
            return Ran(None, str(error))
        return run_program(runtime, self.path, self.candidate.cache, self.path.parent)


@dataclass(frozen=True)
class Checker:
    """Runs test cases with one candidate. It needs no subject and no baseline."""

    candidate: Candidate
    jobs: int = 1

    def check(self, programs: Sequence[Program]) -> list[Ran]:
        """Compile and run each test case. One that cannot be built has neither passed nor failed."""
        cache, results = self.candidate.cache, [Ran(None, "")] * len(programs)
        if not programs:
            return []
        build_core(cache)
        workers = min(self.jobs, len(programs))

        def work(first: int) -> None:
            with closing(Connection(cache)) as connection:
                for index in range(first, len(programs), workers):
                    results[index] = self.check_one(programs[index], connection)
                    progress.advance()

        with Progress("checking test cases", len(programs), work=len(programs)) as progress:
            Pool(workers).map(work, range(workers))
        if self.candidate.identity and self.candidate.has_changed():
            return [Ran(None, "the candidate changed meanwhile")] * len(programs)
        return results

    def check_one(self, program: Program, connection: Connection) -> Ran:
        if why := why_unsafe(program):
            return Ran(None, f"it is not compiled, as {why}")
        with self.candidate.cache.scratch() as scratch:
            try:
                if why := self._build(program, scratch):
                    return Ran(None, why)
                path = scratch / ("both.o" if program.main else "candidate.o")
                return connection.call(_Emulate(self.candidate, program.flags, path))
            except CannotCompare as error:
                return Ran(None, str(error))
            except Undecided as error:  # a test case can make a compiler say anything, so only it is lost
                return Ran(None, f"{TROUBLE}: {error}")

    def _build(self, program: Program, folder: Path) -> str:
        """Build a test case's object in a folder. Give the reason if that fails."""
        candidate = self.candidate
        (folder / program.file_name).write_text(program.source)
        argv = (*candidate.argv([_NO_CANARY]), "-c")
        plain = [_NO_CANARY] * takes_an_empty_file(argv, ".c", candidate.identity, candidate.cache)
        command = script.command_for(program.but(flags=[*program.flags, *plain]), folder)
        steps = [("the candidate", step.argv) for step in candidate.steps(command, folder / "candidate.o")]
        if program.main:
            (folder / "main").mkdir()
            (folder / "main" / script.MAIN).write_text(program.main)
            flags = [*script.main_flags(program), _NO_CANARY]
            steps.append(
                ("the oracle", [*candidate.oracle, *flags, "-c", f"main/{script.MAIN}", "-o", "main.o"])
            )
            steps.append(("ld", [candidate.arch.tool("ld"), "-r", "candidate.o", "main.o", "-o", "both.o"]))
        env = without_include_paths() | {"TMPDIR": str(folder)}
        for who, step in steps:
            result = process.run([*_LIMITS, *step], cwd=folder, env=env, timeout=MOST_SECONDS)
            if not result.ok:
                if any(path.stat().st_size >= MOST_BYTES for path in folder.iterdir()) or _TOO_LARGE.search(
                    result.output
                ):
                    return f"{who} does not build it within the limits of size and memory"
                raise_if_machine_fault(result, folder, "compiling a test case")
                why = (
                    f"it takes over {MOST_SECONDS} s"
                    if result.timed_out
                    else compile_errors(result.output)[0].text
                )
                return f"{who} does not build it: {why}"
        return ""
