"""What the probes have shown so far."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)
Symptom = Hashable  # false for a pass
CANNOT_TELL: Symptom = object()  # neither a pass nor a failure


class Ledger(Generic[Item]):
    def __init__(self, test: Callable[[list[frozenset[Item]]], Sequence[Symptom] | None]) -> None:
        """`test` gets several mixes at once when they may be tried in parallel.

        It gives None to take back all that it has said. That voids the ledger, and ends the search.
        """
        self.is_void = False
        self._test = test
        self._results: dict[frozenset[Item], Symptom] = {}
        self._ignored: set[Symptom] = {CANNOT_TELL}
        self.passing: list[frozenset[Item]] = []  # none inside another

    def __len__(self) -> int:
        return len(self._results)

    def probe(self, mix: frozenset[Item]) -> Symptom:
        return self.probe_all([mix])[0]

    def probe_all(self, mixes: Sequence[frozenset[Item]]) -> list[Symptom]:
        new = [mix for mix in mixes if mix not in self._results]
        if new and not self.is_void:
            symptoms = self._test(new)
            self.is_void = symptoms is None
            for mix, symptom in zip(new, symptoms or (), strict=not self.is_void):
                self._record(mix, symptom)
        return [self._symptom(mix) for mix in mixes]

    def _record(self, mix: frozenset[Item], symptom: Symptom) -> None:
        self._results[mix] = symptom
        # A mix that passes though a part of it fails was lucky, and says nothing of its other parts.
        if self._symptom(mix):
            self.passing = [other for other in self.passing if not mix <= other]
        elif not symptom and not self.should_pass(mix) and not self.failures_within(mix):
            self.passing = [other for other in self.passing if not other <= mix] + [mix]

    def could_tell(self, mix: frozenset[Item]) -> bool:
        return self._results.get(mix) is not CANNOT_TELL

    def should_pass(self, mix: frozenset[Item]) -> bool:
        """True if a larger mix passed. Good for steering; it proves nothing."""
        return any(mix <= passed for passed in self.passing)

    def failures_within(self, mix: frozenset[Item]) -> list[frozenset[Item]]:
        return [other for other in self._results if self._symptom(other) and other <= mix]

    def ignore(self, symptom: Symptom) -> None:
        self._ignored.add(symptom)

    def counts(self, symptom: Symptom) -> bool:
        return bool(symptom) and symptom not in self._ignored

    def _symptom(self, mix: frozenset[Item]) -> Symptom:
        symptom = self._results.get(mix)
        return None if symptom in self._ignored else symptom
