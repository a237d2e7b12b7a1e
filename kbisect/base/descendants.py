"""Finds and kills all that a command started, even what has left its process group.

A server leaves its process group, and may rewrite its environment. It keeps its resource limits, so one that
nothing uses is set to a random number: the tag.
"""

import os
import resource
import secrets
import signal
from contextlib import suppress
from pathlib import Path

from kbisect.base.stopwatch import thread_stat


def new_tag() -> int:
    return (1 << 62) + secrets.randbits(60)


def tagging_prefix(tag: int) -> list[str]:
    """Give the words that run a command with this tag."""
    return ["prlimit", f"--rttime={tag}:"]


def kill_tagged(tag: int) -> None:
    while tagged := [pid for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if _has_tag(pid, tag)]:
        for pid in tagged:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _has_tag(pid: int, tag: int) -> bool:
    """Say whether a process carries the tag and is still alive, rather than a zombie."""
    try:
        is_tagged = resource.prlimit(pid, resource.RLIMIT_RTTIME)[0] == tag
        return is_tagged and thread_stat(Path(f"/proc/{pid}/task/{pid}")).state not in "ZX"
    except OSError:  # it has ended, or is another user's
        return False
