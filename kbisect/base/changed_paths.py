"""Says what has changed in a folder without walking it, from the kernel's reports (inotify)."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from inotify_simple import INotify, flags

_WRITES = flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB  # a write through a mapping shows only at the close
_NAMES = flags.CREATE | flags.DELETE | flags.DELETE_SELF | flags.MOVED_FROM | flags.MOVED_TO | flags.MOVE_SELF
WHOLE = Path()


class ChangedPaths:
    """Watches folders for one process. Any thread may use it, but each folder only one at a time.

    It has one inotify instance for all folders, as a user may have only about a hundred.
    """

    def __init__(self) -> None:
        self._lock, self._inotify = threading.Lock(), cache(INotify)
        self._watched: dict[int, tuple[Path, Path]] = {}  # for each watch, a top and the folder below it
        self._changed: dict[Path, set[Path]] = {}  # for each top of which every change is known

    def forget(self, top: Path) -> None:
        """Take all of a folder to have changed."""
        with self._lock:
            self._changed.pop(top, None)

    @contextmanager
    def since_last_time(self, top: Path) -> Iterator[list[Path]]:
        """Give the relative paths below which a folder has changed since this block last ended.

        That is WHOLE wherever it is not known: the first time, after an error, past the kernel's limits, and
        with hard links, since a write is reported under only one of a file's names.
        """
        with self._lock:
            self._read_reports()
            changed = self._changed.pop(top, {WHOLE})
        paths = [path for path in changed if changed.isdisjoint(path.parents)]
        if paths != [WHOLE] and not all(self._watch(top, path) for path in paths):
            paths = [WHOLE]
        yield paths
        if all(self._watch(top, path) for path in paths):
            with self._lock:
                self._read_reports()  # those of the block itself are dropped
                self._changed[top] = set()

    def _watch(self, top: Path, path: Path) -> bool:
        """Watch the folders at and below a path, and say whether every change there will be reported."""
        whole = top / path
        with suppress(OSError):
            if whole.is_symlink() or not whole.exists():
                return path != WHOLE
            if not whole.is_dir():
                return whole.stat().st_nlink == 1
            with self._lock:
                self._watched[self._inotify().add_watch(whole, _WRITES | _NAMES)] = top, path
            return all(self._watch(top, path / name) for name in os.listdir(whole))
        return False

    def _read_reports(self) -> None:
        for event in self._inotify().read(timeout=0) if self._watched else ():
            if event.mask & flags.Q_OVERFLOW:
                self._changed.clear()
            elif event.wd in self._watched:
                is_last = event.mask & flags.IGNORED
                top, folder = self._watched.pop(event.wd) if is_last else self._watched[event.wd]
                self._changed.get(top, set()).add(folder / event.name)
