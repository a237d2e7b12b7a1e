"""Shows progress on stderr: a bar on a terminal, otherwise a line after 5 seconds and then one every 30."""

import sys
import threading
import time
from collections.abc import Callable
from typing import Self

FIRST_LINE_SECONDS = 5
QUIET_SECONDS = 30
SHOWN = 3  # the most steps that one line names
# Before this much of the work is done, its pace says little.
LEAST_SHARE = 0.05

_active: list["Progress"] = []
_lock = threading.Lock()
_reporter: "_Reporter | None" = None


def duration(seconds: float) -> str:
    """Spell a length of time in a unit that suits it, such as "3 min"."""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def status() -> str:
    """Describe in one line the latest steps that are under way, in any thread."""
    with _lock:
        return "; ".join(list(dict.fromkeys(map(str, _active)))[-SHOWN:])


class Progress:
    """Shows one step of work for as long as its block lasts. Steps that overlap share a line.

    Give `work`, the step's size, only if it is known and the pace is even. The time left is then shown.
    """

    def __init__(
        self, title: str, total: int = 0, *, work: float = 0, detail: Callable[[], str] = str
    ) -> None:
        self.title, self.total, self.done = title, total, 0
        self._work, self._work_done, self._detail = work, 0.0, detail
        self._start = time.monotonic()

    def __enter__(self) -> Self:
        global _reporter
        with _lock:
            _active.append(self)
            _reporter = _reporter or _Reporter()
        return self

    def __exit__(self, *_: object) -> None:
        global _reporter
        with _lock:
            _active.remove(self)
            ended, _reporter = (None, _reporter) if _active else (_reporter, None)
        if ended:
            ended.stop()

    def advance(self, steps: int = 1, work: float | None = None) -> None:
        self.done += steps
        self._work_done += steps if work is None else work
        self.total = self.total and max(self.total, self.done)

    def __str__(self) -> str:
        parts = [f"{self.done}/{self.total}" if self.total else "", self._detail()]
        if self._work and LEAST_SHARE <= (share := self._work_done / self._work) < 1:
            parts.append(f"about {duration((time.monotonic() - self._start) * (1 / share - 1))} left")
        return f"{self.title}: {', '.join(filter(None, parts))}" if any(parts) else self.title


class _Reporter:
    """The thread that prints the progress while any step is under way."""

    def __init__(self) -> None:
        self._start, self._finished = time.monotonic(), threading.Event()
        self._thread = threading.Thread(target=self._bar if sys.stderr.isatty() else self._lines, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._finished.set()
        self._thread.join()

    def _line(self) -> str:
        return f"{status()} ({duration(time.monotonic() - self._start)} elapsed)"

    def _lines(self) -> None:
        pause = FIRST_LINE_SECONDS
        while not self._finished.wait(pause):
            print(self._line(), file=sys.stderr, flush=True)
            pause = QUIET_SECONDS

    def _bar(self) -> None:
        if self._finished.wait(0.5):
            return
        from tqdm import tqdm

        with tqdm(leave=False, bar_format="{desc}", dynamic_ncols=True) as bar:
            while not self._finished.wait(0.2):
                counted = next((step for step in list(_active) if step.total), None)
                bar.n, bar.total = (counted.done, counted.total) if counted else (0, None)
                bar.bar_format = "|{bar:10}| {desc}" if counted else "{desc}"
                bar.set_description_str(self._line())
