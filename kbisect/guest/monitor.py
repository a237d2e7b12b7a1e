"""Asking a running QEMU about its guest, over QMP."""

import asyncio
import logging
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qemu.qmp import QMPError
from qemu.qmp.legacy import QEMUMonitorProtocol

logging.getLogger("qemu.qmp").setLevel(logging.CRITICAL)  # a guest that resets hangs up on us, as expected

ANSWER_SECONDS = 60


class MonitorGone(Exception):
    """QEMU exited, or stopped answering."""


@dataclass(frozen=True)
class Clock:
    """Guest time, as two bounds: the host's own clock is read before and after asking."""

    earliest: float
    latest: float


class Monitor:
    def __init__(self, qmp: QEMUMonitorProtocol) -> None:
        self._qmp = qmp

    def ask(self, command: str, **arguments: object) -> Any:
        try:
            return self._qmp.cmd(command, **arguments)
        except (QMPError, OSError, EOFError) as error:
            raise MonitorGone from error

    def _human(self, line: str) -> str:
        return str(self.ask("human-monitor-command", **{"command-line": line}))

    def instructions(self) -> int:
        return int(self.ask("query-replay")["icount"])

    def has_shut_down(self) -> bool:
        return self.ask("query-status")["status"] not in ("running", "prelaunch")

    def clock(self) -> Clock | None:
        """Counted from an arbitrary start. QEMU only tells how far the guest's clock is from the host's."""
        before = time.monotonic()
        drift = re.search(r"Host - Guest clock +(-?\d+) ms", self._human("info jit"))
        return (
            Clock(before - int(drift[1]) / 1000, time.monotonic() - int(drift[1]) / 1000) if drift else None
        )

    def program_counter(self, pattern: str) -> int | None:
        found = re.search(pattern, self._human("info registers"), re.M)
        return int(found[1], 16) if found else None

    def memory(self, address: int, size: int, scratch: Path) -> bytes:
        self.ask("pmemsave", val=address, size=size, filename=str(scratch / "memory"))
        return (scratch / "memory").read_bytes()


@contextmanager
def connected(channel: socket.socket) -> Iterator[Monitor]:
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
        yield Monitor(qmp)
    finally:
        with suppress(QMPError, OSError, EOFError, RuntimeError):
            qmp.close()
        asyncio.set_event_loop(None)
        loop.close()
