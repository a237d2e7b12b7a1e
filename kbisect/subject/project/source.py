"""A project's source, made fit to be built many times over."""

import os
import shutil
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.errors import UsageError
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


def _drop_earlier_builds(tree: Path) -> None:
    """They hold the original's paths, and would spare the build its compiles."""
    for sign in ("CMakeCache.txt", "meson-private"):
        for found in list(tree.rglob(sign)):
            if not any((found.parent / name).exists() for name in ("CMakeLists.txt", "meson.build")):
                shutil.rmtree(found.parent, ignore_errors=True)
            elif found.is_file():
                found.unlink()
    stems = {path.stem for path in tree.rglob("*.[cS]")}
    for path in (*tree.rglob("*.o"), *tree.rglob("*.lo")):
        if path.name.partition(".")[0].rpartition("-")[2] in stems or path.stem in stems:
            path.unlink()
