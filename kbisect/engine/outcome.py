"""Holds what a hunt showed of its sample."""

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
        """Say why none of the candidate's code was tested; "" if some was (rules 11 and 15)."""
        if self.findings or self.passed or (accept_identical and self.identical):
            return ""
        if len(self.identical) == len(self.sample):
            return ALL_IDENTICAL
        return NONE_LOADED if self.unloaded else ""
