"""Uses the evidence of known causes to find their next finding sooner."""

from collections.abc import Iterable

from kbisect.explain.examine import Examiner
from kbisect.model.finding import Evidence, Finding

HINT_PRIOR = 20.0


class KnownCauseHints:
    """Rates an object as more suspect if it shows a known cause's evidence. Any thread may add to it."""

    def __init__(self, examiner: Examiner, findings: Iterable[Finding]) -> None:
        self._examiner = examiner
        self._evidence: dict[tuple[str, str], Evidence] = {}
        for finding in findings:
            self.add(finding)

    def add(self, finding: Finding) -> None:
        """Remember the instructions and sections in a finding's evidence, unless it is fixed."""
        evidence = () if finding.fixed else finding.evidence
        self._evidence |= {
            (one.instruction, one.section): one for one in evidence if one.instruction or one.section
        }

    def prior(self, content: str) -> float:
        """Give the factor by which the object with this digest is more suspect."""
        is_telling = any(self._examiner.shows(content, one) for one in list(self._evidence.values()))
        return HINT_PRIOR if is_telling else 1
