"""Starts a baseline from a copy of a similar one, where make can be trusted to see every difference."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec

from kbisect.base.cache import Cache
from kbisect.base.files import load, store
from kbisect.subject.linux.config import Config, parse
from kbisect.subject.linux.kbuild import Kbuild, relocate
from kbisect.subject.trees import contents_of, path_in

# With more changed options than this, a copy would save little time.
MAX_CHANGED_OPTIONS = 100
# Make knows only the files that a unit read last time, so it misses a new one that is read in their place.
_SOURCE_SUFFIXES = (".c", ".h", ".S")


class Origin(msgspec.Struct, frozen=True):
    """What a finished baseline was made from."""

    tools_key: str  # a digest of every input but the source and the config
    source: str
    config: Config

    def is_compatible_with(self, other: "Origin") -> bool:
        return self.tools_key == other.tools_key and self.config.forced_off == other.config.forced_off


def record(home: Path, origin: Origin) -> None:
    """Store a finished baseline's origin in its folder, so that later baselines can start from it."""
    store(home / "origin.json", origin)


def copy_the_nearest(origin: Origin, kbuild: Kbuild, tree: Path, cache: Cache) -> bool:
    """Copy the most similar baseline to `tree`, and give it the new config. Return False if there is none."""
    nearest = min(_similar_baselines(origin, cache), default=None)
    if not nearest:
        return False
    _, home, source = nearest
    with cache.scratch() as scratch:
        draft = shutil.copytree(home / "tree", scratch / "tree", symlinks=True)
        relocate(draft, {home / "tree": tree, source: kbuild.source})
        origin.config.install(kbuild, draft)
        (draft / "source").unlink(missing_ok=True)  # make links it again; `prune` follows it
        draft.rename(tree)
    return True


def _similar_baselines(origin: Origin, cache: Cache) -> Iterator[tuple[int, Path, Path]]:
    """Give each baseline that may be copied: its number of differences, its folder and its source."""
    wanted = parse(origin.config.text, ".config")
    if wanted.get("DEBUG_INFO") == "y":  # then each object holds the paths of its source and its tree
        return
    for path in (cache.root / "baselines").resolve().glob("*/origin.json"):
        other = load(path, Origin)
        if other and other.is_compatible_with(origin):
            options = {name for name, _ in parse(other.config.text, ".config").items() ^ wanted.items()}
            if len(options) <= MAX_CHANGED_OPTIONS:
                files = _count_changes(
                    Path(other.source), Path(origin.source), path.stat().st_mtime_ns, cache
                )
                if files is not None:
                    yield len(options) + files, path.parent, Path(other.source)


def _count_changes(old: Path, new: Path, built_at: int, cache: Cache) -> int | None:
    """Count the files that differ between two sources. Give None if make could miss one."""
    if old == new:
        return 0
    before, now = contents_of(old, cache), contents_of(new, cache)
    if not before or not now:
        return None
    if any(path_in(new, name).suffix in _SOURCE_SUFFIXES for name in before.keys() ^ now.keys()):
        return None
    changed = [path_in(new, name) for name in now if now[name] != before.get(name)]
    are_newer = all(not path.is_symlink() and path.stat().st_mtime_ns > built_at for path in changed)
    return len(changed) if are_newer else None
