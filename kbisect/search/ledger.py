"""Records what the probes of a search have shown so far."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)
Symptom = Hashable  # false for a pass
CANNOT_TELL: Symptom = object()  # neither a pass nor a failure


class Ledger(Generic[Item]):
    """Probes each mix at most once, and remembers the results.

    `test` gets several mixes at once when they may be tried in parallel. It gives None to take back all that
    it has said. That voids the ledger, and ends the search.
    """

    def __init__(self, test: Callable[[list[frozenset[Item]]], Sequence[Symptom] | None]) -> None:
        self.is_void = False
        self._test = test
        self._results: dict[frozenset[Item], Symptom] = {}
        self._ignored: set[Symptom] = {CANNOT_TELL}
        self.passing: list[frozenset[Item]] = []  # the largest mixes that passed; none is inside another

    def __len__(self) -> int:
        return len(self._results)

    def probe(self, mix: frozenset[Item]) -> Symptom:
        return self.probe_all([mix])[0]

    def probe_all(self, mixes: Sequence[frozenset[Item]]) -> list[Symptom]:
        """Give each mix's symptom, and test those that are new. An ignored symptom comes back as None."""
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
        """Say whether this mix or a larger one passed. That may steer the search, but proves nothing."""
        return any(mix <= passed for passed in self.passing)

    def failures_within(self, mix: frozenset[Item]) -> list[frozenset[Item]]:
        """List the subsets of a mix that were seen to fail, the mix itself included."""
        return [other for other in self._results if self._symptom(other) and other <= mix]

    def ignore(self, symptom: Symptom) -> None:
        """Stop treating a symptom as a failure."""
        self._ignored.add(symptom)

    def counts(self, symptom: Symptom) -> bool:
        """Say whether a symptom is a failure that is not ignored."""
        return bool(symptom) and symptom not in self._ignored

    def _symptom(self, mix: frozenset[Item]) -> Symptom:
        symptom = self._results.get(mix)
        return None if symptom in self._ignored else symptom
