"""Runs tasks on an existing Dask cluster whose workers share the cache folder."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import cache, partial
from typing import Any

from kbisect.base.errors import Undecided, UsageError
from kbisect.base.pool import A, Pool, R

CONNECT_SECONDS = 10
WORKER_SECONDS = 120
RETRIES = 3

_vetted: set[str] = set()


@cache
def _client(address: str) -> Any:
    """Connect to the Dask scheduler, once for each address."""
    try:
        from distributed import Client
    except ImportError:
        raise Undecided("--scheduler needs Dask; install kbisect with its `cluster` extra") from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        return Client(address, timeout=CONNECT_SECONDS)  # type: ignore[no-untyped-call]
    except ValueError as error:
        raise UsageError(f"bad scheduler address {address!r}: {error}; write tcp://HOST:PORT") from None
    except OSError:
        raise Undecided(f"no Dask scheduler answers at {address}; start one, or drop --scheduler") from None


class ClusterPool(Pool):
    """A pool that runs its tasks on a Dask cluster's workers.

    `vet` runs on each worker, and raises if it lacks the cache or has other tools. `key` names what `vet`
    checks.
    """

    def __init__(self, address: str, key: str, vet: Callable[[], None]) -> None:
        self._client, self._key, self._vet = _client(address), key, vet
        self._wait_for_a_worker()
        for worker, problem in self._client.run(_vetted_call, key, vet, bool, 0, on_error="return").items():
            if isinstance(problem, Exception):
                raise Undecided(f"worker {worker} is unfit: {problem}")

    @staticmethod
    def check_reachable(address: str) -> None:
        _client(address)

    @property
    def size(self) -> int:
        return max(sum(self._client.nthreads().values()), 1)

    def each(self, task: Callable[[A], R], items: Sequence[A]) -> Iterator[tuple[int, R]]:
        from distributed import KilledWorker

        # Dask itself reruns a lost worker's tasks. This covers the cases in which it gives up.
        vetted: Callable[[A], R] = partial(_vetted_call, self._key, self._vet, task)
        left = dict(enumerate(items))
        for _ in range(RETRIES):
            if not left:
                return
            self._wait_for_a_worker()
            try:
                for index, result in self._parallel(
                    vetted, dict(left), max(self.size, 2), backend="dask", client=self._client
                ):
                    del left[index]
                    yield index, result
            except (KilledWorker, CancelledError, ConnectionError):
                continue
        if left:
            raise Undecided("the cluster kept losing this work; check the workers' logs")

    def _wait_for_a_worker(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except OSError:
            raise Undecided(f"the cluster had no worker for {WORKER_SECONDS} s; start one") from None


def _vetted_call(key: str, vet: Callable[[], None], task: Callable[[A], R], item: A) -> R:
    """Run a task on a worker, after running `vet` there once. This also checks workers that join later."""
    if key not in _vetted:
        vet()
        _vetted.add(key)
    return task(item)
