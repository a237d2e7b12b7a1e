"""Keeps an unchanging copy of a user's folder, tarball or .zip in the cache.

No build can then write to the original, no edit during a run can reach a cached object, and the original's
path may hold spaces.
"""

import os
import re
import shutil
import stat
import time
import zipfile
import zlib
from ast import literal_eval
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import digest, file_digest, load, store
from kbisect.base.progress import Progress
from kbisect.base.trouble import raise_if_machine_fault

NOT_SOURCE = (".git", ".kbisect", "kbisect.toml")


class _File(NamedTuple):
    """A file as it was last read. It is read again only if its size or its time of change differs."""

    size: int
    changed_at: int
    content: str  # its digest, or where a link points


Contents = Mapping[str, str]  # a digest for each file, by its escaped path in the tree


def cached_tree(
    path: Path, cache: Cache, check: Callable[[Path], None], *, keep_times: bool = False
) -> tuple[Path, str]:
    """Give the cached copy of a folder or an archive, and its key.

    `check` sees a new copy before it is kept, and may raise. With `keep_times` it may change the copy too.
    Without, the copies of one folder share their unchanged files through hard links.
    """
    with Progress(f"reading {path.name}"):
        key, contents = _scan(path, cache, keep_times) if path.is_dir() else (cache.file_digest(path), {})
    home = cache.path("sources", digest(key, "with times") if keep_times else key)
    if not home.exists():
        with cache.lock(key, "source"), cache.scratch() as scratch, Progress(f"unpacking {path.name}"):
            if not home.exists():
                if path.is_dir():
                    copy_file = shutil.copy2 if keep_times else _linking_copier(path, contents, cache)
                    tree = _copy(path, scratch, cache, copy_file)
                    if _scan(path, cache, keep_times)[0] != key:
                        raise Undecided(f"{path} changed while it was being read; run again")
                else:
                    tree = _unpack(path, scratch, keep_times)
                check(tree)
                tree.rename(home)
                if contents and not keep_times:
                    store(_contents_file(home, cache), contents)
                    store(_last_copy_file(path, cache), home.name)
    return home.resolve(), key


def contents_of(copy: Path, cache: Cache) -> Contents | None:
    """Give the digests of a copy's files. They are known only for a folder copied without `keep_times`."""
    return load(_contents_file(copy, cache), dict[str, str])


def path_in(copy: Path, name: str) -> Path:
    """Give the path in a copy for an escaped name from its contents."""
    return Path(f"{copy}{literal_eval(name)}")


def _contents_file(copy: Path, cache: Cache) -> Path:
    return cache.path("notes", digest("contents", copy.name))


def _last_copy_file(tree: Path, cache: Cache) -> Path:
    return cache.path("notes", digest("last copy", str(tree.resolve())))


def _entries(folder: str | Path, cache: Cache) -> Iterator[os.DirEntry[str]]:
    """Give every source file, link and folder below a folder, each folder before what it holds."""
    is_above_the_cache = os.path.realpath(folder) == str(cache.root.parent.parent)
    unwanted = (*NOT_SOURCE, cache.root.parent.name) if is_above_the_cache else NOT_SOURCE
    for entry in list(os.scandir(folder)):
        if entry.name not in unwanted and (entry.is_symlink() or entry.is_file() or entry.is_dir()):
            yield entry
            if entry.is_dir(follow_symlinks=False):
                yield from _entries(entry.path, cache)


def _escaped_path(path: str, tree: Path) -> str:
    return ascii(path[len(str(tree)) :])


def _scan(tree: Path, cache: Cache, with_modes: bool) -> tuple[str, Contents]:
    """Give a folder's key and contents, reading only the files whose stat changed since the last run."""
    memo_path = cache.path("notes", digest("tree", str(tree.resolve())))
    memo = load(memo_path, dict[str, _File]) or {}
    seen, modes = {}, {ascii(""): 0}
    for entry in _entries(tree, cache):
        name, about = _escaped_path(entry.path, tree), entry.stat(follow_symlinks=False)
        if entry.is_dir(follow_symlinks=False):
            modes[name] = 0
            continue
        known = memo.get(name)
        if not known or (known.size, known.changed_at) != (about.st_size, about.st_ctime_ns):
            content = os.readlink(entry) if entry.is_symlink() else file_digest(entry.path)
            known = _File(about.st_size, about.st_ctime_ns, content)
        seen[name], modes[name] = known, about.st_mode & 0o100
    if seen != memo:
        store(memo_path, seen)
    contents = {name: known.content for name, known in seen.items()}
    return digest(contents, *([modes] if with_modes else [])), contents


def _linking_copier(tree: Path, contents: Contents, cache: Cache) -> Callable[[str, str], object]:
    """Give a function that copies a file, or hard-links it if the folder's last copy has it unchanged.

    A linked file keeps its time, so make finds it old.
    """
    last = cache.root / "sources" / (load(_last_copy_file(tree, cache), str) or "none")
    before = contents_of(last, cache) or {}

    def copy_file(path: str, copy: str) -> None:
        name = _escaped_path(path, tree)
        if name in before and before[name] == contents.get(name):
            with suppress(OSError):  # it was pruned, or is another user's
                os.link(f"{last}{path[len(str(tree)) :]}", copy)
                return
        shutil.copy(path, copy)

    return copy_file


def _copy(tree: Path, scratch: Path, cache: Cache, copy_file: Callable[[str, str], object]) -> Path:
    (top := scratch / "tree").mkdir()
    try:
        for entry in _entries(tree, cache):
            copy = f"{top}{entry.path[len(str(tree)) :]}"
            if entry.is_symlink():
                shutil.copy2(entry.path, copy, follow_symlinks=False)
            elif entry.is_dir():
                os.mkdir(copy)
            else:
                copy_file(entry.path, copy)
    except OSError as error:
        raise_if_machine_fault(process.Result(1, str(error)), scratch, f"copying {tree}")
        raise UsageError(f"cannot copy {tree}: {error}; make it readable") from None
    return top


def _unpack(archive: Path, scratch: Path, keep_times: bool) -> Path:
    """Unpack an archive in `scratch`, and give the top of its tree."""
    (top := scratch / "tree").mkdir()
    with archive.open("rb") as file:
        is_zip = file.read(4) == b"PK\3\4"
    stays_inside = (_unzip if is_zip else _untar)(archive, top, keep_times)
    if not stays_inside or links_leaving(top):
        raise UsageError(f"{archive} reaches outside its folder; get an archive that you trust")
    inside = list(top.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else top


def _unzip(archive: Path, top: Path, keep_times: bool) -> bool:
    """Unpack a .zip, and return False if a member leaves the folder.

    Modes and links are restored here, as `zipfile` leaves them out.
    """
    try:
        with zipfile.ZipFile(archive) as packed:
            members = [one for one in packed.infolist() if not one.filename.startswith("__MACOSX/")]
            # Links come last, so that no file is written through one.
            for member in sorted(members, key=lambda one: stat.S_ISLNK(one.external_attr >> 16)):
                member.filename = member.filename.replace("\\", "/")  # as some Windows tools write them
                path, mode = top / member.filename, member.external_attr >> 16
                if not Path(os.path.realpath(path)).is_relative_to(top):
                    return False
                if stat.S_ISLNK(mode):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.symlink_to(os.fsdecode(packed.read(member)))
                elif not os.path.isdir(path := Path(packed.extract(member, top))):
                    with path.open("rb") as file:  # an archive from Windows has no modes
                        path.chmod(0o755 if mode & 0o100 or (not mode and file.read(2) == b"#!") else 0o644)
                    if keep_times:
                        os.utime(
                            path, (time.time(), min(time.mktime((*member.date_time, 0, 0, -1)), time.time()))
                        )
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise UsageError(f"{archive} is cut short or damaged; download it again") from None
    except (RuntimeError, NotImplementedError) as error:
        raise UsageError(
            f"cannot unpack {archive} ({error}); unpack it yourself, and give the folder"
        ) from None
    return True


def _untar(tarball: Path, top: Path, keep_times: bool) -> bool:
    """Unpack a tarball, and return False if a member leaves the folder."""
    options = ["--force-local", "--no-same-owner", *([] if keep_times else ["--touch"])]
    argv = ["tar", "--extract", *options, "--file", str(tarball.absolute())]
    result = process.run(argv, cwd=top)
    # GNU tar itself writes nothing outside the folder; it skips or renames such members and says so.
    if re.search(r"Removing leading|contains '\.\.'", result.output):
        return False
    if not result.ok:
        if "Cannot exec" in result.output:
            raise Undecided(f"tar has no unpacker for {tarball.name}; install xz-utils, bzip2 or zstd")
        raise_if_machine_fault(result, top, f"unpacking {tarball.name}")
        raise UsageError(f"{tarball} is cut short or is not a tarball; download it again")
    return True


def links_leaving(tree: Path) -> list[Path]:
    """Give the symbolic links in a tree that point outside it."""
    paths = (Path(folder, name) for folder, folders, names in os.walk(tree) for name in (*folders, *names))
    return [
        path for path in paths if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(tree)
    ]
