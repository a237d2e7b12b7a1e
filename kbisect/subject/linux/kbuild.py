"""Calls Kbuild with the same arguments and environment every time."""

import os
import shlex
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from kbisect.base import process
from kbisect.model.arch import Architecture
from kbisect.subject.linux.link import OUTPUT_LIMIT

KCONFIG = "Kconfig.kbisect"
_REMEMBER_ANSWERS = Path(__file__).with_name("remember_answers.mk")

_FIXED_VARIABLES = {
    "KBUILD_BUILD_TIMESTAMP": "Wed Jan  1 00:00:00 UTC 2020",
    "KBUILD_BUILD_USER": "kbisect",
    "KBUILD_BUILD_HOST": "kbisect",
    "KBUILD_BUILD_VERSION": "1",
    "TZ": "UTC",
    "PYTHONDONTWRITEBYTECODE": "1",
}
# Kbuild obeys dozens of variables (KCFLAGS, LLVM, MAKEFLAGS...) that no cache key would know of.
_INHERITED_VARIABLES = ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH")


@dataclass(frozen=True)
class Kbuild:
    """Runs make on one kernel source, for one arch, with the oracle as its compiler."""

    source: Path
    arch: Architecture
    oracle: tuple[str, ...]
    make_args: tuple[str, ...]
    first_flags: tuple[str, ...] = ()  # before the kernel's own, and so for the candidate too

    def goals(self, with_modules: bool) -> list[str]:
        return [Path(self.arch.image).name, *["modules"] * with_modules]

    def make(
        self,
        tree: Path,
        *arguments: str,
        stream: Callable[[bytes], object] | None = None,
        timeout: float | None = None,
        remembers: bool = False,
    ) -> process.Result:
        """Run make with `tree` as its output folder.

        With a `stream`, only the end of the output is kept. If make `remembers`, it does not ask the oracle
        about an option again, once `start_remembering` has prepared the tree.
        """
        argv = [
            "make", "-C", str(self.source), f"O={tree}", f"ARCH={self.arch.kbuild_arch}",
            f"CROSS_COMPILE={self.arch.triple}-", f"CC={shlex.join(self.oracle + self.first_flags)}",
            *self.make_args,
        ]  # fmt: skip
        if (tree / KCONFIG).exists():
            argv.append(f"KBUILD_KCONFIG={KCONFIG}")
        env = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        env |= _FIXED_VARIABLES
        if remembers:  # the name is relative, so that the makes under tools/ do not find it
            env |= {"MAKEFILES": _REMEMBER_ANSWERS.name, "KBISECT_SOURCE": str(self.source)}
        limit = process.OUTPUT_LIMIT if stream else OUTPUT_LIMIT
        return process.run(
            [*argv, *arguments], env=env, timeout=timeout, limit=limit, stream=stream, shares_slots=True
        )


def start_remembering(tree: Path) -> None:
    """Let a tree keep the oracle's answers about its options, and drop any that it has.

    Those may come from a build that failed: on a full disk, the oracle refuses every option.
    """
    shutil.copyfile(_REMEMBER_ANSWERS, tree / _REMEMBER_ANSWERS.name)
    (tree / ".kbisect-answers").unlink(missing_ok=True)


def relocate(folder: Path, moves: Mapping[Path, Path]) -> None:
    """Rewrite the paths in Kbuild's records of a copied tree, so that make finds nothing changed."""
    for path in folder.rglob(".*"):
        if path.suffix in (".cmd", ".d") and not path.is_symlink():
            before, text = path.stat(), path.read_bytes()
            for old, new in moves.items():
                text = text.replace(bytes(old), bytes(new))
            path.write_bytes(text)
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
