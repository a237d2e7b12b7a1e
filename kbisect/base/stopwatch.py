"""Measures the time that a child process has really had: on a CPU, or asleep by its own choice."""

import os
import time
from pathlib import Path
from typing import NamedTuple

TICK_SECONDS = 0.25

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class ThreadStat(NamedTuple):
    """One thread's state and CPU time, as /proc gives them."""

    state: str
    cpu: float  # seconds
    children_cpu: float = 0  # of the children that its process has waited for; given for one thread of each


def thread_stat(folder: Path) -> ThreadStat:
    """Read the `stat` file in a thread's folder, /proc/PID/task/TID. Raise OSError if the thread is gone."""
    state, _, fields = (folder / "stat").read_bytes().rpartition(b") ")[2].partition(b" ")
    times = [int(ticks) / _TICKS_PER_SECOND for ticks in fields.split()[10:14]]
    is_main = folder.name == folder.parent.parent.name
    return ThreadStat(state.decode(), sum(times[:2]), sum(times[2:]) * is_main)


class Stopwatch:
    """Counts the time of a session's processes. It stands still while they wait for a CPU or a disk."""

    def __init__(self, session: int) -> None:
        self._session = session
        self._started = self._read_at = time.monotonic()
        self._before: dict[Path, ThreadStat] = {}
        self.working = self.asleep = 0.0

    @property
    def wall(self) -> float:
        return time.monotonic() - self._started

    def read(self) -> float:
        """Bring the count up to date, and give the seconds spent working or asleep so far."""
        now = time.monotonic()
        if (passed := now - self._read_at) >= TICK_SECONDS:
            threads = _threads(self._session)
            # Of the threads that want a CPU, count the one that got least: a busy sibling may be starving it.
            served = [
                thread.cpu - (self._before[path].cpu if path in self._before else 0)
                for path, thread in threads.items()
                if thread.state not in "SZ"
            ]
            if served:
                self.working += min(served) + min(self._cpu_of_ended(threads), passed)
            else:
                self.asleep += min(passed, 2 * TICK_SECONDS)  # we may have been suspended too
            self._before, self._read_at = threads, now
        return self.working + self.asleep

    def _cpu_of_ended(self, threads: dict[Path, ThreadStat]) -> float:
        """Give the CPU time used since the last reading by programs that have ended meanwhile."""
        gained = sum(one.children_cpu for one in threads.values())
        gained -= sum(one.children_cpu for one in self._before.values())
        return max(gained - sum(one.cpu for path, one in self._before.items() if path not in threads), 0)


def _threads(session: int) -> dict[Path, ThreadStat]:
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            if os.getsid(int(pid)) == session:
                for path in Path("/proc", pid, "task").iterdir():
                    found[path] = thread_stat(path)
        except OSError:  # it has just ended
            continue
    return found
