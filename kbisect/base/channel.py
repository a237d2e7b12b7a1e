"""Carries values from work on other threads to the thread that reads them."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Channel(Generic[T]):
    """A queue whose writers wait until the reader has dealt with each value.

    A writer therefore sees the effects of its last value, and with one job the order of all steps is fixed.
    """

    def __init__(self) -> None:
        self._queue: SimpleQueue[tuple[T, threading.Event] | None] = SimpleQueue()
        self._is_closed = False

    @contextmanager
    def fed_by(self, work: Callable[[], R]) -> Iterator[Future[R]]:
        """Run `work` on another thread. Reading ends when it does, and the block waits for it."""
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(work)
            result.add_done_callback(lambda _: self._queue.put(None))
            try:
                yield result
            finally:
                self._is_closed = True

    def put(self, value: T) -> None:
        """Send a value and wait until the reader has dealt with it. Raise CancelledError if it has left."""
        dealt_with = threading.Event()
        self._queue.put((value, dealt_with))
        while not dealt_with.wait(0.05):
            if self._is_closed:
                raise CancelledError

    def __iter__(self) -> Iterator[T]:
        while item := self._queue.get():
            yield item[0]
            item[1].set()
