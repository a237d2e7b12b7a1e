"""A folder in which the project is configured and built through the wrapper."""

import marshal
import mmap
import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kbisect.base import process, slots
from kbisect.base.descendants import ended_whole
from kbisect.model.arch import Architecture
from kbisect.subject.project import wrapper
from kbisect.toolchain.userland import inherited_environment, runner

BUILD_SECONDS = 3600
_STAMP = re.compile(re.escape(wrapper.STAMP) + rb"(\w{16}):(\w+);")


@dataclass(frozen=True)
class Recipe:
    """All that a build depends on. The commands still have their placeholders."""

    source: Path
    configure: str
    build: str
    arch: Architecture
    oracle: tuple[str, ...]


@dataclass(frozen=True)
class Site:
    home: Path
    recipe: Recipe
    seconds: float = BUILD_SECONDS  # for one command

    @property
    def compiler(self) -> Path:
        return self.home / "cc"

    @property
    def tree(self) -> Path:
        return self.home / "tree"

    def start_afresh(self) -> None:
        shutil.rmtree(self.home, ignore_errors=True)
        shutil.copytree(self.recipe.source, self.tree, symlinks=True)

    def instruct(self, **plan: object) -> None:
        """Tells the wrapper what to do from now on."""
        (self.home / "plan").write_bytes(marshal.dumps({"oracle": self.recipe.oracle, **plan}))
        start = shlex.join([sys.executable, "-S", "-I", wrapper.__file__, str(self.home)])
        stub, text = self.compiler, f'#!/bin/sh\nexec {start} "$@"\n'
        if not stub.exists() or stub.read_text() != text:  # some builds start over for a newer compiler
            stub.write_text(text)
            stub.chmod(0o755)
        for name in ("served", "said"):
            (self.home / name).write_bytes(b"")

    def run(self, command: str, *, in_parallel: bool = False, more: Mapping[str, str] = {}) -> process.Result:
        arch, cc = self.recipe.arch, str(self.compiler)
        env = inherited_environment(arch) | {"CC": cc, "GIT_CEILING_DIRECTORIES": str(self.home), **more}
        if runner(arch):
            env |= {name.upper(): arch.tool(name) for name in ("ar", "ranlib", "strip")}
        jobserver = slots.jobserver() if in_parallel else None
        if jobserver:
            env["MAKEFLAGS"] = jobserver.makeflags
        command = arch.expand(command).replace("{cc}", cc).replace("{run}", runner(arch))
        with ended_whole() as tagged:
            return process.run(
                [*tagged, "/bin/sh", "-c", command], cwd=self.tree, env=env, timeout=self.seconds, stream=len,
                pass_fds=jobserver.descriptors if jobserver else (),
            )  # fmt: skip


def stamps(path: Path) -> set[tuple[str, str]]:
    """Each object that went into a program, a library or an archive: its unit's key, and its digest."""
    if not os.path.isfile(path) or not os.path.getsize(path):
        return set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return {(key.decode(), made.decode()) for key, made in _STAMP.findall(content)}
