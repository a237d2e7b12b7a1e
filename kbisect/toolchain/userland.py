"""Running programs that were built for an arch, and learning which ran and where they crashed."""

import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided
from kbisect.base.files import digest, file_digest
from kbisect.model.arch import Architecture
from kbisect.toolchain.packages import install_command

# Builds and tests obey dozens of variables (CFLAGS, MAKEFLAGS...) that no cache key would know of.
_INHERITED = ("PATH", "HOME", "USER", "TMPDIR", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH")
_WATCH = Path(__file__).with_name("watch.c")


def runner(arch: Architecture) -> str:
    """What goes before a program's name; "" for this machine's own arch."""
    return "" if platform.machine() in (arch.name, *arch.aliases) else arch.user_qemu


def inherited_environment(arch: Architecture) -> dict[str, str]:
    found = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {"LC_ALL": "C"}
    return found | ({"QEMU_LD_PREFIX": f"/usr/{arch.triple}"} if runner(arch) else {})


def watch_library(arch: Architecture, oracle: Sequence[str], oracle_key: str, cache: Cache) -> Path:
    """See watch.c."""
    path = cache.path("notes", f"{digest('watch', oracle_key, file_digest(_WATCH))}.so")
    if not path.exists():
        with cache.scratch() as scratch:
            flags = ["-O1", "-shared", "-fPIC", "-funwind-tables", "-static-libgcc"]
            result = process.run([*oracle, *flags, "-o", scratch / "watch.so", _WATCH], timeout=120)
            if not result.ok:
                cure = install_command([arch.libc if runner(arch) else "libc6-dev"])
                raise Undecided(f"the oracle cannot build a program for {arch.name}; run: {cure}")
            (scratch / "watch.so").replace(path)
    return path


def watching(arch: Architecture, library: Path, folder: Path) -> dict[str, str]:
    """The environment under which programs report into `folder`."""
    preload = {"QEMU_SET_ENV": f"LD_PRELOAD={library}"} if runner(arch) else {"LD_PRELOAD": str(library)}
    return preload | {"KBISECT_WATCH": str(folder)}


def programs_run(folder: Path, tree: Path) -> set[str]:
    """Those in the tree are named by their paths in it."""
    paths = os.fsdecode((folder / "ran").read_bytes()).split("\n") if (folder / "ran").exists() else []
    return {path.removeprefix(f"{tree}/") for path in paths if path}


def crash_frames(folder: Path) -> list[tuple[Path, int]]:
    """Of the last crash, innermost first: a program or library, and an address as that file has it."""
    report = max(folder.glob("crash.*"), key=os.path.getmtime, default=None)
    rows = re.findall(r"^([0-9a-f]+) (.+)$", os.fsdecode(report.read_bytes()) if report else "", re.M)
    return [(Path(path), int(address, 16)) for address, path in rows]
