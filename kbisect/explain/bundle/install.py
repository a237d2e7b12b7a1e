"""Putting a new bundle in the place of the old. What an agent saved or edited there is kept."""

import shutil
from itertools import count
from pathlib import Path

from kbisect.base.files import file_digest, load, store

_MANIFEST = ".files"


def install(draft: Path, home: Path) -> None:
    new = {str(path.relative_to(draft)): file_digest(path) for path in draft.rglob("*") if path.is_file()}
    old = load(home / _MANIFEST, dict[str, str]) or _unlisted(home, new)
    for name in sorted(old.keys() | new.keys()):
        path = home / name
        if path.is_file() and file_digest(path) in (old.get(name), new.get(name)):
            path.unlink()
        elif path.exists() and name in new:
            set_aside(path)
    for name in new:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(draft / name, home / name)
    store(home / _MANIFEST, new)


def set_aside(path: Path) -> None:
    spare = (path.with_stem(f"{path.stem}.yours-{number}") for number in count(1))
    path.rename(next(other for other in spare if not other.exists()))


def _unlisted(home: Path, names: dict[str, str]) -> dict[str, str]:
    """An earlier release kept no list, and wrote its stamp last."""
    stamp, paths = home / ".stamp", {name: home / name for name in names}
    return {
        name: file_digest(path)
        for name, path in paths.items()
        if stamp.exists() and path.is_file() and path.stat().st_mtime_ns <= stamp.stat().st_mtime_ns
    }
