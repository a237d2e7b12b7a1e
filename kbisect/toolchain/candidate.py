"""The compiler under test, and the commands that make it compile one unit."""

import os
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from kbisect.cache import Cache
from kbisect.errors import Undecided, UsageError
from kbisect.files import data_folder, digest
from kbisect.kernel.arch import Architecture
from kbisect.kernel.units import Command
from kbisect.settings import Settings
from kbisect.toolchain.identity import anchor, identify, split_command
from kbisect.toolchain.profile import Profile, Switch, choose_profile

_AS_IT_IS = Switch("")


@dataclass(frozen=True)
class Step:
    argv: list[str]
    stage: str  # "preprocess", "compile", "assemble" or "objtool"


@dataclass(frozen=True)
class Candidate:
    words: tuple[str, ...]
    profile: Profile
    arch: Architecture
    oracle: tuple[str, ...]
    files: tuple[Path, ...]  # what the user says that it is made of, besides its command
    timeout: int
    identity: str = ""
    switch: Switch = _AS_IT_IS

    @property
    def key(self) -> str:
        return digest(self.identity, self.profile, self.switch, self.timeout)

    @property
    def is_foreign(self) -> bool:
        """Of another family than the oracle, which is the one that Kbuild chose the flags for."""
        return self.profile.position_in(self.oracle) is None

    def current_identity(self, cache: Cache) -> str:
        profile = self.profile
        try:
            return identify(
                self.words,
                cache,
                helpers=profile.helpers,
                variables=profile.variables,
                extra_files=self.files,
            )
        except OSError as error:
            raise Undecided(f"cannot read {error.filename} of the candidate; is it being rebuilt?") from None

    def check_unchanged(self, cache: Cache) -> None:
        if self.current_identity(cache) != self.identity:
            raise Undecided(
                "the candidate changed while it was compiling; let its build finish and run again"
            )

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


def get_candidate(settings: Settings, arch: Architecture, oracle: tuple[str, ...], cache: Cache) -> Candidate:
    if settings.cc is None:
        here = Path(__file__).parent
        arch_file = data_folder("toolchains") / "arch" / f"{arch.name}.toml"
        words = [sys.executable, "-S", "-P", str(here / "demo.py"), str(arch_file), *oracle, "--"]
        files, profile = [here / "faults.py"], choose_profile("generic", words)
    else:
        words = _located(split_command(settings.cc, "--cc"), settings, arch)
        files = [Path(name) for name in _located(settings.cc_files, settings, arch)]
        profile = choose_profile(settings.toolchain, words)
    if settings.repo_folder and not any(settings.repo_folder in str(part) for part in (*words, *files)):
        raise UsageError("nothing in `cc` comes from `repo`, so no commit can be tested; write {repo}/PATH")
    if not shutil.which(words[0]):
        cure = "make it executable" if os.path.isfile(words[0]) else "build it, or mend --cc"
        raise UsageError(f"cannot run the candidate {words[0]}; {cure}")
    if missing := [path for path in files if not path.exists()]:
        raise UsageError(f"cc_files names {missing[0]}, which does not exist; mend the setting")
    candidate = Candidate(tuple(words), profile, arch, oracle, tuple(files), settings.compile_timeout)
    return replace(candidate, identity=candidate.current_identity(cache))


def _located(words: list[str], settings: Settings, arch: Architecture) -> list[str]:
    """With placeholders filled in, and paths into the compiler's repository moved to its private checkout."""
    # For a URL, the folder of kbisect.toml stands for the top of the repository.
    repo = settings.repo if settings.repo and os.path.isabs(settings.repo) else settings.folder
    private = settings.repo_folder or repo

    def moved(word: str) -> str:
        return word if private in word else word.replace(f"{repo}/", f"{private}/")

    words = [moved(arch.expand(word).replace("{repo}", private)) for word in words]
    return anchor(words, Path(settings.cc_folder), moved)
