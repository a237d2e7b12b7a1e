"""A project's source, made fit to be built many times over."""

import os
import re
import shutil
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.errors import UsageError
from kbisect.base.files import digest, file_digest, load, store
from kbisect.subject.trees import cached_tree, links_leaving


def get_source(path: Path, cache: Cache) -> tuple[Path, str]:
    """The copy and its key. Times are kept, or autotools would try to generate everything again."""
    return cached_tree(path, cache, lambda tree: _tidy(tree, path), keep_times=True)


def _tidy(tree: Path, original: Path) -> None:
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
    _require_no_way_back(tree, original)


def _drop_earlier_builds(tree: Path) -> None:
    """They hold the original's paths, and would spare the build its compiles."""
    for sign in ("CMakeCache.txt", "meson-private", "config.status"):
        for found in list(tree.rglob(sign)):
            if not any(
                (found.parent / name).exists() for name in ("CMakeLists.txt", "meson.build", "configure")
            ):
                shutil.rmtree(found.parent, ignore_errors=True)
    for path in (*tree.rglob("*.o"), *tree.rglob("*.lo"), *tree.rglob("*.obj")):
        if path.is_file() and (path.suffix == ".lo" or path.read_bytes()[:4] == b"\x7fELF"):
            path.unlink()


def _require_no_way_back(tree: Path, original: Path) -> None:
    """A build in the copy would go on in the original."""
    own = re.compile(
        b"|".join(re.escape(os.fsencode(path)) + rb"(?![\w.-])" for path in (original, original.resolve()))
    )
    for name in ("[Mm]akefile", "GNUmakefile", "*.mk", "*.ninja", "config.status", "CMakeCache.txt"):
        for path in tree.rglob(name):
            if path.is_file() and own.search(path.read_bytes()):
                raise UsageError(
                    f"{original / path.relative_to(tree)} holds the folder's own path, so a build would "
                    "write there; give a folder that is not configured, as after `make distclean`"
                )


def code_digest(tree: Path, key: str, cache: Cache) -> str:
    """Of the C alone, which teammates share whatever else lies in their folders."""
    home = cache.path("notes", digest("code", key))
    if not (found := load(home, str)):
        paths = (path for path in tree.rglob("*.[chS]") if path.is_file())
        store(
            home, found := digest({ascii(str(path.relative_to(tree))): file_digest(path) for path in paths})
        )
    return found
