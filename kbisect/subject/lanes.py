"""Hands out lanes: build trees that are kept between probes, and that one probe at a time may use."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.files import remove_tree, try_lock


def take_lane(key: str, cache: Cache) -> tuple[Path, Callable[[], None]]:
    """Lock the first free lane of a baseline, and give its path and the function that releases it."""
    number = 0
    while True:
        lock = (cache.root / "locks" / f"{key}-{number}").open("ab")
        if try_lock(lock.fileno()):
            return cache.path("lanes", f"{key}-{number:03}").resolve(), lock.close
        lock.close()
        number += 1


def mirror(source: Path | str, copy: Path | str) -> None:
    """Make `copy` equal to the folder `source`, file times included. Only what differs is written."""
    os.makedirs(copy, exist_ok=True)
    if not os.access(copy, os.R_OK | os.W_OK | os.X_OK):  # a test removed the permissions
        os.chmod(copy, 0o755)
    wanted, present = ({entry.name: entry for entry in os.scandir(folder)} for folder in (source, copy))
    for name, entry in list(present.items()):
        if name not in wanted or _metadata(entry) != _metadata(wanted[name]):
            remove_tree(entry.path) if entry.is_dir(follow_symlinks=False) else os.unlink(entry)
            del present[name]
    for name, entry in wanted.items():
        if entry.is_dir(follow_symlinks=False):
            mirror(entry.path, os.path.join(copy, name))
        elif name not in present and (entry.is_symlink() or entry.is_file()):
            shutil.copy2(entry.path, os.path.join(copy, name), follow_symlinks=False)


def _metadata(entry: os.DirEntry[str]) -> object:
    """Give what `mirror` compares of an entry: a file's mode, size and time. All folders are alike."""
    if entry.is_dir(follow_symlinks=False):
        return "a folder"
    stat = entry.stat(follow_symlinks=False)
    return stat.st_mode, stat.st_size, stat.st_mtime_ns
