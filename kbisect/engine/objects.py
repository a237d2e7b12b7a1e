"""Unit -> the candidate's object, cached and counted."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from kbisect.base.cache import RULES_VERSION, Cache
from kbisect.base.files import digest, load, store
from kbisect.base.pool import Pool
from kbisect.base.progress import Progress
from kbisect.model.protocols import Compiler, Subject
from kbisect.model.unit import Compiled, Switch
from kbisect.toolchain.identity import require_unchanged

CHECKPOINT_SECONDS = 10


def mix_of(compiled: Mapping[str, Compiled]) -> dict[str, str]:
    """The units that compiled."""
    return {unit: result.object for unit, result in compiled.items() if result.object}


class Objects:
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
        self.compiles = 0

    @property
    def key(self) -> str:
        return self._candidate.key

    @property
    def switches(self) -> Sequence[Switch]:
        return self._candidate.switches

    def is_the_oracles(self, unit: str, content: str) -> bool:
        return content == self._subject.units[unit].oracle_digest

    def cached(self, unit: str) -> Compiled | None:
        return self._recall(unit, self._candidate.key)

    def compile(
        self, units: Sequence[str], *, fresh: bool = False, switch: Switch | None = None
    ) -> dict[str, Compiled]:
        candidate = self._candidate.switched(switch) if switch else self._candidate
        key, results = candidate.key, {}
        if not fresh:
            results = {unit: found for unit in units if (found := self._recall(unit, key))}
        missing = [unit for unit in units if unit not in results]
        unchecked: list[str] = []

        def checkpoint() -> None:
            require_unchanged(candidate)
            while unchecked:
                unit = unchecked.pop()
                self._this_run[unit, key] = results[unit]
                if self._is_known:
                    store(self._home(unit, key), results[unit])

        last_checkpoint = time.monotonic()
        with Progress("compiling", len(missing)) as progress:
            for index, compiled in self._pool.each(partial(_compile, self._subject, candidate), missing):
                unit = missing[index]
                results[unit] = compiled
                unchecked.append(unit)
                self.compiles += 1
                progress.advance()
                if compiled.errors:
                    self._log(f"compile {unit}: {compiled.errors[0].text}")
                if time.monotonic() - last_checkpoint > CHECKPOINT_SECONDS:
                    checkpoint()
                    last_checkpoint = time.monotonic()
        if unchecked:
            checkpoint()
        return {unit: results[unit] for unit in units}

    def _recall(self, unit: str, key: str) -> Compiled | None:
        found = self._this_run.get((unit, key))
        if not found and self._use_cache:
            found = load(self._home(unit, key), Compiled)
        return (
            found if found and (not found.object or self._cache.object_path(found.object).exists()) else None
        )

    def _home(self, unit: str, key: str) -> Path:
        return self._cache.path("compiles", digest(RULES_VERSION, key, self._subject.key, unit))


def _compile(subject: Subject, candidate: Compiler, unit: str) -> Compiled:
    return candidate.compile(subject.command(unit))
