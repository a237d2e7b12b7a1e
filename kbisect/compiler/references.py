"""Builds a unit's references: the sound builds against which the emulator compares the candidate's.

C leaves much open, and made-up inputs break rules that real ones keep. So the references differ from each
other in every way that is known to change what a function does, and only what they all do counts.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from kbisect.base.files import digest, file_digest, load, store
from kbisect.compiler import checked_twin, packages
from kbisect.compiler.candidate import Candidate
from kbisect.compiler.flags import takes_an_empty_file
from kbisect.compiler.profile import choose_profile
from kbisect.compiler.twin import TwinMaker
from kbisect.model.unit import Command, Switch

_PLAIN = ["-fno-lto", "-fno-stack-protector", "-g0"]
# With DWARF 5, addr2line can put a line down to the wrong file.
_LEADER = ["-fsanitize-coverage=trace-cmp", "-gdwarf-4", "-g2", "-gno-split-dwarf", "-gz=none"]
# It stops at the commonest undefined behaviour of made-up inputs, which spares the other references.
_LEADER += ["-fsanitize=bounds,shift-exponent,bool", "-fno-sanitize-recover=all"]
_LEADER_IF_ACCEPTED = [
    "-ftrivial-auto-var-init=pattern",
    "-femit-struct-debug-detailed=any",
    "-fno-var-tracking",
]
# Without __OPTIMIZE__, the kernel does not count on the optimizer to remove its compile-time assertions.
_FORGIVING = ["-fno-strict-aliasing", "-U__OPTIMIZE__", "-ffp-contract=off"]
# Stops at undefined behaviour. Shifting into the sign bit is left out, as all compilers define it.
_CHECKS = (
    "alignment,bool,builtin,bounds,enum,float-cast-overflow,integer-divide-by-zero,nonnull-attribute,"
    "returns-nonnull-attribute,shift-exponent,unreachable,vla-bound"
)
_SANITIZED = [
    "-fsanitize-trap=all",
    "-ftrap-function=kbisect_undefined",
    "-fstack-protector-strong",
    "-ftrivial-auto-var-init=pattern",
]
# Does just what the source says. It folds no call and no loop, knows no object's size, and takes only
# constant expressions for constants.
_LITERAL = [
    *(
        "-fno-builtin",
        "-fno-tree-scev-cprop",
        "-fno-tree-dce",
        "-D__pure__=__nothrow__",
        "-D__const__=__nothrow__",
    ),
    *(f"-D__builtin{kind}_object_size(x,type)=((type) & 2 ? 0ul : -1ul)" for kind in ("", "_dynamic")),
    "-D__builtin_constant_p(x)=(sizeof(int) == sizeof(*(8 ? (void *)(!!(x) * 0l) : (int *)8)))",
]
_GCC_PATTERN, _CLANG_PATTERNS = 0xFE, {8: 0xAA, 4: 0xFF}  # Clang's goes by the size of a pointer


def find_clang() -> str:
    """Give the newest Clang on PATH, or "" if there is none."""
    return find_newest("clang", tuple(os.get_exec_path()))


@cache
def find_newest(program: str, folders: tuple[str, ...]) -> str:
    """Give the name of the newest version of one of LLVM's programs in these folders, or ""."""
    versions = {
        int(found[1]): path.name
        for folder in folders
        for path in Path(folder).glob(f"{program}-*")
        if (found := re.fullmatch(rf"{program}-(\d+)", path.name)) and shutil.which(path.name)
    }
    return versions[max(versions)] if versions else program if shutil.which(program) else ""


def _family(words: Sequence[str]) -> str:
    return choose_profile(None, words).name


def reference_compilers(candidate: Candidate) -> dict[str, tuple[str, ...]]:
    """Give the commands of GCC and of Clang. One of them is the oracle. Raise if the other is missing."""
    arch, own = candidate.arch, _family(candidate.oracle)
    found = {"gcc": (arch.tool("gcc"),), "clang": (find_clang() or "clang",), own: candidate.oracle}
    wanted = {found["gcc"][0]: arch.packages.get(arch.tool("gcc"), "gcc"), found["clang"][0]: "clang"}
    packages.require_all(packages.missing(wanted | {arch.tool("addr2line"): "binutils"}, ()))
    return found


def references_digest(candidate: Candidate) -> str:
    """Give a digest of the compilers that build the references, and of how they are called."""
    programs = [Path(shutil.which(words[0]) or words[0]) for words in reference_compilers(candidate).values()]
    code = [*map(file_digest, (__file__, checked_twin.__file__))]
    return digest(code, [*map(candidate.cache.file_digest, programs)])


class _Built(NamedTuple):
    """One reference."""

    path: Path
    kept_names: list[str]
    in_assembly: list[str]


@dataclass(frozen=True)
class ReferenceBuilder:
    """Builds the references of one unit, unless they are cached. A build that fails raises CannotSplit."""

    candidate: Candidate  # only its oracle, arch, cache and timeout are used
    command: Command
    names: Collection[str]  # the functions and variables that each build must keep
    folder: Path  # for scratch
    key: str  # stands for the unit's text and for the compilers; "" caches nothing
    # The leader reads each pointer that the source follows, even where the optimizer would not need to.
    # An input then has all of them, as a test case that runs at -O0 must.
    reads_every_pointer: bool = False

    @property
    def pattern(self) -> int:
        return self.sanitized_pattern if _family(self.candidate.oracle) == "clang" else _GCC_PATTERN

    @property
    def sanitized_pattern(self) -> int:
        return _CLANG_PATTERNS[self.candidate.arch.emulator.word]

    @property
    def has_strict_aliasing(self) -> bool:
        return "-fno-strict-aliasing" not in self.command.flags

    @cached_property
    def _leader(self) -> _Built:
        oracle = self.candidate.oracle
        accepted = [
            flag
            for flag in _LEADER_IF_ACCEPTED
            if takes_an_empty_file((*oracle, flag, "-c"), ".c", "", self.candidate.cache)
        ]
        checks = ["-fsanitize=alignment"] * self.reads_every_pointer
        return self._build(TwinMaker, "leader", oracle, self.names, [*checks, *_LEADER, *accepted])

    @property
    def kept_names(self) -> list[str]:
        """Those of the names that the source has, and that can be compiled on their own."""
        return self._leader.kept_names

    @property
    def in_assembly(self) -> list[str]:
        return self._leader.in_assembly

    def leader(self) -> Path:
        return self._leader.path

    def further(self) -> Iterator[Path]:
        yield self._sanitized
        yield self._literal

    @cached_property
    def _sanitized(self) -> Path:
        flags = self.command.flags
        wraps = "-fwrapv" in flags or "-fno-strict-overflow" in flags
        checks = _CHECKS + ",signed-integer-overflow" * (not wraps)
        checks += ",null" * ("-fno-delete-null-pointer-checks" not in flags)
        clang, added = reference_compilers(self.candidate)["clang"], [f"-fsanitize={checks}", *_SANITIZED]
        return self._build(
            checked_twin.CheckedTwinMaker, "sanitized", clang, self.kept_names, added + _FORGIVING
        ).path

    @cached_property
    def _literal(self) -> Path:
        # Code that relies on inlining, as the kernel's does, cannot be built at -O0.
        added = [*_LITERAL, *_FORGIVING, *([] if "-nostdinc" in self.command.flags else ["-O0"])]
        return self._build(
            TwinMaker, "literal", reference_compilers(self.candidate)["gcc"], self.kept_names, added
        ).path

    def _build(
        self,
        maker: type[TwinMaker],
        name: str,
        words: Sequence[str],
        names: Collection[str],
        flags: list[str],
    ) -> _Built:
        """Build the unit with one compiler."""
        cache = self.candidate.cache
        note = cache.path("notes", digest("reference", self.key, name, sorted(names), flags))
        if (
            self.key
            and (known := load(note, tuple[str, list[str], list[str]]))
            and cache.object_path(known[0]).exists()
        ):
            return _Built(cache.object_path(known[0]), *known[1:])
        profile = choose_profile(None, words)
        compiler = replace(
            self.candidate, words=tuple(words), profile=profile, switch=Switch(""), identity=""
        )
        # A stack protector's guard is set by flags that not every compiler takes.
        command = replace(
            self.command, flags=[one for one in self.command.flags if "-mstack-protector" not in one]
        )
        if compiler.words != self.candidate.oracle:
            command = replace(command, oracle_flags=())
        if compiler.is_other_family:
            command = replace(command, flags=compiler.argv(command.flags)[len(words) :])
        (folder := self.folder / name).mkdir(exist_ok=True)
        twins = maker(replace(compiler, oracle=tuple(words)), command, folder, may_inline=True)
        twin, kept = twins.alone(names, *_PLAIN, *flags)
        built = _Built(twin.path, kept, twins.words_in_inline_assembly())
        if not self.key:
            return built
        store(note, (content := cache.keep_object(twin.path), *built[1:]))
        return built._replace(path=cache.object_path(content))
