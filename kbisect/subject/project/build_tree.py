"""Configures and builds a project in one folder, through the wrapper."""

import mmap
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kbisect.base import process
from kbisect.base.files import remove_tree
from kbisect.base.redaction import redacted_output
from kbisect.compiler.profile import choose_profile
from kbisect.compiler.userland import inherited_environment, runner
from kbisect.compiler.watch import Watch
from kbisect.model.arch import Architecture
from kbisect.model.unit import with_own_flags_last
from kbisect.subject.project.wrapper.server import Caller, answering
from kbisect.subject.project.wrapper.stamps import STAMP

BUILD_SECONDS = 3600
_STAMP = re.compile(re.escape(STAMP.encode()) + rb"(\w{16}):(\w+);")
_NEW_REPOSITORY = "git init -q --template= && git commit -q --allow-empty -m copy && git tag -m copy v0.0.0"
# The commit has the same id in every tree, or else a header that holds it would differ from the baseline's.
_FIXED_COMMIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "kbisect"), ("EMAIL", "kbisect@invalid"), ("DATE", "2000-01-01T00:00:00Z"))
}


@dataclass(frozen=True)
class BuildRecipe:
    """All that a build depends on. The commands still have their placeholders."""

    source: Path
    configure: str
    build: str
    arch: Architecture
    oracle: tuple[str, ...]
    watch: Watch
    client: Path  # the wrapper's program
    guard: tuple[str, ...] = ()  # the words before each command that keep it from writing to the user's tree
    needs_repository: bool = False  # the build asks git for its version, and fails without an answer

    @cached_property
    def oracle_flags(self) -> list[str]:
        """The flags in the user's command for the oracle."""
        return [*choose_profile(None, self.oracle).program_and_flags(self.oracle)[1]]

    def oracle_command(self, words: Sequence[str]) -> list[str]:
        """Give the oracle's command for a build's arguments. Its own flags come last, so that they win."""
        return with_own_flags_last(self.oracle, self.oracle_flags, words)


@dataclass(frozen=True)
class BuildTree:
    """A folder with a copy of the project's source, the wrapper that builds it, and the wrapper's files."""

    home: Path
    recipe: BuildRecipe
    seconds: float = BUILD_SECONDS  # for one command

    @property
    def compiler(self) -> Path:
        return self.home / "cc"

    @property
    def tree(self) -> Path:
        return self.home / "tree"

    @property
    def reports(self) -> Path:
        """The folder in which the watch library reports on the latest build."""
        return self.home / "reports"

    def start_afresh(self) -> None:
        """Put a new copy of the source in the tree's place."""
        remove_tree(self.tree)
        shutil.copytree(self.recipe.source, self.tree, symlinks=True)
        self.clear_reports()
        if self.recipe.needs_repository:
            self.run(_NEW_REPOSITORY, more=_FIXED_COMMIT)

    @contextmanager
    def answered_by(self, answer: Callable[[Caller], None]) -> Iterator[Callable[[], None]]:
        """Have a function answer the wrapper's calls for the block, as `answering` does."""
        start = shlex.join([str(self.recipe.client), str(self.home)])
        self.home.mkdir(parents=True, exist_ok=True)
        stub, text = self.compiler, os.fsencode(f'#!/bin/sh\nexec {start} "$@"\n')
        if not stub.exists() or stub.read_bytes() != text:  # some builds start over for a newer compiler
            stub.write_bytes(text)
            stub.chmod(0o755)
        with answering(self.home, answer) as require_no_failure:
            yield require_no_failure

    def clear_reports(self) -> None:
        remove_tree(self.reports)
        (self.reports / "tmp").mkdir(parents=True)

    def environment(self) -> dict[str, str]:
        arch = self.recipe.arch
        env = inherited_environment(arch) | self.recipe.watch.environment(self.reports)
        env |= {
            "CC": str(self.compiler),
            "GIT_CEILING_DIRECTORIES": str(self.home),
            "TMPDIR": f"{self.reports}/tmp",
        }
        return env | {name.upper(): arch.tool(name) for name in ("ar", "ranlib", "strip") if runner(arch)}

    def run(self, command: str, *, in_parallel: bool = False, more: Mapping[str, str] = {}) -> process.Result:
        """Run a configure or build command in the tree. `more` has extra environment variables."""
        arch, env = self.recipe.arch, self.environment() | {**more}
        command = arch.expand(command).replace("{cc}", env["CC"]).replace("{run}", runner(arch))
        argv = [*self.recipe.guard, "/bin/sh", "-c", command]
        return process.run_and_kill_descendants(
            argv, cwd=self.tree, env=env, timeout=self.seconds, keep_tail=True, shares_slots=in_parallel
        )

    def redacted(self, result: process.Result) -> process.Result:
        """Hide the secrets in what a configure or build command printed."""
        commands = self.recipe.configure, self.recipe.build
        return replace(result, output=redacted_output(result.output, commands))


def stamps(path: Path) -> set[tuple[str, str]]:
    """Give each object that went into a program, a library or an archive: its unit's key, and its digest."""
    if not os.path.isfile(path) or not os.path.getsize(path):
        return set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return {(key.decode(), made.decode()) for key, made in _STAMP.findall(content)}
