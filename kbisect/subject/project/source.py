"""Copies a project's source to the cache, and makes the copy fit to be built many times over."""

import os
import re
import shutil
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.errors import UsageError
from kbisect.base.files import digest, is_elf, load_or_make
from kbisect.subject.trees import cached_tree, links_leaving

_BUILD_FILES = ("[Mm]akefile", "GNUmakefile", "*.mk", "*.ninja", "config.status", "CMakeCache.txt")
_LOGS = ("compile_commands.json", "*.log", "tags", "TAGS")  # no build reads these


def get_source(path: Path, cache: Cache) -> Path:
    """Give the cached copy of a project. Times are kept, or autotools would generate everything again."""
    return cached_tree(path, cache, lambda tree: _tidy(tree, path), keep_times=True)[0]


def _tidy(tree: Path, original: Path) -> None:
    """Make a new copy writable, keep its links inside it, and delete what earlier builds left."""
    for path in (tree, *tree.rglob("*")):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode | 0o200)
    for link in links_leaving(tree):  # a build would write through them
        target = Path(os.path.realpath(original / link.relative_to(tree)))
        if target.is_relative_to(original.resolve()):
            link.unlink()
            link.symlink_to(os.path.relpath(tree / target.relative_to(original.resolve()), link.parent))
        elif target.exists():
            raise UsageError(
                f"{original / link.relative_to(tree)} is a link that leaves the project; "
                "put a copy in its place, or give a folder that holds both"
            )
    _drop_earlier_builds(tree)


def _drop_earlier_builds(tree: Path) -> None:
    """Delete the build folders and objects of earlier builds.

    They hold the original's paths, and would let the build skip its compiles.
    """
    for sign in ("CMakeCache.txt", "meson-private", "config.status"):
        for found in list(tree.rglob(sign)):
            if not any(
                (found.parent / name).exists() for name in ("CMakeLists.txt", "meson.build", "configure")
            ):
                shutil.rmtree(found.parent, ignore_errors=True)
    for path in (*tree.rglob("*.o"), *tree.rglob("*.lo"), *tree.rglob("*.obj")):
        if path.is_file() and (path.suffix == ".lo" or is_elf(path)):
            path.unlink()


def require_no_way_back(original: Path, copy: Path, cache: Cache, *, is_guarded: bool) -> None:
    """Refuse a folder whose files would lead a build in the copy back to the original.

    Where the original can be made read-only, only build files count. Elsewhere any text may.
    """

    def holders() -> list[str]:
        paths = (os.fsencode(path) for path in (original, original.resolve()))
        own = re.compile(b"|".join(re.escape(path) + rb"(?![\w.-])" for path in paths))
        files = (path for path in sorted(copy.rglob("*")) if path.is_file())
        return [str(path.relative_to(copy)) for path in files if _is_text_with(path.read_bytes(), own)]

    memo = cache.path("notes", digest("holders", copy.name, str(original)))
    for name in load_or_make(memo, list[str], holders):
        if any(map(Path(name).match, _BUILD_FILES)) if is_guarded else not any(map(Path(name).match, _LOGS)):
            raise UsageError(
                f"{original / name} holds the folder's own path, so a build would write there; "
                "give a folder that is not configured, as after `make distclean`"
            )


def _is_text_with(content: bytes, path: re.Pattern[bytes]) -> bool:
    return b"\0" not in content and bool(path.search(content))
