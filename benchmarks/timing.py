import time
from collections.abc import Callable
from statistics import median


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def medians(rounds: int, *jobs: Callable[[], object]) -> list[float]:
    """The jobs take turns, so that a drifting machine treats them alike."""
    times = [[seconds(job) for job in jobs] for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]
