"""Where compiles and probes run: on local threads, or on a Dask cluster, through the same joblib call."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

A = TypeVar("A")
R = TypeVar("R")


class Pool:
    """Threads are enough: the work is done by child processes."""

    def __init__(self, jobs: int) -> None:
        self._jobs = jobs

    @property
    def size(self) -> int:
        return self._jobs

    def each(self, task: Callable[[A], R], items: Sequence[A]) -> Iterator[tuple[int, R]]:
        """Each result with its item's index, as they finish."""
        if len(items) <= 1:  # spares a finished run the import of joblib
            return enumerate(map(task, items))
        return self._parallel(task, dict(enumerate(items)), backend="threading", n_jobs=self._jobs)

    def map(self, task: Callable[[A], R], items: Sequence[A]) -> list[R]:
        results = dict(self.each(task, items))
        return [results[index] for index in range(len(items))]

    def _parallel(
        self, task: Callable[[A], R], items: dict[int, A], **options: Any
    ) -> Iterator[tuple[int, R]]:
        from joblib import Parallel, delayed

        parallel = Parallel(batch_size=1, return_as="generator_unordered", **options)
        # Bound arguments travel with the task. Dask would scatter loose ones, and lose them with a worker.
        yield from parallel(delayed(partial(_numbered, task, index, item))() for index, item in items.items())


def _numbered(task: Callable[[A], R], index: int, item: A) -> tuple[int, R]:
    return index, task(item)
