"""Puts a new bundle in the place of the old one, and keeps what an agent saved or edited there."""

import shutil
from itertools import count
from pathlib import Path

from kbisect.base.files import file_digest, load, store

_MANIFEST = ".files"  # the digest of each file as kbisect wrote it


def install(draft: Path, bundle: Path) -> None:
    """Copy a draft into the bundle's folder. Edited files that it would overwrite are set aside."""
    new = {str(path.relative_to(draft)): file_digest(path) for path in draft.rglob("*") if path.is_file()}
    old = load(bundle / _MANIFEST, dict[str, str]) or _inferred_manifest(bundle, new)
    for name in sorted(old.keys() | new.keys()):
        path = bundle / name
        if path.is_file() and file_digest(path) in (old.get(name), new.get(name)):
            path.unlink()
        elif path.exists() and name in new:
            set_aside(path)
    for name in new:
        (bundle / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(draft / name, bundle / name)
    store(bundle / _MANIFEST, new)


def set_aside(path: Path) -> None:
    """Rename a file to the first free NAME.yours-N, keeping its suffix."""
    spare = (path.with_stem(f"{path.stem}.yours-{number}") for number in count(1))
    path.rename(next(other for other in spare if not other.exists()))


def _inferred_manifest(bundle: Path, names: dict[str, str]) -> dict[str, str]:
    """Infer the manifest of a bundle from an earlier release, which kept none.

    That release wrote its stamp last, so a file that is no newer than the stamp has not been edited.
    """
    stamp, paths = bundle / ".stamp", {name: bundle / name for name in names}
    return {
        name: file_digest(path)
        for name, path in paths.items()
        if stamp.exists() and path.is_file() and path.stat().st_mtime_ns <= stamp.stat().st_mtime_ns
    }
