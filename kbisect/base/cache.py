"""Manages the cache folder. Everything in it is keyed by content and can be made again."""

import fcntl
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import digest, file_digest, load, store, try_lock, write_atomically
from kbisect.base.progress import Progress, status

FORMAT = "v1"
# Raise it when a change to kbisect makes old verdicts or compile results wrong.
RULES_VERSION = 5
DAY = 86400
PROGRESS_WRITE_SECONDS = 1
SUBFOLDERS = ("sources", "downloads", "baselines", "lanes", "objects", "compiles", "verdicts", "notes", "tmp")

_in_use: dict[Path, int] = {}


@dataclass(frozen=True)
class Entry:
    """One file or folder in the cache, with its size on disk and the time of its last use."""

    path: Path
    size: int
    last_used: float


@dataclass(frozen=True)
class Cache:
    """The cache folder. Each of its subfolders (a shelf) holds one kind of entry."""

    root: Path

    @staticmethod
    def open(folder: Path) -> "Cache":
        """Create the cache's folders if need be, and register this process as one of its users."""
        root = folder.resolve() / FORMAT
        if not re.fullmatch(r"[\w@+./-]+", str(root)):
            raise UsageError(
                f"Kbuild cannot work in '{folder}'; set KBISECT_CACHE to a path without spaces or quotes"
            )
        try:
            for shelf in (*SUBFOLDERS, "locks"):
                (root / shelf).mkdir(parents=True, exist_ok=True)
            if root not in _in_use:
                # Held until exit, and shared: it tells `prune` that a run is using this cache.
                _in_use[root] = os.open(root / "locks/in-use", os.O_CREAT | os.O_RDWR, 0o666)
                fcntl.flock(_in_use[root], fcntl.LOCK_SH)
        except OSError as error:
            raise Undecided(
                f"cannot use the cache {folder}: {error.strerror}; set KBISECT_CACHE to a writable folder"
            ) from None
        return Cache(root)

    def path(self, shelf: str, key: str) -> Path:
        """Give the path of an entry, and record it as just used, so that `prune` drops it last."""
        path = self.root / shelf / key
        with suppress(OSError):
            os.utime(path)
        return path

    def object_path(self, content: str) -> Path:
        return self.path("objects", f"{content}.o")

    def keep_object(self, path: Path) -> str:
        """Move an object into the cache, and give its digest. The name does not say who compiled it."""
        content = file_digest(path)
        path.replace(self.object_path(content))
        return content

    def keep_or_reuse_object(self, path: Path, canonical_digest: str) -> str:
        """Store an object and give its digest, unless an equivalent object is stored already.

        In that case give the stored object's digest, so that its verdicts are reused.
        """
        memo = self.path("notes", digest("essence", canonical_digest))
        content = load(memo, str)
        if not content or not self.object_path(content).exists():
            store(memo, content := self.keep_object(path))
        return content

    def keep_copy(self, path: Path, content: str) -> str:
        """Copy an object into the cache unless it is there already, and give back its digest, `content`."""
        if not self.object_path(content).exists():
            write_atomically(self.object_path(content), path.read_bytes())
        return content

    @contextmanager
    def lock(self, key: str, waiting_for: str) -> Iterator[None]:
        """Hold a lock that all runs share. A run that waits for it shows the holder's progress."""
        from filelock import FileLock

        lock, report = FileLock(self.root / "locks" / key), self.root / "locks" / f"{key}.progress"
        with Progress(f"waiting for another run's {waiting_for}", detail=lambda: load(report, str) or ""):
            lock.acquire()
        try:
            with _progress_written_to(report):
                yield
        finally:
            lock.release()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Give an empty folder that is deleted when the block ends."""
        folder = Path(tempfile.mkdtemp(dir=self.root / "tmp"))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def file_digest(self, path: Path) -> str:
        """Give a file's digest, and remember it if the file is large.

        The key includes the ctime, which reveals a rewrite that kept the mtime.
        """
        stat = path.stat()
        if stat.st_size < 1 << 18:
            return file_digest(path)
        key = digest(str(path), stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        memo = self.path("notes", key)
        with suppress(FileNotFoundError):
            return memo.read_text()
        found = file_digest(path)
        write_atomically(memo, found)
        return found

    def entries(self) -> list[Entry]:
        found = []
        for shelf in SUBFOLDERS:
            for path in (self.root / shelf).iterdir():
                with suppress(FileNotFoundError):
                    found.append(Entry(path, _disk_use(path), path.lstat().st_mtime))
        return found

    def prune(self, limit: int, *, spare_recent: bool = False) -> int:
        """Drop the least recently used entries until `limit` bytes are left, and give the bytes freed.

        What was used in the last day stays if another run is at work, or with `spare_recent`.
        """
        freed = 0
        with self._try_exclusive_use() as alone:
            entries = sorted(self.entries(), key=lambda entry: entry.last_used)
            total = sum(entry.size for entry in entries)
            for entry in entries:
                may_be_needed = (spare_recent or not alone) and time.time() - entry.last_used < DAY
                if not may_be_needed and (total - freed > limit or entry.path.parent.name == "tmp"):
                    # Move it before deleting it, so that half a baseline is never taken for a whole one.
                    with self.scratch() as trash, suppress(FileNotFoundError):
                        entry.path.rename(trash / "entry")
                        freed += entry.size
            # Drop each baseline whose source is gone: unpacking the source again would change its mtimes.
            for baseline in (self.root / "baselines").iterdir():
                if (baseline / "tree/source").is_symlink() and not (baseline / "tree/source").exists():
                    freed += _disk_use(baseline)
                    shutil.rmtree(baseline)
        return freed

    def prune_daily(self, limit: int) -> None:
        """Prune the cache if a day has passed since this last did, sparing recently used entries."""
        stamp = self.root / "locks/pruned"
        if not stamp.exists():
            stamp.touch()
        elif time.time() - stamp.stat().st_mtime > DAY:
            stamp.touch()
            self.prune(limit, spare_recent=True)

    @contextmanager
    def _try_exclusive_use(self) -> Iterator[bool]:
        """Say whether no other run is using the cache. If so, keep others out until the block ends."""
        if not (alone := try_lock(_in_use[self.root])):
            fcntl.flock(_in_use[self.root], fcntl.LOCK_SH)  # the failed upgrade dropped it
        try:
            yield alone
        finally:
            fcntl.flock(_in_use[self.root], fcntl.LOCK_SH)


@contextmanager
def _progress_written_to(path: Path) -> Iterator[None]:
    """Keep writing this run's progress to a file during the block, for waiting runs to show."""
    finished = threading.Event()

    def write() -> None:
        with suppress(OSError):
            while not finished.wait(PROGRESS_WRITE_SECONDS):
                store(path, status())
            path.unlink(missing_ok=True)

    (writer := threading.Thread(target=write, daemon=True)).start()
    try:
        yield
    finally:
        finished.set()
        writer.join()


def _disk_use(path: Path) -> int:
    """Give the bytes that a file or folder takes on disk. Hard links share a file's size evenly."""
    size = path.lstat().st_blocks * 512
    for folder, _, names in os.walk(path):
        stats = (os.lstat(os.path.join(folder, name)) for name in names)
        size += sum(stat.st_blocks * 512 // max(stat.st_nlink, 1) for stat in stats)  # sources share files
    return size
