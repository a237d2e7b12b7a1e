"""The cap that -j sets. Every child process holds one slot while it runs, whichever thread started it.

The slots are tokens in a pipe, which is GNU make's jobserver protocol, so make's own jobs count too.
"""

import os
import select
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class Jobserver:
    descriptors: tuple[int, int]
    makeflags: str


_current: Jobserver | None = None


def limit(jobs: int) -> None:
    """Until this is called nothing waits, and make runs one job: a cluster's worker counts its own tasks."""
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
    if not _current:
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
        yield
    finally:
        os.write(write, token)
