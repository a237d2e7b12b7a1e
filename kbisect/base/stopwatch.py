"""The time that a child process has really had: on a CPU, or asleep by its own choice."""

import os
import time
from pathlib import Path

TICK_SECONDS = 0.25

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Stopwatch:
    """It stands still while the child waits for a CPU or a disk, or is suspended."""

    def __init__(self, session: int) -> None:
        self._session = session
        self._started = self._looked = time.monotonic()
        self._cpu: dict[Path, float] = {}
        self.working = self.asleep = 0.0

    @property
    def wall(self) -> float:
        return time.monotonic() - self._started

    def read(self) -> float:
        now = time.monotonic()
        if now - self._looked >= TICK_SECONDS:
            threads = _threads(self._session)
            # Of several that want a CPU, the one that got least: a busy sibling may be what starves it.
            served = [
                cpu - self._cpu.get(path, 0) for path, (state, cpu) in threads.items() if state not in "SZ"
            ]
            if served:
                self.working += min(served)
            else:
                self.asleep += min(now - self._looked, 2 * TICK_SECONDS)  # we may have been suspended too
            self._cpu, self._looked = {path: cpu for path, (_, cpu) in threads.items()}, now
        return self.working + self.asleep


def _threads(session: int) -> dict[Path, tuple[str, float]]:
    """The state and CPU time of each."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if os.getsid(int(pid)) == session:
                for path in Path("/proc", pid, "task").iterdir():
                    fields = (path / "stat").read_text().rpartition(") ")[2].split()
                    found[path] = fields[0], (int(fields[11]) + int(fields[12])) / _TICKS_PER_SECOND
        except OSError:  # it has just ended
            continue
    return found
