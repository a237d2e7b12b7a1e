"""A user's folder or tarball, as an unchanging copy in the cache.

No build can then write to it, no edit during a run can reach a cached object, and its path may hold spaces.
"""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from stat import S_IFDIR, S_IFLNK, S_IFMT, S_IFREG

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import digest, file_digest, load, store
from kbisect.base.progress import Progress
from kbisect.base.trouble import blame_the_machine_first

NOT_SOURCE = (".git", ".kbisect", "kbisect.toml")


def cached_tree(
    path: Path, cache: Cache, vet: Callable[[Path], None], *, keep_times: bool = False
) -> tuple[Path, str]:
    """The copy and its key. `vet` sees a new copy before it is kept, and may raise or change it."""
    key = _tree_digest(path, cache, keep_times) if path.is_dir() else cache.file_digest(path)
    home = cache.path("sources", digest(key, "with times") if keep_times else key)
    if not home.exists():
        with cache.lock(key, "source"), cache.scratch() as scratch, Progress(f"unpacking {path.name}"):
            if not home.exists():
                if path.is_dir():
                    tree = _copy(path, key, scratch, cache, keep_times)
                else:
                    tree = _unpack(path, scratch, keep_times)
                vet(tree)
                tree.rename(home)
    return home.resolve(), key


def _left_out(folder: str, names: list[str], cache: Cache) -> set[str]:
    is_above_the_cache = os.path.realpath(folder) == str(cache.root.parent.parent)
    unwanted = (*NOT_SOURCE, cache.root.parent.name) if is_above_the_cache else NOT_SOURCE
    return {name for name in names if name in unwanted or _is_special(os.path.join(folder, name))}


def _is_special(path: str) -> bool:
    return S_IFMT(os.lstat(path).st_mode) not in (S_IFREG, S_IFDIR, S_IFLNK)


def _tree_digest(tree: Path, cache: Cache, with_modes: bool) -> str:
    """By content, reading only the files whose stat changed since the last run."""
    memo_path = cache.path("notes", digest("tree", str(tree.resolve())))
    memo = load(memo_path, dict[str, tuple[int, int, str]]) or {}
    seen, modes = {}, {}
    for folder, folders, names in os.walk(tree):
        left_out = _left_out(folder, folders + names, cache)
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        folders[:] = [name for name in folders if name not in left_out]
        for name in {*names, *links} - left_out:
            path = os.path.join(folder, name)
            relative, stat = ascii(path[len(str(tree)) :]), os.lstat(path)
            known = memo.get(relative)
            if not known or known[:2] != (stat.st_size, stat.st_ctime_ns):
                content = os.readlink(path) if os.path.islink(path) else file_digest(path)
                known = (stat.st_size, stat.st_ctime_ns, content)
            seen[relative], modes[relative] = known, stat.st_mode & 0o100
        modes[ascii(folder[len(str(tree)) :])] = 0
    if seen != memo:
        store(memo_path, seen)
    return digest({name: known[2] for name, known in seen.items()}, *([modes] if with_modes else []))


def _copy(tree: Path, key: str, scratch: Path, cache: Cache, keep_times: bool) -> Path:
    copy = scratch / "tree"
    try:
        shutil.copytree(
            tree, copy, symlinks=True, ignore=lambda folder, names: _left_out(folder, names, cache),
            copy_function=shutil.copy2 if keep_times else shutil.copy,
        )  # fmt: skip
    except shutil.Error as error:
        blame_the_machine_first(process.Result(1, str(error)), scratch, f"copying {tree}")
        raise UsageError(f"cannot copy {tree}: {error.args[0][0][2]}; make it readable") from None
    if _tree_digest(tree, cache, keep_times) != key:
        raise Undecided(f"{tree} changed while it was being read; run again")
    return copy


def _unpack(tarball: Path, scratch: Path, keep_times: bool) -> Path:
    (top := scratch / "tree").mkdir()
    options = ["--force-local", "--no-same-owner", *([] if keep_times else ["--touch"])]
    argv = ["tar", "--extract", *options, "--file", str(tarball.absolute())]
    result = process.run(argv, cwd=top, env={**os.environ, "LC_ALL": "C"})
    # GNU tar itself writes nothing outside the folder; it skips or renames such members and says so.
    escapes = UsageError(f"{tarball} reaches outside its folder; get a tarball that you trust")
    if re.search(r"Removing leading|contains '\.\.'", result.output):
        raise escapes
    if not result.ok:
        if "Cannot exec" in result.output:
            raise Undecided(f"tar has no unpacker for {tarball.name}; install xz-utils, bzip2 or zstd")
        blame_the_machine_first(result, scratch, f"unpacking {tarball.name}")
        raise UsageError(f"{tarball} is cut short or is not a tarball; download it again")
    if links_leaving(top):
        raise escapes
    inside = list(top.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else top


def links_leaving(tree: Path) -> list[Path]:
    paths = (Path(folder, name) for folder, folders, names in os.walk(tree) for name in (*folders, *names))
    return [
        path for path in paths if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(tree)
    ]
