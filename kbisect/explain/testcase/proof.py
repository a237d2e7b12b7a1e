"""Proves a test case: sound compilers of two families pass it, and the candidate fails it (rule 17)."""

import os
import shlex
import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kbisect.base import process
from kbisect.base.errors import MissingTool
from kbisect.base.redaction import redacted_command
from kbisect.base.text import one_line
from kbisect.base.trouble import raise_if_machine_fault
from kbisect.compiler import packages
from kbisect.compiler.candidate import Candidate
from kbisect.compiler.messages import compile_errors
from kbisect.compiler.references import reference_compilers
from kbisect.compiler.runtime import find_runtime
from kbisect.compiler.userland import runner
from kbisect.explain.compare.connection import Connection
from kbisect.explain.reproduce import check_script
from kbisect.explain.reproduce.formatting import formatted, require_formatter
from kbisect.explain.testcase import script
from kbisect.explain.testcase.checker import Checker
from kbisect.explain.testcase.compose import APART, Draft
from kbisect.explain.testcase.errors import NoTestCase
from kbisect.explain.testcase.order import open_orders
from kbisect.explain.testcase.trial import UNDEFINED, sound_compiler, warnings_in
from kbisect.explain.testcase.untrusted import why_unsafe
from kbisect.model.program import Program, Standing
from kbisect.model.unit import without_include_paths
from kbisect.reduce.tokens import ASSEMBLY, TOKEN

_SHADOW_OFFSETS = {4: 0x2000_0000, 8: 0x7FFF_8000}  # by the size of a pointer
_UBSAN = ["-fsanitize=undefined,float-cast-overflow", "-fno-sanitize=shift-base"]
_ASAN = [
    *("-fsanitize=kernel-address", "-fsanitize-address-use-after-scope", "--param=asan-stack=1"),
    *("--param=asan-globals=1", "--param=asan-instrumentation-with-call-threshold=0"),
]
_PATTERN = "-ftrivial-auto-var-init=pattern"
_CHECKED = [f"--redefine-sym={name}=checked_{name}" for name in ("memcpy", "memmove", "memset")]
_KERNELS_ABI = (
    "-mabi=",
    "-mregparm=",
    "-mcmodel=kernel",
    "-msoft-float",
    "-mfloat-abi=",
)  # not the C library's
_PRIVILEGED = (signal.SIGILL, signal.SIGSEGV, signal.SIGTRAP)


@dataclass(frozen=True)
class _SoundBuild:
    """One of the builds that must pass a test case."""

    family: str
    name: str
    flags: Sequence[str]


@dataclass(frozen=True)
class Prover:
    """Builds and runs the test cases that this machine has made, with one candidate."""

    candidate: Candidate

    def require_tools(self) -> None:
        """Raise MissingTool, with the command that installs it, if something is missing."""
        arch = self.candidate.arch
        reference_compilers(self.candidate)
        require_formatter()
        packages.require_all(packages.missing(dict.fromkeys(filter(None, [runner(arch)]), "qemu-user"), ()))
        if not os.path.isabs(process.output_of([*self.candidate.oracle, "-print-file-name=libc.a"])):
            cure = packages.install_command([arch.libc if runner(arch) else "libc6-dev"])
            raise MissingTool(f"a test case needs the C library for {arch.name}; run: {cure}")

    @cached_property
    def _archives(self) -> Sequence[str]:
        return find_runtime(self.candidate).archives

    def script_for(self, program: Program) -> str:
        return script.for_real(program, self.candidate, self._archives)

    def prove(self, draft: Draft, blank: Program, connection: Connection) -> tuple[Program, Standing]:
        """Give a draft as a test case, in one file if it fails so. Raise NoTestCase if it does not hold.

        It must first fail with `main` from the oracle, so that the fault is not in how `main` is compiled.
        """
        if open_orders(draft.code):
            raise NoTestCase("it may rest on an order of evaluation that C leaves open")
        apart = self.in_two_files(draft, blank)
        standing = self._standing(apart, connection)
        self._require_failure(apart, standing, connection)
        for attribute in ("noinline", "noinline, weak"):
            text = draft.whole.replace(APART, f"__attribute__(({attribute}))")
            whole = blank.but(source=self._finished(text, blank, False))
            with suppress(NoTestCase):
                self._require_failure(whole, standing, connection)
                if self._standing(whole, connection) == standing:
                    return whole, standing
        return apart, standing

    def in_two_files(self, draft: Draft, blank: Program) -> Program:
        """Give a draft as a test case whose `main` is for the oracle."""
        return blank.but(source=self._finished(draft.code, blank, True), main=formatted(draft.main))

    def passes(self, apart: Program, content: str) -> bool:
        """Say whether a test case in two files really passes with this object in the place of its code."""
        with self.candidate.cache.scratch() as scratch:
            script.save(apart, "", scratch)
            objects = ["main.o", str(self.candidate.cache.object_path(content)), *self._archives]
            steps = [
                [*self.candidate.oracle, *script.main_flags(apart), "-c", script.MAIN, "-o", "main.o"],
                [*script.link_command(self.candidate, objects), "-o", "test"],
            ]
            return self._run_steps(steps, scratch).ok and self._run_test(scratch).ok

    def _finished(self, text: str, blank: Program, has_main_apart: bool) -> str:
        """Format a test case, under a comment that says where it comes from and how to build it."""
        own = redacted_command(shlex.join(self.candidate.own_flags)).replace("*/", "* /")
        lines = [
            f"Reduced from {blank.function}() in {blank.file_name}. It exits 0 if the code is right.",
            f"Flags for {self.candidate.arch.name}: {' '.join(blank.flags)}",
            *[f"The candidate also has: {own}"] * bool(own),
            *[f"Link it with {script.MAIN}, built by the oracle at -O2."] * has_main_apart,
        ]
        comment = "\n * ".join(ascii(line)[1:-1] for line in lines)
        return formatted(f"/* {comment} */\n{text}")

    def _standing(self, program: Program, connection: Connection) -> Standing:
        """Say where the sound builds pass a test case. Raise NoTestCase if they pass it nowhere."""
        if why := why_unsafe(program):
            raise NoTestCase(f"it could not be stored, as {why}")
        with self.candidate.cache.scratch() as scratch:
            script.save(program, "", scratch)
            if signs := set(UNDEFINED) & {
                *warnings_in(self.candidate, program.flags, scratch / script.SOURCE)
            }:
                raise NoTestCase(f"Clang warns of {min(signs)} in it")
            standing: Standing = "runs" if self._runs_for_real(program, scratch) else "emulated"
        # `check` must get the same results. For a test case that cannot run, they are all the proof there is.
        for family in ("gcc", "clang") if standing == "emulated" else ("gcc",):
            ran = Checker(sound_compiler(self.candidate, family)).check_one(program, connection)
            if not ran.passed:
                raise NoTestCase(f"in the emulator, {family} does not pass it: {ran.said}")
        return standing

    def _require_failure(self, program: Program, standing: Standing, connection: Connection) -> None:
        ran = Checker(self.candidate).check_one(program, connection)
        if ran.passed is not False:
            raise NoTestCase("the candidate passes it" if ran.passed else ran.said)
        if standing == "runs":
            with self.candidate.cache.scratch() as scratch:
                script.save(program, self.script_for(program), scratch)
                result = process.run(["/bin/sh", script.SCRIPT], cwd=scratch, keep_tail=True)
                if result.status != check_script.STILL_THERE:
                    why = "passes it" if result.ok else f"cannot build it: {result.last_line}"
                    raise NoTestCase(f"outside the emulator, the candidate {why}")

    def _sound_builds(self) -> Iterator[_SoundBuild]:
        for family, name in (("gcc", "GCC"), ("clang", "Clang")):
            yield from (_SoundBuild(family, f"{name} at {level}", [level]) for level in ("-O2", "-O0"))
        offset = f"-fasan-shadow-offset={_SHADOW_OFFSETS[self.candidate.arch.emulator.word]:#x}"
        yield _SoundBuild("gcc", "GCC with ASan", ["-O0", *_ASAN, offset, "-fno-builtin"])
        yield _SoundBuild("gcc", "GCC with UBSan", ["-O0", *_UBSAN, "-fsanitize-undefined-trap-on-error"])
        checks = [*_UBSAN, "-fno-sanitize=function", "-fsanitize-trap=all", _PATTERN]
        yield _SoundBuild("clang", "Clang with UBSan", ["-O0", *checks])

    def _runs_for_real(self, program: Program, folder: Path) -> bool:
        """Require that each sound build passes. Give False if the code needs what only the kernel has."""
        has_assembly = not set(ASSEMBLY).isdisjoint(TOKEN.findall(program.source))
        has_own_abi = any(flag.startswith(_KERNELS_ABI) for flag in program.flags)
        for number, build in enumerate(self._sound_builds()):
            built = self._build(program, build, folder)
            if not built.ok and build.flags[0] == "-O0":  # assembly may need a constant that only -O1 finds
                built = self._build(program, replace(build, flags=["-O1", *build.flags[1:]]), folder)
            result = self._run_test(folder) if built.ok else built
            is_refused = has_assembly and result.signal in _PRIVILEGED
            if number == 0 and not result.ok and (is_refused or has_own_abi):
                return False
            if not result.ok:
                why = one_line(result.last_line if built.ok else compile_errors(built.output)[0].text)
                raise NoTestCase(f"{build.name} does not {'pass' if built.ok else 'build'} it: {why}")
        return True

    def _build(self, program: Program, build: _SoundBuild, folder: Path) -> process.Result:
        """Build a test case as `test`, and give the result of the last step or of the one that failed."""
        sources = [script.SOURCE, *[script.MAIN] * bool(program.main)]
        objects = [name.replace(".c", ".o") for name in sources]
        steps = [
            [
                *sound_compiler(self.candidate, build.family).argv(program.flags),
                *build.flags,
                "-w",
                "-c",
                *sources,
            ]
        ]
        if _ASAN[0] in build.flags:
            steps += [[self.candidate.arch.tool("objcopy"), *_CHECKED, name] for name in objects]
            offset = _SHADOW_OFFSETS[self.candidate.arch.emulator.word]
            objects += [f"-DSHADOW_OFFSET={offset}", str(Path(__file__).with_name("address.c"))]
        steps.append([*script.link_command(self.candidate, objects), "-o", "test"])
        return self._run_steps(steps, folder)

    def _run_test(self, folder: Path) -> process.Result:
        """Run `test`. The lower limit ends it with SIGXCPU, so a SIGKILL comes from outside (rule 10)."""
        limits = ("prlimit", f"--cpu={script.CPU_SECONDS}:{script.CPU_SECONDS * 10}", "--core=0", "--")
        argv = [*limits, *filter(None, [runner(self.candidate.arch)]), "./test"]
        if not (result := process.run(argv, cwd=folder, timeout=60)).ok:
            raise_if_machine_fault(replace(result, output=""), folder, "running a test case")
        return result

    def _run_steps(self, steps: Sequence[Sequence[str]], folder: Path) -> process.Result:
        env = without_include_paths() | {"TMPDIR": str(folder)}
        for argv in steps:
            if not (result := process.run(argv, cwd=folder, env=env, timeout=self.candidate.timeout)).ok:
                raise_if_machine_fault(result, folder, "building a test case")
                break
        return result
