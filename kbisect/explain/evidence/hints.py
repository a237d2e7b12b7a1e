"""Uses the evidence of known causes to find their next finding sooner."""

from collections.abc import Iterable

from kbisect.explain.examine import Examiner
from kbisect.model.finding import Evidence, Finding

HINT_PRIOR = 20.0


class KnownCauseHints:
    """How much more suspect an object is for showing what a known cause shows. Any thread may add to it."""

    def __init__(self, examiner: Examiner, findings: Iterable[Finding]) -> None:
        self._examiner = examiner
        self._marks: dict[tuple[str, str], Evidence] = {}
        for finding in findings:
            self.add(finding)

    def add(self, finding: Finding) -> None:
        marks = () if finding.fixed else finding.evidence
        self._marks |= {
            (one.instruction, one.section): one for one in marks if one.instruction or one.section
        }

    def prior(self, content: str) -> float:
        is_telling = any(self._examiner.shows(content, mark) for mark in list(self._marks.values()))
        return HINT_PRIOR if is_telling else 1
