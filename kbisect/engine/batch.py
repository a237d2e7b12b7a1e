"""Compiles many units, so that no result is lost and none is put down to the wrong candidate."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Self

from msgspec.structs import replace

from kbisect.base.errors import Undecided
from kbisect.base.pool import Pool
from kbisect.base.progress import Progress
from kbisect.compiler.identity import require_unchanged
from kbisect.model.protocols import Compiler, Subject
from kbisect.model.unit import Compiled

CHECKPOINT_SECONDS = 3


class Batch:
    """Compiles units in parallel. As a context manager, it saves finished results however the block ends.

    `known` has the results that are cached, and `costs` has each unit that is still to be compiled.
    """

    def __init__(
        self,
        subject: Subject,
        candidate: Compiler,
        pool: Pool,
        known: Mapping[str, Compiled],
        costs: Mapping[str, float],
        keep: Callable[[str, Compiled], None],
    ) -> None:
        self._subject, self._candidate, self._pool, self._keep = subject, candidate, pool, keep
        self._results, self._costs = dict(known), costs
        self._unchecked: list[str] = []
        self._progress = Progress("compiling", len(costs), work=sum(costs.values()))
        self._shown = ExitStack()
        self.has_work = bool(costs)

    def __enter__(self) -> Self:
        if self.has_work:
            self._shown.enter_context(self._progress)
        return self

    def __exit__(self, *_: object) -> None:
        with self._shown, suppress(Undecided):  # do not hide the error that ended the block
            self._checkpoint()

    def abandon(self) -> None:
        """Make a `compile` that is under way stop early and give what it has. Any thread may call this."""
        self.has_work = False

    def compile(self, units: Sequence[str]) -> dict[str, Compiled]:
        missing = [unit for unit in units if unit not in self._results]
        last_checkpoint = time.monotonic()
        for index, compiled in self._pool.each(partial(_compile, self._subject, self._candidate), missing):
            unit = missing[index]
            self._results[unit] = compiled
            self._unchecked.append(unit)
            self._progress.advance(work=self._costs[unit])
            if not self.has_work:
                break
            if time.monotonic() - last_checkpoint > CHECKPOINT_SECONDS:
                self._checkpoint()
                last_checkpoint = time.monotonic()
        self._checkpoint()
        if self._progress.done == len(self._costs):
            self.has_work = False
            self._shown.close()
        return {unit: self._results[unit] for unit in units if unit in self._results}

    def _checkpoint(self) -> None:
        """Save the results since the last checkpoint. If the candidate has changed, drop them and raise."""
        try:
            if self._unchecked:
                require_unchanged(self._candidate)
        except Undecided:
            for unit in self._unchecked:
                del self._results[unit]
            self._unchecked.clear()
            raise
        while self._unchecked:
            self._keep(self._unchecked[-1], self._results[self._unchecked[-1]])
            self._unchecked.pop()


def _compile(subject: Subject, candidate: Compiler, unit: str) -> Compiled:
    compiled = candidate.compile(subject.command(unit))
    return replace(compiled, flaws=subject.flaws(unit, compiled.object)) if compiled.object else compiled
