"""A kernel's source, as an unchanging copy in the cache.

A user's folder is copied too: Kbuild then cannot write to it, an edit during a run cannot reach a
cached object, and its path may hold spaces.
"""

import os
import posixpath
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import digest, file_digest, load, store
from kbisect.base.progress import Progress
from kbisect.base.trouble import blame_the_machine_first

DEBIAN_SOURCES = Path("/usr/src")
FALLBACK_VERSION = "6.9"
OLDEST_VERSION = (6, 1)
NOT_SOURCE = (".git", ".kbisect", "kbisect.toml")
VERSION = re.compile(r"v?(\d+\.\d+(?:\.\d+)?)")


@dataclass(frozen=True)
class Source:
    path: Path
    key: str
    label: str  # tells kernels apart on a board: the release and where it came from


def default_kernel() -> str:
    tarballs = DEBIAN_SOURCES.glob("linux-source-*.tar.*")
    newest = max(tarballs, key=lambda path: [int(n) for n in re.findall(r"\d+", path.name)], default=None)
    return str(newest.resolve()) if newest else FALLBACK_VERSION


def get_source(kernel: str | None, mirror: str, cache: Cache) -> Source:
    kernel = kernel or default_kernel()
    path = Path(kernel)
    if not path.exists():
        version = VERSION.fullmatch(kernel)
        if not version:
            raise UsageError(
                f"no kernel at {kernel}; give --kernel a folder, a tarball or a version like 6.9"
            )
        from kbisect.subject.linux.download import download

        _require_supported(version[1])
        path = download(version[1], mirror, cache)
    if path.is_dir():
        _check_tree(path, path)
        key, origin = _tree_digest(path, cache), f"folder {path.resolve().name}"
    else:
        key = cache.file_digest(path)
        origin = f"tarball {key[:8]}"
    home = cache.path("sources", key)
    if not home.exists():
        with cache.lock(key, "kernel source"), cache.scratch() as scratch, Progress("unpacking the kernel"):
            if not home.exists():
                tree = _copy(path, key, scratch, cache) if path.is_dir() else _unpack(path, scratch)
                tree.rename(home)
    return Source(home.resolve(), key, f"{_release(home)} ({origin})")


def _release(tree: Path) -> str:
    head = (tree / "Makefile").read_text(errors="replace")[:500]
    return ".".join(re.findall(r"^(?:VERSION|PATCHLEVEL|SUBLEVEL) = (\d+)", head, re.M))


def _require_supported(release: str) -> None:
    if tuple(map(int, release.split("."))) < OLDEST_VERSION:
        raise UsageError(f"Linux {release} is too old; use 6.1 or later")


def _check_tree(tree: Path, named: Path) -> None:
    if not ((tree / "Kconfig").is_file() and (tree / "Makefile").is_file() and _release(tree)):
        raise UsageError(f"{named} is not a kernel source tree; point --kernel at the top of one")
    _require_supported(_release(tree))
    if (
        (tree / ".config").exists()
        or (tree / "include/config").exists()
        or any(tree.glob("arch/*/include/generated"))
    ):
        raise UsageError(f"{named} holds an in-tree build; save its .config, then run `make mrproper` there")


def _tree_digest(tree: Path, cache: Cache) -> str:
    """By content, reading only the files whose stat changed since the last run."""
    memo_path = cache.path("notes", digest("tree", str(tree.resolve())))
    memo = load(memo_path, dict[str, tuple[int, int, str]]) or {}
    seen = {}
    for folder, folders, names in os.walk(tree):
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        folders[:] = [name for name in folders if name not in NOT_SOURCE]
        for name in {*names, *links}.difference(NOT_SOURCE):
            path = os.path.join(folder, name)
            relative, stat = ascii(path[len(str(tree)) :]), os.lstat(path)
            known = memo.get(relative)
            if not known or known[:2] != (stat.st_size, stat.st_ctime_ns):
                content = os.readlink(path) if os.path.islink(path) else file_digest(path)
                known = (stat.st_size, stat.st_ctime_ns, content)
            seen[relative] = known
    if seen != memo:
        store(memo_path, seen)
    return digest({name: known[2] for name, known in seen.items()})


def _copy(tree: Path, key: str, scratch: Path, cache: Cache) -> Path:
    copy = scratch / "linux"
    try:
        skip = shutil.ignore_patterns(*NOT_SOURCE)
        shutil.copytree(tree, copy, symlinks=True, ignore=skip, copy_function=shutil.copy)
    except shutil.Error as error:
        blame_the_machine_first(process.Result(1, str(error)), scratch, f"copying {tree}")
        raise UsageError(f"cannot copy {tree}: {error.args[0][0][2]}; make it readable") from None
    if _tree_digest(tree, cache) != key:
        raise Undecided(f"{tree} changed while it was being read; run again")
    return copy


def _unpack(tarball: Path, scratch: Path) -> Path:
    argv = [
        "tar",
        "--extract",
        "--force-local",
        "--no-same-owner",
        "--touch",
        "--file",
        str(tarball.absolute()),
    ]
    result = process.run(argv, cwd=scratch, env={**os.environ, "LC_ALL": "C"})
    # GNU tar itself writes nothing outside the folder; it skips or renames such members and says so.
    escapes = UsageError(f"{tarball} reaches outside its folder; get a kernel tarball that you trust")
    if re.search(r"Removing leading|contains '\.\.'", result.output):
        raise escapes
    if not result.ok:
        if "Cannot exec" in result.output:
            raise Undecided(f"tar has no unpacker for {tarball.name}; install xz-utils, bzip2 or zstd")
        blame_the_machine_first(result, scratch, f"unpacking {tarball.name}")
        raise UsageError(f"{tarball} is cut short or is not a tarball; download it again")
    for folder, folders, names in os.walk(scratch):
        for name in (*folders, *names):
            path = os.path.join(folder, name)
            if os.path.islink(path) and not Path(os.path.realpath(path)).is_relative_to(scratch):
                raise escapes
    tops = list(scratch.iterdir())
    tree = tops[0] if len(tops) == 1 else scratch
    _check_tree(tree, tarball)
    return tree


def check_against_source(patterns: Sequence[str], source: Path) -> None:
    """Catches a mistyped --only before the baseline is built. Which units exist is known only after."""
    paths = [
        os.path.join(folder, name)[len(str(source)) + 1 :]
        for folder, _, names in os.walk(source)
        for name in names
    ]
    for pattern in patterns:
        stem = re.sub(r"\.[coS]$", "", pattern)
        if not any(fnmatchcase(path, f"{stem}[./]*") or fnmatchcase(path, pattern) for path in paths):
            # Some units are generated, or made from another folder's source (lib-fdt.o).
            makefile = source / posixpath.dirname(pattern) / "Makefile"
            if not (makefile.is_file() and re.split("[/-]", stem)[-1] + ".o" in makefile.read_text()):
                raise UsageError(
                    f"--only {pattern} matches nothing in the kernel; give a path like fs/pipe.c"
                )
