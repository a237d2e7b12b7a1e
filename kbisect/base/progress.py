"""Progress on stderr: a bar on a terminal, otherwise one line every 30 seconds."""

import sys
import threading
import time
from typing import Self

QUIET_SECONDS = 30


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


class Progress:
    """`total` may be an estimate, and may be corrected on the way."""

    def __init__(self, title: str, total: int = 0) -> None:
        self.title, self.total, self.done = title, total, 0
        self._start = time.monotonic()
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._bar if sys.stderr.isatty() else self._lines, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._thread.join()

    def advance(self, steps: int = 1) -> None:
        self.done += steps
        self.total = self.total and max(self.total, self.done)

    def line(self) -> str:
        elapsed = time.monotonic() - self._start
        if not (self.done and self.total):
            return f"{self.title}: {duration(elapsed)} elapsed, time left unknown"
        left = duration(elapsed * (self.total - self.done) / self.done)
        return f"{self.title}: {self.done}/{self.total}, {duration(elapsed)} elapsed, about {left} left"

    def _lines(self) -> None:
        while not self._finished.wait(QUIET_SECONDS):
            print(self.line(), file=sys.stderr, flush=True)

    def _bar(self) -> None:
        if self._finished.wait(0.5):
            return
        from tqdm import tqdm

        with tqdm(desc=self.title, total=self.total or None, leave=False, smoothing=0, miniters=0) as bar:
            while not self._finished.wait(0.2):
                bar.total = self.total or None
                bar.update(self.done - bar.n)
