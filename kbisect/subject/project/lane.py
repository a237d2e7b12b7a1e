"""A site that one probe at a time has to itself, and that remembers the mix that it last built.

Build trees hold their own paths, so a copy of the baseline is no second tree. Each lane is configured and
built for itself, once. That is quick, as the wrapper compiles nothing.
"""

import fcntl
import os
import shutil
from itertools import count
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.files import load, store
from kbisect.model.unit import Mix
from kbisect.subject.project.site import Recipe, Site


class Lane:
    def __init__(self, recipe: Recipe, key: str, seconds: float, cache: Cache) -> None:
        """Takes the first that is free, until `release`."""
        for number in count():
            self._lock = (cache.root / "locks" / f"{key}-{number}").open("ab")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                self._lock.close()
        # Its path is as long as the baseline's, so that the wrapper can put one in the other's place.
        self.site = Site(cache.path("lanes", f"{key}-{number:03}").resolve(), recipe, seconds)
        self._saved, self._mix = self.site.home / "saved", self.site.home / "mix.json"

    def release(self) -> None:
        self._lock.close()

    def save(self, mix: Mix) -> None:
        self._mix.unlink(missing_ok=True)
        _mirror(self.site.tree, self._saved)
        store(self._mix, dict(mix))

    def restore(self) -> Mix | None:
        """Undoes all that a test, a failed build or a kill has done since `save`. None if there was none."""
        mix = load(self._mix, dict[str, str])
        if mix is not None:
            _mirror(self._saved, self.site.tree)
        return mix


def _mirror(source: Path | str, copy: Path | str) -> None:
    os.makedirs(copy, exist_ok=True)
    wanted, present = ({entry.name: entry for entry in os.scandir(folder)} for folder in (source, copy))
    for name, entry in list(present.items()):
        if name not in wanted or _looks(entry) != _looks(wanted[name]):
            shutil.rmtree(entry) if entry.is_dir(follow_symlinks=False) else os.unlink(entry)
            del present[name]
    for name, entry in wanted.items():
        if entry.is_dir(follow_symlinks=False):
            _mirror(entry.path, os.path.join(copy, name))
        elif name not in present and (entry.is_symlink() or entry.is_file()):
            shutil.copy2(entry.path, os.path.join(copy, name), follow_symlinks=False)


def _looks(entry: os.DirEntry[str]) -> object:
    if entry.is_dir(follow_symlinks=False):
        return "a folder"
    stat = entry.stat(follow_symlinks=False)
    return stat.st_mode, stat.st_size, stat.st_mtime_ns
