"""Builds the initramfs of the built-in workload, which the oracle compiles against the kernel's headers."""

import difflib
import posixpath
import re
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import digest, file_digest, write_atomically
from kbisect.base.progress import Progress
from kbisect.base.trouble import raise_if_machine_fault
from kbisect.compiler.messages import first_complaint

END_MARKER = "kbisect: done"
BARE_BOOT = "none"  # the value of kbisect_checks that boots and runs no check
# A defconfig's 256 pairs of old pseudo-terminals would be two thirds of the paths in the `state` check.
FEW_OLD_PTYS = "pty.legacy_count=4"

_SOURCES = Path(__file__).parent / "workload"
_FLAGS = (
    "-Os",
    "-static",
    "-nostdlib",
    "-nostdinc",
    "-ffreestanding",
    "-fno-stack-protector",
    "-fno-pie",
    "-s",
    "-I.",
)


def chosen_check(append: str) -> str:
    """Give the one check that the kernel's command line asks for, or "" for all of them."""
    return "".join(re.findall(r'(?<!\S)kbisect_checks="?([^\s"]*)', append)[-1:])


def require_known_check(append: str) -> None:
    """Refuse a check that the workload lacks. It would run nothing, and pass."""
    wanted = chosen_check(append)
    if not wanted or wanted == BARE_BOOT or wanted.startswith("module-"):
        return
    sources = "".join(path.read_text() for path in _SOURCES.glob("*.c"))
    names = [*re.findall(r'^CHECK\w*\("(.*?)"', sources, re.M), "counts", "state", "leftovers"]
    if wanted not in names:
        [nearest] = difflib.get_close_matches(wanted.lower(), names, 1, cutoff=0)
        raise UsageError(
            f"kbisect_checks names one check, and there is no {wanted!r}; did you mean {nearest!r}?"
        )


def built_in_initramfs(compiler: Sequence[str], headers: Path, key: str, cache: Cache) -> Path:
    """Give the path of the workload's initramfs, and build it if it is not cached.

    `key` stands for the compiler and the headers.
    """
    sources = sorted(_SOURCES.rglob("*.[ch]"))
    archive = cache.path("objects", digest(key, _FLAGS, [file_digest(path) for path in sources]) + ".cpio")
    if archive.exists():
        return archive
    with cache.lock(archive.name, "workload"), cache.scratch() as scratch, Progress("building the workload"):
        if archive.exists():
            return archive
        argv = [*compiler, *_FLAGS, "-isystem", str(headers)]
        argv += ["-o", str(scratch / "init"), *(path.name for path in sources if path.suffix == ".c")]
        result = process.run(argv, cwd=_SOURCES)
        if not result.ok:
            raise_if_machine_fault(result, scratch, "building the workload")
            raise Undecided(
                f"the oracle cannot build the workload: {first_complaint(result)}; use --initramfs"
            )
        write_atomically(archive, pack((scratch / "init").read_bytes()))
    return archive


def pack(init: bytes) -> bytes:
    """Make an initramfs that holds /init and /dev/console."""
    return _archive(
        _newc("dev", stat.S_IFDIR | 0o755),
        _newc("dev/console", stat.S_IFCHR | 0o600, device=(5, 1)),
        _newc("init", stat.S_IFREG | 0o755, init),
    )


def extended(initramfs: bytes, files: Mapping[str, bytes]) -> bytes:
    """Add files to an initramfs, by appending a second archive.

    The kernel unpacks one archive after another, each from a multiple of four bytes.
    """
    folders = dict.fromkeys(filter(None, map(posixpath.dirname, files)))
    entries = [_newc(name, stat.S_IFDIR | 0o755) for name in folders]
    entries += [_newc(name, stat.S_IFREG | 0o644, content) for name, content in files.items()]
    return initramfs + bytes(-len(initramfs) % 4) + _archive(*entries)


def _archive(*entries: bytes) -> bytes:
    return b"".join(entries) + _newc("TRAILER!!!", 0)


def _newc(name: str, mode: int, content: bytes = b"", device: tuple[int, int] = (0, 0)) -> bytes:
    """Encode one entry of a cpio archive in the "newc" format."""
    fields = (0, mode, 0, 0, 1, 0, len(content), 0, 0, *device, len(name) + 1, 0)
    header = ("070701" + "".join(f"{field:08x}" for field in fields) + name + "\0").encode()
    return header + bytes(-len(header) % 4) + content + bytes(-len(content) % 4)
