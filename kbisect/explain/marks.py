"""Giving a finding the evidence that names its cause, and using that to find the next one sooner."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kbisect.base.cache import Cache
from kbisect.base.files import digest, load, store
from kbisect.engine.objects import Objects
from kbisect.engine.prober import Prober
from kbisect.explain.case import Case, units_to_study
from kbisect.explain.examine import RULES, Examiner
from kbisect.model.finding import Finding, Kinship, Mark

TELLTALE_PRIOR = 20.0


@dataclass(frozen=True)
class Marker:
    objects: Objects
    prober: Prober
    examiner: Examiner
    cache: Cache
    log: Callable[[str], None]

    def marked(self, finding: Finding) -> Finding:
        """With what its objects and its trace show. That takes a link, a brief compile and rarely a probe."""
        if finding.kin.examined == finding.signature or finding.nature == "flaky":
            return finding
        try:
            return self.marked_case(Case(finding, self.objects.compile(units_to_study(finding)), self.prober))
        except Exception as error:  # whatever it is, the finding stands, as a cause of its own
            self.log(f"{finding.id} was not examined: {error!r}")
            return finding

    def marked_case(self, case: Case) -> Finding:
        finding, signature = case.finding, case.finding.signature
        home = self.cache.path("notes", digest("marks", RULES, self.prober.key, case.mix, signature))
        kin = load(home, Kinship)
        if not kin:
            mark = self.examiner.mark(case) if len(case.mix) == len(case.compiled) else None
            kin = Kinship(examined=signature, early=mark or (finding.kin.early if finding.is_flaw else None))
            if self.prober.is_deterministic:
                store(home, kin)
        return finding.but(kin=kin)


class Telltales:
    """How much more suspect an object is for showing what a known cause shows. Any thread may add to it."""

    def __init__(self, examiner: Examiner, findings: Iterable[Finding]) -> None:
        self._examiner = examiner
        self._marks: dict[tuple[str, str], Mark] = {}
        for finding in findings:
            self.add(finding)

    def add(self, finding: Finding) -> None:
        marks = () if finding.fixed else finding.marks
        self._marks |= {
            (one.instruction, one.section): one for one in marks if one.instruction or one.section
        }

    def prior(self, content: str) -> float:
        is_telling = any(self._examiner.shows(content, mark) for mark in list(self._marks.values()))
        return TELLTALE_PRIOR if is_telling else 1
