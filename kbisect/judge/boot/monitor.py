"""Listens to a running QEMU's console, and asks about its guest over QMP."""

import asyncio
import logging
import re
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from qemu.qmp import QMPError
from qemu.qmp.legacy import QEMUMonitorProtocol

from kbisect.base import process
from kbisect.base.stopwatch import thread_stat
from kbisect.judge.boot.console import Console
from kbisect.judge.boot.machine import Clock

logging.getLogger("qemu.qmp").setLevel(logging.CRITICAL)  # a guest that resets hangs up on us, as expected

ANSWER_SECONDS = 60
IDLING_CPU_SECONDS = 20


class MonitorGone(Exception):
    """QEMU exited, or stopped answering."""


class Monitor:
    """A connection to a running QEMU. It implements the Guest protocol of watch.py."""

    def __init__(self, qemu: subprocess.Popen[bytes], qmp: QEMUMonitorProtocol) -> None:
        self._qemu, self._qmp = qemu, qmp
        self._instructions = 0
        self._cpu_seconds_at: dict[int, float] = {}  # when the latest count of instructions was first seen

    def listen(self, console: Console, seconds: float) -> None:
        """Feed the guest's output to the console for this many seconds, or until the console has finished."""
        end = time.monotonic() + seconds
        while not console.finished:
            chunk = process.read_some(self._qemu, max(end - time.monotonic(), 0))
            if chunk == b"":
                raise MonitorGone
            console.feed(chunk or b"")
            if time.monotonic() >= end:
                break
            if chunk:
                # The UART sends a byte at a time. Waking for each would cost more than the boot.
                time.sleep(0.002)

    def is_asleep(self) -> bool:
        """Say whether QEMU has nothing to do. One that is only starved of CPU has a runnable thread.

        It also counts as asleep if it uses much CPU and runs no guest instruction: around a halted guest, its
        threads sometimes just wake each other.
        """
        tasks = Path(f"/proc/{self._qemu.pid}/task")
        try:
            threads = [thread_stat(path.parent) for path in tasks.glob("*/stat")]
        except OSError:
            return False
        used = sum(thread.cpu for thread in threads)
        since = self._cpu_seconds_at.get(self._instructions, used)
        self._cpu_seconds_at = {self._instructions: since}
        return used - since > IDLING_CPU_SECONDS or all(thread.state == "S" for thread in threads)

    def ask(self, command: str, **arguments: object) -> Any:
        """Send a QMP command and give its answer, or raise MonitorGone."""
        try:
            return self._qmp.cmd(command, **arguments)
        except (QMPError, OSError, EOFError) as error:
            raise MonitorGone from error

    def _ask_hmp(self, line: str) -> str:
        """Run a command of QEMU's human monitor (HMP), and give its text."""
        return str(self.ask("human-monitor-command", **{"command-line": line}))

    def instructions(self) -> int:
        self._instructions = int(self.ask("query-replay")["icount"])
        return self._instructions

    def has_shut_down(self) -> bool:
        return self.ask("query-status")["status"] not in ("running", "prelaunch")

    def clock(self) -> Clock | None:
        """Give the guest's time, counted from an arbitrary start, or None if QEMU does not tell.

        QEMU only reports how far the guest's clock is from the host's.
        """
        before = time.monotonic()
        drift = re.search(r"Host - Guest clock +(-?\d+) ms", self._ask_hmp("info jit"))
        return (
            Clock(before - int(drift[1]) / 1000, time.monotonic() - int(drift[1]) / 1000) if drift else None
        )

    def program_counters(self, pattern: str) -> list[int]:
        """Give the program counter of each CPU."""
        return [int(found, 16) for found in re.findall(pattern, self._ask_hmp("info registers -a"), re.M)]

    def memory(self, address: int, size: int, scratch: Path) -> bytes:
        self.ask("pmemsave", val=address, size=size, filename=str(scratch / "memory"))
        return (scratch / "memory").read_bytes()


@contextmanager
def connected(qemu: subprocess.Popen[bytes], channel: socket.socket) -> Iterator[Monitor]:
    """Connect to QEMU's monitor over `channel` for the length of the block."""
    # The client takes its thread's event loop, and would leave one open in every worker thread.
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    qmp = QEMUMonitorProtocol(channel)
    qmp.settimeout(ANSWER_SECONDS)
    try:
        try:
            qmp.connect()
        except (QMPError, OSError, EOFError) as error:
            raise MonitorGone from error
        yield Monitor(qemu, qmp)
    finally:
        with suppress(QMPError, OSError, EOFError, RuntimeError):
            qmp.close()
        asyncio.set_event_loop(None)
        loop.close()
