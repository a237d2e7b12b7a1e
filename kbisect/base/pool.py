"""Runs work in parallel: on local threads, or on a Dask cluster through joblib.

Threads only wait for child processes, and `slots` caps those.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, Generic, TypeVar

A = TypeVar("A")
R = TypeVar("R")

# joblib warns when a loop over `each` is left early, which is normal after an error or a signal.
warnings.filterwarnings("ignore", module="joblib")


class Background(Generic[R]):
    """Runs tasks while the caller goes on. With one job, each task is done at once instead."""

    def __init__(self, threads: ThreadPoolExecutor | None) -> None:
        self._threads = threads
        self._futures: list[Future[R]] = []

    def start(self, task: Callable[[], R]) -> None:
        if self._threads:
            self._futures.append(self._threads.submit(task))
        else:
            done: Future[R] = Future()
            done.set_result(task())
            self._futures.append(done)

    def busy(self) -> int:
        """Count the tasks that have not finished."""
        return sum(not future.done() for future in self._futures)

    def finished(self) -> list[R]:
        """Give the results of the tasks that have finished, or raise what one of them raised."""
        return [future.result() for future in self._futures if future.done()]

    def wait(self) -> list[R]:
        return [future.result() for future in self._futures]


class Pool:
    """Runs tasks on up to `jobs` threads of this process."""

    def __init__(self, jobs: int) -> None:
        self._jobs = jobs

    @property
    def size(self) -> int:
        return self._jobs

    def each(self, task: Callable[[A], R], items: Sequence[A]) -> Iterator[tuple[int, R]]:
        """Run `task` on every item, and give each result with its item's index as it finishes."""
        if len(items) <= 1 or self._jobs == 1:  # importing joblib would slow down a fully cached run
            return enumerate(map(task, items))
        return self._parallel(task, dict(enumerate(items)), self._jobs, backend="threading")

    def map(self, task: Callable[[A], R], items: Sequence[A]) -> list[R]:
        results = dict(self.each(task, items))
        return [results[index] for index in range(len(items))]

    @contextmanager
    def background(self) -> Iterator[Background[Any]]:
        """Give a Background that runs tasks on local threads. The block ends when all of them have."""
        if self.size == 1:
            yield Background(None)
            return
        with ThreadPoolExecutor(self.size) as threads:
            try:
                yield Background(threads)
            except BaseException:
                threads.shutdown(cancel_futures=True)
                raise

    @contextmanager
    def ahead(self, task: Callable[[A], R], items: Sequence[A]) -> Iterator[Sequence[Callable[[], R]]]:
        """Work through the items in order on another thread, and give a waiting function for each result.

        With one job, each item is done only when its result is asked for.
        """
        if len(items) <= 1 or self.size == 1:
            yield [cache(partial(task, item)) for item in items]
            return
        thread = ThreadPoolExecutor(1)
        try:
            yield [thread.submit(task, item).result for item in items]
        finally:
            thread.shutdown(cancel_futures=True)

    def _parallel(
        self, task: Callable[[A], R], items: dict[int, A], jobs: int, **backend: Any
    ) -> Iterator[tuple[int, R]]:
        from joblib import Parallel, delayed, parallel_config

        with parallel_config(**backend):
            parallel = Parallel(n_jobs=jobs, batch_size=1, return_as="generator_unordered")
        # Bound arguments travel with the task. Dask would scatter loose ones, and lose them with a worker.
        yield from parallel(delayed(partial(_numbered, task, index, item))() for index, item in items.items())


def _numbered(task: Callable[[A], R], index: int, item: A) -> tuple[int, R]:
    return index, task(item)
