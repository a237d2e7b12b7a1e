"""Collects a hunt's findings, and merges those that have the same id."""

from collections.abc import Iterable

from kbisect.model.finding import Finding


class FindingCollector:
    """The findings of one hunt, up to a limit."""

    def __init__(self, most: float) -> None:
        self._most = most
        self._errors: dict[str, Finding] = {}
        self._failures: dict[str, Finding] = {}
        self.has_all_errors = True

    def room(self) -> float:
        """Give how many findings other than compile errors are wanted."""
        return self._most - len(self._errors)

    def set_errors(self, errors: Iterable[Finding]) -> list[Finding]:
        """Record the compile errors of all units so far. Give those that are new or have gained units."""
        changed = []
        for error in errors:
            earlier = self._errors.get(error.id)
            if not earlier and len(self._failures) >= self.room():
                self.has_all_errors = False
            elif not earlier or earlier.units != error.units:
                self._errors[error.id] = error
                changed.append(error)
        return changed

    def add(self, finding: Finding) -> Finding:
        """Record a confirmed failure. Give it with the units of earlier ones that have the same id."""
        if earlier := self._failures.get(finding.id):
            finding = earlier.merged_with(finding).but(together=earlier.together and finding.together)
        self._failures[finding.id] = finding
        return finding

    @property
    def failures(self) -> list[Finding]:
        return list(self._failures.values())

    @property
    def findings(self) -> list[Finding]:
        return [finding for _, finding in sorted((self._errors | self._failures).items())]
