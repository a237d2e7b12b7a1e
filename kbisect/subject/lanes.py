"""Hands out lanes: build trees that are kept between probes, and that one probe at a time may use."""

import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.changed_paths import ChangedPaths
from kbisect.base.files import load, remove_tree, store, try_lock

_FOLDER = (stat.S_IFDIR,)  # all folders have the same metadata
_PROCESS, _CHANGED_PATHS = uuid.uuid4().hex, ChangedPaths()


def take_lane(key: str, cache: Cache) -> tuple[Path, Callable[[], None]]:
    """Lock the first free lane of a baseline, and give its path and the function that releases it."""
    number = 0
    while True:
        lock = (cache.root / "locks" / f"{key}-{number}").open("ab")
        if try_lock(lock.fileno()):
            return cache.path("lanes", f"{key}-{number:03}").resolve(), lock.close
        lock.close()
        number += 1


@contextmanager
def changes_in(tree: Path) -> Iterator[list[Path]]:
    """Give the paths below which a lane's tree has changed since this process was last in such a block.

    If another process has been in one meanwhile, all counts as changed: it may have run on another host.
    """
    last_user = tree.with_name("last-user.json")
    if load(last_user, str) != _PROCESS:
        _CHANGED_PATHS.forget(tree)
        store(last_user, _PROCESS)
    with _CHANGED_PATHS.since_last_time(tree) as paths:
        yield paths


def mirror(source: Path | str, copy: Path | str) -> None:
    """Make `copy` equal to the file or folder `source`, file times included. Only what differs is written."""
    wanted, present = _metadata(source), _metadata(copy)
    if present and present != wanted:
        remove_tree(copy) if present == _FOLDER else os.unlink(copy)
    if wanted == _FOLDER:
        os.makedirs(copy, exist_ok=True)
        if not os.access(copy, os.R_OK | os.W_OK | os.X_OK):  # a test removed the permissions
            os.chmod(copy, 0o755)
        for name in {*os.listdir(source), *os.listdir(copy)}:
            mirror(f"{source}/{name}", f"{copy}/{name}")
    elif wanted and present != wanted and (stat.S_ISLNK(wanted[0]) or stat.S_ISREG(wanted[0])):
        shutil.copy2(source, copy, follow_symlinks=False)


def _metadata(path: Path | str) -> tuple[int, ...]:
    """Give what `mirror` compares: a file's mode, size and time, or nothing if it is not there."""
    try:
        about = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return ()
    return _FOLDER if stat.S_ISDIR(about.st_mode) else (about.st_mode, about.st_size, about.st_mtime_ns)
