"""Reduces the slice of a compile or link finding to a few lines."""

from dataclasses import dataclass
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided
from kbisect.base.files import file_digest, load, store, write_atomically
from kbisect.base.pool import Pool
from kbisect.base.progress import Progress
from kbisect.base.text import count
from kbisect.explain.bundle.bundler import set_aside
from kbisect.explain.reproduce import check_script
from kbisect.explain.reproduce.formatting import formatted, require_formatter
from kbisect.explain.reproduce.slicing import SLICE
from kbisect.reduce.passes import all_passes
from kbisect.reduce.reducer import Reducer

REDUCED = "reduced.c"
_REDUCED_DIGEST = ".reduced"  # holds the digest of reduced.c as kbisect wrote it, to notice edits


@dataclass(frozen=True)
class Reduction:
    """The reduced file, its length before and after, and whether reducing finished in time."""

    path: Path
    lines_before: int
    lines: int
    is_finished: bool


def reduce(folder: Path, cache: Cache, triple: str, jobs: int, seconds: float) -> Reduction:
    """Reduce the slice in `folder`, against the check script beside it, for at most `seconds`.

    It goes on from an earlier result, if that still shows the error.
    """
    require_formatter()
    script, result = folder / check_script.SCRIPT, folder / REDUCED

    def test(text: str, _: object = None) -> bool | None:
        with cache.scratch() as scratch:
            (scratch / REDUCED).write_text(text, "latin-1")
            return check_script.run(script, scratch / REDUCED).status == check_script.STILL_THERE or None

    def work(_: int) -> None:
        with process.one_slot():
            reducer.work(test)

    texts = (path.read_text("latin-1") for path in (result, folder / SLICE) if path.exists())
    if not (start := next(filter(test, texts), None)):
        raise Undecided(f"{folder / SLICE} no longer gives the error; delete {folder.parent} and run again")
    reducer = Reducer(start, True, "", all_passes(triple), seconds)
    try:
        with Progress("reducing", detail=lambda: count(reducer.best.count("\n"), "line")):
            Pool(jobs).map(work, range(jobs))
    finally:  # even if a signal stops us
        _keep(reducer.best if reducer.history[1:] else start, result)
    if test(text := formatted(reducer.best)):
        _keep(text, result)
    return Reduction(result, lines_in(folder / SLICE), lines_in(result), reducer.is_finished)


def _keep(text: str, path: Path) -> None:
    """Write the reduced file. One that the user has edited is set aside."""
    if path.exists() and file_digest(path) != load(path.with_name(_REDUCED_DIGEST), str):
        set_aside(path)
    write_atomically(path, text.encode("latin-1"))
    store(path.with_name(_REDUCED_DIGEST), file_digest(path))


def lines_in(path: Path) -> int:
    return len(path.read_bytes().splitlines())
