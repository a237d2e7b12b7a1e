"""Observes what a project's build and test run and load, and where they crash.

The C files here make a library that is preloaded into each program. This module builds it and reads its
reports.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided
from kbisect.base.files import digest, file_digest
from kbisect.compiler.packages import install_command
from kbisect.compiler.userland import HOST_COMPILER, runner
from kbisect.model.arch import Architecture
from kbisect.model.unit import without_include_paths

_FLAGS = ("-O1", "-shared", "-fPIC", "-funwind-tables", "-static-libgcc", "-fvisibility=hidden", "-w")


@dataclass(frozen=True)
class Watch:
    """The paths of the built library: one for the host's programs and, under QEMU, one for the arch's."""

    host: Path
    guest: Path | None = None

    def environment(self, reports: Path) -> dict[str, str]:
        """Give the variables under which programs report into this folder."""
        guest = {"QEMU_SET_ENV": f"LD_PRELOAD={self.guest}"} if self.guest else {}
        return {"LD_PRELOAD": str(self.host), "KBISECT_WATCH": str(reports), **guest}


@dataclass(frozen=True)
class LoadedFile:
    """A program or a library that was loaded."""

    path: str  # relative to the tree if it is in it, and otherwise absolute
    stamps: frozenset[str]  # of the objects in it


@dataclass(frozen=True)
class SeenCommand:
    """A command that a watched program was started with, and the folder in which it ran."""

    folder: str
    words: list[str]


def build_watch(arch: Architecture, oracle: Sequence[str], oracle_key: str, cache: Cache) -> Watch:
    """Build the library for the host, and for the arch too if its programs run under QEMU."""
    if not runner(arch):
        return Watch(_built(oracle, oracle_key, "libc6-dev", cache))
    return Watch(
        _built([HOST_COMPILER], "host", "libc6-dev", cache), _built(oracle, oracle_key, arch.libc, cache)
    )


def _built(compiler: Sequence[str], key: str, libc_package: str, cache: Cache) -> Path:
    """Give the path of the library as this compiler builds it, building it unless it is cached."""
    files = sorted(Path(__file__).parent.glob("*.[ch]"))
    path = cache.path("notes", f"{digest('watch', key, [*map(file_digest, files)])}.so")
    if not path.exists():
        with cache.scratch() as scratch:
            sources = [file for file in files if file.suffix == ".c"]
            result = process.run(
                [*compiler, *_FLAGS, "-o", scratch / "watch.so", *sources, "-ldl"],
                env=without_include_paths(),
                timeout=120,
            )
            if not result.ok:
                raise Undecided(
                    f"{compiler[0]} cannot build a program; run: {install_command([libc_package])}"
                )
            (scratch / "watch.so").replace(path)
    return path


def loaded_files(reports: Path, tree: Path) -> list[LoadedFile]:
    """Give the programs and libraries that the reports say were loaded."""
    found = []
    for report in sorted(reports.glob("loaded.*")):
        path, _, stamps = os.fsdecode(report.read_bytes()).partition("\0")
        # Outside the tree a library keeps the name that it was asked for.
        real = os.path.realpath(path)
        path = real.removeprefix(f"{tree}/") if real.startswith(f"{tree}/") else os.path.normpath(path)
        found.append(LoadedFile(path, frozenset(re.findall(r"kbisect-stamp:\w+:\w+;", stamps))))
    return found


def ask_for_commands(reports: Path) -> None:
    """Have each program report its command too."""
    (reports / "commands").touch()


def seen_commands(reports: Path) -> Iterator[SeenCommand]:
    """Yield the commands that programs reported after `ask_for_commands`."""
    fields = iter(os.fsdecode((reports / "commands").read_bytes()).split("\0"))
    while (count := next(fields, "")).isdigit():
        yield SeenCommand(next(fields, ""), [next(fields, "") for _ in range(int(count))])


def crashes(reports: Path) -> Iterator[list[tuple[Path, int]]]:
    """Yield each crash's frames, last crash and innermost frame first. A frame is a file and an address."""
    for report in sorted(reports.glob("crash.*"), key=os.path.getmtime, reverse=True):
        rows = re.findall(r"^([0-9a-f]+) (.+)$", os.fsdecode(report.read_bytes()), re.M)
        yield [(Path(path), int(address, 16)) for address, path in rows]
