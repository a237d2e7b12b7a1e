"""Keeps tests that run at the same time from disturbing each other."""

import fcntl
import os
import secrets
import socket
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from kbisect.base.files import try_lock

T = TypeVar("T")


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def without_interference(lock: Path, run: Callable[[], T], has_failed: Callable[[T], bool]) -> T:
    """Run a test in parallel with others, and run it again alone if it failed beside another.

    If it then passes, the tests want the same port or file, and from then on they take turns.
    """
    takes_turns, token = lock.with_suffix(".turns"), secrets.token_bytes(8)
    with open(os.open(lock, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as file:
        if not takes_turns.exists():
            was_first = try_lock(file.fileno())
            os.pwrite(file.fileno(), token, 0)
            fcntl.flock(file, fcntl.LOCK_SH)
            result = run()
            if not has_failed(result) or (was_first and os.pread(file.fileno(), 8, 0) == token):
                return result
        fcntl.flock(file, fcntl.LOCK_EX)
        result = run()
        if not has_failed(result):
            takes_turns.touch()
        return result
