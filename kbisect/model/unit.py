"""Holds the records of one compilation: what it is, how it is done, and what came of it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import msgspec

Mix = Mapping[str, str]  # each unit taken from the candidate, with its object's digest
Who = Literal["candidate", "oracle"]

COMPILER_STAGES = ("preprocess", "compile", "assemble")
DEPFILE_VARIABLES = ("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES")
PREPROCESSOR_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "SOURCE_DATE_EPOCH", *DEPFILE_VARIABLES)


def without_include_paths() -> dict[str, str]:
    """Give the user's variables, less those that change a unit's text, which the build lacks too."""
    return {name: value for name, value in os.environ.items() if name not in PREPROCESSOR_VARIABLES}


class Unit(msgspec.Struct, frozen=True, array_like=True):
    """One compilation of the subject, named by its object path."""

    name: str  # the object's path in the build folder
    source: str  # relative to the subject's source, or to the build folder if it is generated
    oracle_digest: str
    fast: bool  # whether the subject's fastest builder can take it from the candidate
    can_run: bool  # False if it is known that the judge never runs its code
    code_size: int = 0  # the bytes in the oracle's functions, where the subject counts them

    @property
    def is_assembly(self) -> bool:
        return self.source.endswith(".S")

    def matches(self, patterns: Iterable[str]) -> bool:
        """Say whether a glob pattern matches the object path, the source path or a folder above either."""
        return any(
            fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*")
            for pattern in patterns
            for path in (self.name, self.source)
        )


@dataclass(frozen=True)
class Command:
    """How the subject's own build compiled a unit."""

    unit: str
    folder: Path  # where it ran
    flags: list[str]  # without the compiler, the depfile, the output and the source
    source: str
    tail: str = ""  # shell that the build runs on the fresh object (objtool), which it calls "$1"
    kept_at: Path | None = None  # the oracle's object, unless that is the unit's path in `folder`
    variables: Mapping[str, str] = field(default_factory=dict)  # those that the build had set
    oracle_flags: Sequence[str] = ()  # those in the oracle's command, if they win over the build's

    def for_oracle(self, oracle: Sequence[str]) -> list[str]:
        """Give the oracle's command with the build's flags."""
        return with_own_flags_last(oracle, self.oracle_flags, self.flags)

    def lines_of(self, file: str) -> list[str]:
        """Give the lines of a file that the unit's line markers name; none if it is missing."""
        path = self.folder / file
        return path.read_text(errors="replace").split("\n") if path.is_file() else []

    @property
    def environment(self) -> dict[str, str]:
        """The variables for compiling the unit: the user's, which a compiler may need, and the build's."""
        return without_include_paths() | {**self.variables}

    @property
    def oracle_object(self) -> Path:
        return self.kept_at or self.folder / self.unit


class Untested(msgspec.Struct, frozen=True):
    """Code that was built and is not tested."""

    name: str  # of its source, or else of its object or program
    reason: str


class Switch(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A change to the candidate that might cure a finding, and so says where the bug is."""

    name: str
    add: list[str] = []
    drop: list[str] = []  # one of the flags in the candidate's own command, with its argument
    env: dict[str, str] = {}
    preprocess: Who | None = None
    assemble: Who | None = None
    # Turns off one pass. Findings that the same pass alone cures are related.
    is_pass: bool = False
    is_tool: bool = False  # it swaps a tool, such as the assembler, which may change more than code
    is_loud: bool = False  # it makes the compiler print far more than errors


class Diagnostic(msgspec.Struct, frozen=True):
    """One error from a compiler, or one flaw in an object."""

    message: str  # normalized
    text: str  # as printed
    file: str = ""
    line: int = 0


class Compiled(msgspec.Struct, frozen=True):
    """The result of compiling one unit: an object, or errors."""

    object: str = ""  # its digest, if it compiled
    errors: list[Diagnostic] = []
    stage: str = ""  # the step that failed
    output: str = ""
    transient_error: str = ""  # the error of a first try, if the second try did not repeat it
    flaws: list[Diagnostic] = []  # of its object

    @property
    def complaints(self) -> list[Diagnostic]:
        """The diagnostics that become findings: each flaw, and the first error, which may cause the rest."""
        return self.errors[:1] + self.flaws


def with_own_flags_last(compiler: Sequence[str], own: Sequence[str], words: Sequence[str]) -> list[str]:
    """Put a build's arguments before the flags that end a compiler's command, so that those flags win."""
    return [*compiler[: len(compiler) - len(own)], *words, *own]
