"""Gives the candidate's object for each unit, from the cache where it can, and counts the compiles."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path

from kbisect.base.cache import RULES_VERSION, Cache
from kbisect.base.files import digest, load, store
from kbisect.base.pool import Pool
from kbisect.engine.batch import Batch
from kbisect.model.protocols import Compiler, Subject
from kbisect.model.unit import Compiled, Switch


def mix_of(compiled: Mapping[str, Compiled]) -> dict[str, str]:
    """Give the mix of the units that compiled: each unit with its object's digest."""
    return {unit: result.object for unit, result in compiled.items() if result.object}


def all_compiled(compiled: Mapping[str, Compiled]) -> bool:
    return all(result.object for result in compiled.values())


class Objects:
    """Compiles units with the candidate, and caches the results.

    Results outlive the command only if the candidate is known by content.
    """

    def __init__(
        self,
        subject: Subject,
        candidate: Compiler,
        cache: Cache,
        pool: Pool,
        *,
        use_cache: bool,
        log: Callable[[str], None],
    ) -> None:
        self._subject, self._candidate, self._cache, self._pool = subject, candidate, cache, pool
        self._is_known = not candidate.why_unknown
        self._use_cache, self._log = use_cache and self._is_known, log
        self._this_run: dict[tuple[str, str], Compiled] = {}
        self._background_batch: Batch | None = None
        self.compiles = 0

    @property
    def key(self) -> str:
        return self._candidate.key

    @property
    def switches(self) -> Sequence[Switch]:
        return self._candidate.switches

    def is_the_oracles(self, unit: str, content: str) -> bool:
        """Say whether an object's digest is that of the oracle's object for this unit."""
        return content == self._subject.units[unit].oracle_digest

    def preprocessed(self, unit: str) -> str:
        """Give the unit's text after the oracle's preprocessor."""
        return self._candidate.preprocessed_by_oracle(self._subject.command(unit))

    def cached(self, unit: str) -> Compiled | None:
        return self._recall(unit, self._candidate.key)

    def compile(
        self, units: Sequence[str], *, fresh: bool = False, switch: Switch | None = None
    ) -> dict[str, Compiled]:
        """Compile the units, under a switch if one is given. `fresh` ignores cached results."""
        candidate = self._candidate.switched(switch) if switch else self._candidate
        with self._batch(candidate, units, fresh, cost=lambda unit: 1) as batch:
            return batch.compile(units)

    @contextmanager
    def compile_in_background(
        self, parts: Sequence[Sequence[str]], cost: Callable[[str], float]
    ) -> Iterator[Sequence[Callable[[], dict[str, Compiled]]]]:
        """Compile the parts in order, and give for each a function that waits for its results.

        Later parts are compiled in the background until the block ends.
        """
        with (
            self._batch(self._candidate, list(chain(*parts)), False, cost) as batch,
            self._pool.ahead(batch.compile, parts) as results,
        ):
            self._background_batch = batch
            try:
                yield results
            finally:
                batch.abandon()

    @property
    def is_busy(self) -> bool:
        """Whether `compile_in_background` still has units to compile."""
        return bool(self._background_batch and self._background_batch.has_work)

    def _batch(
        self, candidate: Compiler, units: Sequence[str], fresh: bool, cost: Callable[[str], float]
    ) -> Batch:
        key = candidate.key
        known = {} if fresh else {unit: found for unit in units if (found := self._recall(unit, key))}
        costs = {unit: cost(unit) for unit in units if unit not in known}
        return Batch(self._subject, candidate, self._pool, known, costs, partial(self._keep, key))

    def _keep(self, key: str, unit: str, compiled: Compiled) -> None:
        self.compiles += 1
        self._this_run[unit, key] = compiled
        if compiled.errors:
            self._log(f"compile {unit}: {compiled.errors[0].text}")
        if self._is_known:
            store(self._cache_path(unit, key), compiled)

    def _recall(self, unit: str, key: str) -> Compiled | None:
        """Give a cached result, unless its object is gone from the cache."""
        found = self._this_run.get((unit, key))
        if not found and self._use_cache:
            found = load(self._cache_path(unit, key), Compiled)
        return (
            found if found and (not found.object or self._cache.object_path(found.object).exists()) else None
        )

    def _cache_path(self, unit: str, key: str) -> Path:
        return self._cache.path("compiles", digest(RULES_VERSION, key, self._subject.key, unit))
