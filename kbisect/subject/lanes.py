"""A lane is a build tree that is kept between probes, and that one probe at a time has to itself."""

import fcntl
import os
import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.files import remove_tree


def take_lane(key: str, cache: Cache) -> tuple[Path, Callable[[], None]]:
    """The first that is free, and what releases it."""
    numbers = count()
    while True:
        number = next(numbers)
        lock = (cache.root / "locks" / f"{key}-{number}").open("ab")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return cache.path("lanes", f"{key}-{number:03}").resolve(), lock.close
        except BlockingIOError:
            lock.close()


def mirror(source: Path | str, copy: Path | str) -> None:
    """Makes `copy` as a fresh one would be, times included. Only what differs is written."""
    os.makedirs(copy, exist_ok=True)
    if not os.access(copy, os.R_OK | os.W_OK | os.X_OK):  # a test took our rights
        os.chmod(copy, 0o755)
    wanted, present = ({entry.name: entry for entry in os.scandir(folder)} for folder in (source, copy))
    for name, entry in list(present.items()):
        if name not in wanted or _looks(entry) != _looks(wanted[name]):
            remove_tree(entry.path) if entry.is_dir(follow_symlinks=False) else os.unlink(entry)
            del present[name]
    for name, entry in wanted.items():
        if entry.is_dir(follow_symlinks=False):
            mirror(entry.path, os.path.join(copy, name))
        elif name not in present and (entry.is_symlink() or entry.is_file()):
            shutil.copy2(entry.path, os.path.join(copy, name), follow_symlinks=False)


def _looks(entry: os.DirEntry[str]) -> object:
    if entry.is_dir(follow_symlinks=False):
        return "a folder"
    stat = entry.stat(follow_symlinks=False)
    return stat.st_mode, stat.st_size, stat.st_mtime_ns
