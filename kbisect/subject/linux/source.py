"""Gets a kernel's source from a folder, a tarball or a version number, and checks it."""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.errors import UsageError
from kbisect.subject.trees import cached_tree

DEBIAN_SOURCES = Path("/usr/src")
FALLBACK_VERSION = "6.9"
OLDEST_VERSION = (6, 1)
NEWEST_TESTED = (7, 2)
VERSION = re.compile(r"v?(\d+\.\d+(?:\.\d+)?)")


@dataclass(frozen=True)
class Source:
    """A kernel's source, as a copy in the cache."""

    path: Path
    key: str
    label: str  # tells kernels apart on a board: the release and where it came from

    @property
    def notices(self) -> list[str]:
        release, newest = self.label.split()[0], ".".join(map(str, NEWEST_TESTED))
        is_newer = tuple(map(int, release.split(".")))[:2] > NEWEST_TESTED
        return [f"Linux {release} is newer than {newest}, the newest that kbisect is tested on"] * is_newer


def default_kernel() -> str:
    """Give the newest of Debian's installed source tarballs, or else a version to download."""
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
    home, key = cached_tree(path, cache, lambda tree: _check_tree(tree, path))
    origin = f"folder {path.resolve().name}" if path.is_dir() else f"tarball {key[:8]}"
    return Source(home, key, f"{_release(home)} ({origin})")


def _release(tree: Path) -> str:
    head = (tree / "Makefile").read_text(errors="replace")[:500]
    return ".".join(re.findall(r"^(?:VERSION|PATCHLEVEL|SUBLEVEL) = (\d+)", head, re.M))


def _require_supported(release: str) -> None:
    if tuple(map(int, release.split("."))) < OLDEST_VERSION:
        raise UsageError(f"Linux {release} is too old; use 6.1 or later")


def _check_tree(tree: Path, named: Path) -> None:
    """Raise unless a tree is a clean source of a supported kernel. `named` is the path that the user gave."""
    if not ((tree / "Kconfig").is_file() and (tree / "Makefile").is_file() and _release(tree)):
        raise UsageError(f"{named} is not a kernel source tree; point --kernel at the top of one")
    _require_supported(_release(tree))
    if (
        (tree / ".config").exists()
        or (tree / "include/config").exists()
        or any(tree.glob("arch/*/include/generated"))
    ):
        raise UsageError(f"{named} holds an in-tree build; save its .config, then run `make mrproper` there")


def check_against_source(patterns: Sequence[str], source: Path) -> None:
    """Raise if a pattern of --only matches no file in the source.

    This catches a typing mistake before the baseline is built. Which units exist is known only after.
    """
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
