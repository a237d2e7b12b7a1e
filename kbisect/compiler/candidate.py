"""Describes the compiler under test, and makes the commands with which it compiles one unit."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import digest, file_digest
from kbisect.binary.canonical import canonical_digest
from kbisect.compiler.compile import LOUD_OUTPUT_LIMIT, CompileStep, compile_unit
from kbisect.compiler.flags import grouped, refused, takes_an_empty_file, without_includes
from kbisect.compiler.identity import identify, script_in_command
from kbisect.compiler.profile import Profile, choose_profile
from kbisect.compiler.standard import standard_of
from kbisect.model.arch import Architecture
from kbisect.model.unit import Command, Compiled, Switch

if TYPE_CHECKING:
    from kbisect.compiler.csource import CSource

_NO_SWITCH = Switch("")


@dataclass(frozen=True)
class Candidate:
    """The compiler under test: its command, its profile, and any switch that is applied to it."""

    words: tuple[str, ...]
    profile: Profile
    arch: Architecture
    oracle: tuple[str, ...]
    files: tuple[Path, ...]  # what the user says that it is made of, besides its command
    timeout: int
    cache: Cache
    identity: str = ""
    switch: Switch = _NO_SWITCH

    @property
    def key(self) -> str:
        """A digest of everything about the candidate that can change the result of a compile."""
        return digest(self.identity, self.profile.for_compiling, self.switch, self.timeout)

    @property
    def why_unknown(self) -> str:
        """The reason why the candidate cannot be known by its content; "" if it can."""
        script = "" if self.files else script_in_command(self.words)
        return (
            script
            and f"{script} may run anything, so no earlier compile is reused; list what it runs in `cc_files`"
        )

    @property
    def is_other_family(self) -> bool:
        """Whether the candidate is of another family than the oracle, for which the build chose its flags."""
        return self.profile.position_in(self.oracle) is None

    def _current_identity(self) -> str:
        profile = self.profile
        try:
            return identify(
                self.words,
                self.cache,
                helpers=profile.helpers,
                variables=profile.variables,
                extra_files=self.files,
            )
        except OSError as error:
            raise Undecided(f"cannot read {error.filename} of the candidate; is it being rebuilt?") from None

    def identified(self) -> "Candidate":
        """Give a copy with its identity filled in. Raise if its program or one of its files is missing."""
        if not shutil.which(self.words[0]):
            cure = "make it executable" if os.path.isfile(self.words[0]) else "build it, or mend --cc"
            raise UsageError(f"cannot run the candidate {self.words[0]}; {cure}")
        if missing := [path for path in self.files if not path.exists()]:
            raise UsageError(f"cc_files names {missing[0]}, which does not exist; mend the setting")
        return replace(self, identity=self._current_identity())

    def as_the_oracle(self) -> "Candidate":
        """Give a candidate that runs the oracle's command, with the oracle's profile."""
        profile = choose_profile(None, self.oracle)
        return replace(self, words=self.oracle, files=(), profile=profile).identified()

    def has_changed(self) -> bool:
        return self._current_identity() != self.identity

    @property
    def own_flags(self) -> Sequence[str]:
        """The flags in the user's command for it."""
        return self._program_and_flags()[1]

    @property
    def switches(self) -> Sequence[Switch]:
        """The changes that might cure a finding: dropping each of the user's flags, then the profile's."""
        own = grouped(self.own_flags)
        return [
            *(Switch(f"without {shlex.join(flag)}", drop=[*flag]) for flag in own),
            *self.profile.switches,
        ]

    def switched(self, switch: Switch) -> "Candidate":
        return replace(self, switch=switch)

    def stopping_after(self, passes: int) -> Switch:
        """Give a switch that stops optimizing after so many passes. The profile must have a `pass_limit`."""
        words = self.profile.pass_limit.add if self.profile.pass_limit else []
        return Switch("", add=[word.replace("{n}", str(passes)) for word in words], is_loud=True)

    def list_passes(self, command: Command) -> list[str]:
        """List the passes that run on a unit, in order. The list is empty without a `pass_limit`."""
        if not self.profile.pass_limit:
            return []
        listing = self.switched(self.stopping_after(-1))
        with self.cache.scratch() as scratch:
            argv = [*listing.argv(command.flags), "-S", "-o", str(scratch / "unit.s"), command.source]
            result = process.run(
                argv,
                cwd=command.folder,
                env=command.environment,
                timeout=self.timeout,
                limit=LOUD_OUTPUT_LIMIT,
            )
        return re.findall(self.profile.pass_limit.pattern, result.output, re.M) if result.ok else []

    def preprocessed_texts(self, command: Command) -> Iterator[bytes]:
        return (text for text, _ in self.preprocessed_with_standards(command))

    def preprocessed_with_standards(self, command: Command) -> Iterator[tuple[bytes, str]]:
        """Give the unit after this compiler's preprocessor, if that works, and then after the oracle's.

        Each text comes with the flag for the standard that it is written in.
        """
        for compiler in (self.argv(command.flags), self.oracle_argv(command)):
            if text := self._preprocess(compiler, command):
                yield text, standard_of(compiler, self.cache)

    def parsed_by_oracle(self, command: Command) -> "CSource":
        """Give the unit as the oracle preprocesses it, cut into its declarations."""
        from kbisect.compiler.csource import CSource  # libclang is slow to load

        text, standard = (
            self.preprocessed_by_oracle(command),
            standard_of(self.oracle_argv(command), self.cache),
        )
        with self.cache.scratch() as scratch:
            return CSource(text.encode(), self.arch.triple, scratch, standard)

    def preprocessed_by_oracle(self, command: Command) -> str:
        if not (text := self._preprocess(self.oracle_argv(command), command)):
            raise Undecided(f"the oracle cannot preprocess {command.source}; run `kbisect doctor`")
        return text.decode(errors="replace")

    def _preprocess(self, compiler: Sequence[str], command: Command) -> bytes:
        with self.cache.scratch() as scratch:
            expanded = scratch / "preprocessed"
            argv = [*compiler, "-E", "-o", str(expanded), command.source]
            result = process.run(argv, cwd=command.folder, env=command.environment, timeout=self.timeout)
            text = expanded.read_bytes() if result.ok and expanded.exists() else b""
        return b"" if text.startswith(b"\x7fELF") else text  # some compilers ignore -E

    def compile(self, command: Command) -> Compiled:
        with self.cache.scratch() as scratch:
            output = scratch / Path(command.unit).name
            compiled = compile_unit(self, command, output)
            if compiled.errors:
                return compiled
            return Compiled(self.keep(output, command), transient_error=compiled.transient_error)

    def keep(self, output: Path, command: Command) -> str:
        """Store a compiled object and give its digest, or that of an equivalent one already stored."""
        if file_digest(output) == file_digest(command.oracle_object):  # the oracle's object keeps its digest
            return self.cache.keep_object(output)
        return self.cache.keep_or_reuse_object(output, canonical_digest(output))

    def argv(self, flags: Sequence[str]) -> list[str]:
        """Give the candidate's command with the build's flags, translated as the profile says."""
        program, own = self._program_and_flags()
        own = [word for flag in grouped(own) if [*flag] != self.switch.drop for word in flag]
        build = self._translated(flags)
        return [*program, *((*build, *own) if self.profile.flags_last else (*own, *build)), *self.switch.add]

    def oracle_argv(self, command: Command) -> list[str]:
        """Give the oracle's command with the build's flags, and with warnings off."""
        return [*command.for_oracle(self.oracle), "-w"]

    def _program_and_flags(self) -> tuple[Sequence[str], Sequence[str]]:
        return self.profile.program_and_flags(self.words)

    def _translated(self, flags: Sequence[str]) -> list[str]:
        profile, added = self.profile, []
        if self.is_other_family:
            added, flags = [*map(self.arch.expand, profile.add)], profile.translated(flags, self.arch.name)
        program, _ = self._program_and_flags()
        return added + profile.with_fallbacks(
            flags, lambda flag: self._accepts([*program, *added, *flag, "-c"])
        )

    def _accepts(self, argv: Sequence[str], suffix: str = ".c") -> bool:
        return takes_an_empty_file(tuple(argv), suffix, self.identity, self.cache)

    def check_flags(self, command: Command) -> None:
        """Raise if the candidate refuses a unit's flags, or a step of its profile, even on an empty file.

        A unit that fails because of how kbisect calls the compiler is no finding.
        """
        program, own_words = self._program_and_flags()
        flags = grouped(self.argv(without_includes(command.flags))[len(program) :])
        suffix = Path(command.source).suffix
        bad = refused(flags, lambda some: self._accepts([*program, *chain(*some), "-c"], suffix))
        if own := [flag for flag in bad if flag in grouped(own_words)]:
            raise UsageError(f"the candidate refuses {shlex.join(own[0])} even on an empty file; mend --cc")
        if bad:
            table = "translate" if self.is_other_family else "if_refused"
            entries = ", ".join(f"{json.dumps(flag[0])} = []" for flag in bad[:4])
            raise UsageError(
                f"the candidate refuses {shlex.join(chain(*bad[:4]))} even on an empty file; in its profile "
                f"(see --toolchain), under [{table}], write {entries}, or what it takes instead"
            )
        for step, mode, given in (("assemble", "-S", suffix), ("preprocess", "-c", ".i")):
            is_needed = (getattr(self.switch, step) or getattr(self.profile, step)) == "oracle"
            if is_needed and not self._accepts([*program, mode], given) and self._accepts([*program, "-c"]):
                raise UsageError(
                    f"the candidate refuses {mode} for an empty {given} file; "
                    f'drop {step} = "oracle" from its profile'
                )

    def steps(self, command: Command, output: Path) -> list[CompileStep]:
        """Give the commands that compile a unit. The profile or a switch may give some to the oracle."""
        flags, source = command.flags, command.source
        steps = []
        is_c = source.endswith(".c")
        if (self.switch.preprocess or self.profile.preprocess) == "oracle":
            expanded = str(output.with_suffix(".i" if is_c else ".s"))
            steps.append(CompileStep([*self.oracle, *flags, "-E", "-o", expanded, source], "preprocess"))
            flags, source = without_includes(flags), expanded
        if (self.switch.assemble or self.profile.assemble) == "oracle":
            if is_c:
                assembly = str(output.with_suffix(".s"))
                steps.append(CompileStep([*self.argv(flags), "-S", "-o", assembly, source], "compile"))
                source = assembly
            argv = [*self.oracle_argv(command), "-c", "-o", str(output), source]
            steps.append(CompileStep(argv, "assemble"))
        else:
            steps.append(CompileStep([*self.argv(flags), "-c", "-o", str(output), source], "compile"))
        if command.tail:
            steps.append(CompileStep(["/bin/sh", "-c", command.tail, "sh", str(output)], "objtool"))
        return steps
