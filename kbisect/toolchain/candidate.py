"""The compiler under test, and the commands that make it compile one unit."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import digest
from kbisect.model.arch import Architecture
from kbisect.model.unit import Command, Compiled, Switch
from kbisect.toolchain.compile import Step, compile_unit
from kbisect.toolchain.identity import identify
from kbisect.toolchain.profile import Profile

_AS_IT_IS = Switch("")


@dataclass(frozen=True)
class Candidate:
    words: tuple[str, ...]
    profile: Profile
    arch: Architecture
    oracle: tuple[str, ...]
    files: tuple[Path, ...]  # what the user says that it is made of, besides its command
    timeout: int
    cache: Cache
    identity: str = ""
    switch: Switch = _AS_IT_IS

    @property
    def key(self) -> str:
        return digest(self.identity, self.profile, self.switch, self.timeout)

    @property
    def is_foreign(self) -> bool:
        """Of another family than the oracle, which is the one that Kbuild chose the flags for."""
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
        if not shutil.which(self.words[0]):
            cure = "make it executable" if os.path.isfile(self.words[0]) else "build it, or mend --cc"
            raise UsageError(f"cannot run the candidate {self.words[0]}; {cure}")
        if missing := [path for path in self.files if not path.exists()]:
            raise UsageError(f"cc_files names {missing[0]}, which does not exist; mend the setting")
        return replace(self, identity=self._current_identity())

    def has_changed(self) -> bool:
        return self._current_identity() != self.identity

    @property
    def switches(self) -> Sequence[Switch]:
        return self.profile.switches

    def switched(self, switch: Switch) -> "Candidate":
        return replace(self, switch=switch)

    def compile(self, command: Command) -> Compiled:
        return compile_unit(command, self.steps, self.switch.env, self.timeout, self.cache)

    def argv(self, flags: list[str]) -> list[str]:
        position = self.profile.position_in(self.words)
        split = position + 1 if self.profile.flags_last and position is not None else len(self.words)
        if self.is_foreign:
            flags = [
                *map(self.arch.expand, self.profile.add),
                *self.profile.translated(flags, self.arch.name),
            ]
        return [*self.words[:split], *flags, *self.words[split:], *self.switch.add]

    def steps(self, command: Command, output: Path) -> list[Step]:
        flags, source = command.flags, command.source
        steps = []
        is_c = source.endswith(".c")
        if (self.switch.preprocess or self.profile.preprocess) == "oracle":
            expanded = str(output.with_suffix(".i" if is_c else ".s"))
            steps.append(Step([*self.oracle, *flags, "-E", "-o", expanded, source], "preprocess"))
            flags, source = without_includes(flags), expanded
        if (self.switch.assemble or self.profile.assemble) == "oracle":
            if is_c:
                steps.append(
                    Step([*self.argv(flags), "-S", "-o", str(output.with_suffix(".s")), source], "compile")
                )
                source = str(output.with_suffix(".s"))
            steps.append(
                Step([*self.oracle, *command.flags, "-w", "-c", "-o", str(output), source], "assemble")
            )
        else:
            depfile = f"-Wp,-MMD,{output.with_suffix('.d')}"
            steps.append(Step([*self.argv([depfile, *flags]), "-c", "-o", str(output), source], "compile"))
        if command.tail:
            steps.append(Step(["/bin/sh", "-c", command.tail, "sh", str(output)], "objtool"))
        return steps


def without_includes(flags: list[str]) -> list[str]:
    """Preprocessed source has them already, and not every compiler knows to skip them."""
    return [
        flag for before, flag in zip(["", *flags], flags, strict=False) if "-include" not in (before, flag)
    ]
