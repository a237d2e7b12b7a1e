"""Gives a finding the evidence from its objects, and uses known evidence to guide the next search."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kbisect.base.cache import Cache
from kbisect.base.files import digest, load, store
from kbisect.engine.objects import Objects, all_compiled
from kbisect.engine.prober import Prober
from kbisect.explain.case import Case, units_to_study
from kbisect.explain.evidence import rules
from kbisect.explain.evidence.experiment import Experiment
from kbisect.explain.examine import Examiner
from kbisect.model.finding import CauseLinks, Evidence, Finding

EVIDENCE_VERSION = 4  # raise it for each new or changed rule that applies to kernels; projects cache none
HINT_PRIOR = 20.0


@dataclass(frozen=True)
class EvidenceCache:
    """Runs the object rules on findings, and caches the evidence that they give."""

    objects: Objects
    prober: Prober
    examiner: Examiner
    cache: Cache
    tell: Callable[[str], None]

    def case_of(self, finding: Finding) -> Case:
        """Compile the units that it takes to study a finding, and give its case."""
        return Case(finding, self.objects.compile(units_to_study(finding)), self.prober)

    def with_evidence(self, finding: Finding) -> Finding:
        """Give the finding with the evidence from its objects and trace, or unchanged on an error.

        That takes a link, a short compile and, rarely, a probe.
        """
        if finding.links.examined == finding.signature or finding.nature == "flaky":
            return finding
        try:
            return self.with_evidence_from(self.case_of(finding))
        except Exception as error:  # whatever it is, the finding stands, as a cause of its own
            self.tell(f"no evidence was sought for the cause of {finding.id}, as a rule failed: {error!r}")
            return finding

    def with_evidence_from(self, case: Case) -> Finding:
        """Give a case's finding with the evidence from its objects, from the cache if that has it."""
        finding, signature = case.finding, case.finding.signature
        path = self.cache.path(
            "notes", digest("evidence", EVIDENCE_VERSION, self.prober.key, case.mix, signature)
        )
        links = load(path, CauseLinks)
        if not links:
            experiment = Experiment(case, self.examiner)
            evidence = rules.evidence_from_objects(experiment) if all_compiled(case.compiled) else None
            known = finding.links.from_objects if finding.is_flaw else None
            links = CauseLinks(examined=signature, from_objects=evidence or known)
            if self.prober.is_deterministic:
                store(path, links)
        return finding.but(links=links)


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
