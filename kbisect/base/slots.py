"""Enforces the cap that -j sets: every child process holds one slot while it runs.

The slots are tokens in a pipe, which is GNU make's jobserver protocol, so make's own jobs count too.
"""

import os
import select
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class Jobserver:
    """The pipe that holds the slots, and the MAKEFLAGS that tell make to use it."""

    descriptors: tuple[int, int]
    makeflags: str


_current: Jobserver | None = None
_this_thread = threading.local()


def limit(jobs: int) -> None:
    """Set the number of slots.

    Until this is called nothing waits, and make runs one job. That suits a cluster's worker, which limits its
    own tasks.
    """
    global _current
    _current = _jobserver(jobs)


def jobserver() -> Jobserver | None:
    return _current


@cache
def _jobserver(jobs: int) -> Jobserver:
    read, write = os.pipe()
    os.set_blocking(read, False)
    os.write(write, b"+" * jobs)
    return Jobserver((read, write), f"-j{jobs} --jobserver-auth={read},{write}")


@contextmanager
def held(while_waiting: Callable[[], None]) -> Iterator[None]:
    """Hold a slot for the block, and call `while_waiting` repeatedly until one is free.

    A thread that has a slot already reuses it for each process that it starts.
    """
    if not _current or getattr(_this_thread, "has_slot", False):
        yield
        return
    read, write = _current.descriptors
    poller, token = select.poll(), b""
    poller.register(read, select.POLLIN)
    try:
        while not token:
            while_waiting()
            if poller.poll(200):
                with suppress(BlockingIOError):  # another thread was first
                    token = os.read(read, 1)
        _this_thread.has_slot = True
        yield
    finally:
        _this_thread.has_slot = False
        os.write(write, token)
