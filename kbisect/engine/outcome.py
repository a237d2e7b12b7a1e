"""Collects a hunt's findings, and says what became of the rest of its sample."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from kbisect.model.finding import Finding

ALL_IDENTICAL = "every object is identical to the oracle's"
NONE_LOADED = "the test loads none of the candidate's objects"


@dataclass
class Outcome:
    """The findings of one hunt, and what became of the sample's other units."""

    sample: list[str]
    findings: list[Finding] = field(default_factory=list)
    complete: bool = True
    could_tell: bool = True
    identical: list[str] = field(default_factory=list)
    # Units that were in a passing mix, with how many of their functions ran and how many they have.
    # None where the trace cannot see them.
    passed: dict[str, tuple[int, int] | None] = field(default_factory=dict)
    compiled_only: list[str] = field(default_factory=list)
    unloaded: list[str] = field(default_factory=list)  # the part of compiled_only that the test did not load
    notices: list[str] = field(default_factory=list)

    @property
    def ran(self) -> list[str]:
        """The passing units in which at least one function ran."""
        return [unit for unit, coverage in self.passed.items() if coverage and coverage[0]]

    @property
    def is_decided(self) -> bool:
        """Whether the hunt has an answer: the judge could tell, and the search finished or found something.

        A finding can explain why a search stopped early, but cannot make up for a judge that could not tell.
        """
        return self.could_tell and (self.complete or bool(self.findings))

    def why_untested(self, accept_identical: bool = False) -> str:
        """Say why none of the candidate's code was tested; "" if some was."""
        if self.findings or self.passed or (accept_identical and self.identical):
            return ""
        if len(self.identical) == len(self.sample):
            return ALL_IDENTICAL
        return NONE_LOADED if self.unloaded else ""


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
