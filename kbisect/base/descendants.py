"""Ending all that a command started, even what has left its process group."""

import os
import resource
import secrets
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def ended_whole() -> Iterator[list[str]]:
    """Gives words to put before a command. When the block ends, so does all that the command started.

    A server leaves its process group, and may rewrite its environment. It keeps its limits, so one that
    nothing uses is set to a number of our own.
    """
    tag = (1 << 62) + secrets.randbits(60)
    try:
        yield ["prlimit", f"--rttime={tag}:"]
    finally:
        while tagged := [pid for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if _has(pid, tag)]:
            for pid in tagged:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def _has(pid: int, tag: int) -> bool:
    try:
        is_ours = resource.prlimit(pid, resource.RLIMIT_RTTIME)[0] == tag
        return is_ours and Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:  # it has ended, or is another user's
        return False
