"""What a hunt has found so far, and when each finding is told."""

import threading
from collections.abc import Callable, Iterable

from kbisect.model.finding import Finding

Listener = Callable[[Finding], None]


class Haul:
    """Any thread may add to it."""

    def __init__(self, most: float, on_found: Listener, on_final: Listener) -> None:
        self._most, self._on_found, self._on_final = most, on_found, on_final
        self._errors: dict[str, Finding] = {}
        self._findings: dict[str, Finding] = {}
        self._finished: set[str] = set()
        self._lock = threading.Lock()
        self.has_all_errors = True

    def room(self) -> float:
        """For findings other than compile errors."""
        return self._most - len(self._errors)

    def set_errors(self, errors: Iterable[Finding], *, are_final: bool) -> None:
        """Those of all units compiled so far."""
        for error in errors:
            earlier = self._errors.get(error.id)
            if not earlier and len(self._findings) >= self.room():
                self.has_all_errors = False
            elif not earlier or earlier.units != error.units:
                self._errors[error.id] = error
                self._on_found(error)
        for error in self._errors.values() if are_final else ():
            self._finish(error)

    def add(self, finding: Finding) -> None:
        with self._lock:
            earlier = self._findings.get(finding.id)
            if earlier:
                finding = earlier.merged_with(finding).but(together=earlier.together and finding.together)
            self._findings[finding.id] = finding
        self._on_found(finding)
        if finding.kind != "link":  # that may gain units yet
            self._finish(finding)

    def plain(self) -> list[Finding]:
        return [finding for finding in self._findings.values() if finding.nature == "plain"]

    def close(self) -> list[Finding]:
        findings = [finding for _, finding in sorted((self._errors | self._findings).items())]
        for finding in findings:
            if finding.id not in self._finished:
                self._finish(finding)
        return findings

    def _finish(self, finding: Finding) -> None:
        self._finished.add(finding.id)
        self._on_final(finding)
