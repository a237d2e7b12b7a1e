"""Gives a finding the evidence from its objects, and keeps that for the next time."""

from collections.abc import Callable
from dataclasses import dataclass

from kbisect.base.cache import Cache
from kbisect.base.files import digest, load, store
from kbisect.engine.objects import Objects
from kbisect.engine.prober import Prober
from kbisect.explain.case import Case, units_to_study
from kbisect.explain.evidence import rules
from kbisect.explain.evidence.experiment import Experiment
from kbisect.explain.examine import Examiner
from kbisect.model.finding import CauseLinks, Finding

RULES = 4  # raise it when a change to a rule makes old evidence wrong


@dataclass(frozen=True)
class EvidenceCache:
    objects: Objects
    prober: Prober
    examiner: Examiner
    cache: Cache
    log: Callable[[str], None]

    def with_evidence(self, finding: Finding) -> Finding:
        """With what its objects and its trace show. That takes a link, a brief compile and rarely a probe."""
        if finding.links.examined == finding.signature or finding.nature == "flaky":
            return finding
        try:
            return self.with_evidence_from(
                Case(finding, self.objects.compile(units_to_study(finding)), self.prober)
            )
        except Exception as error:  # whatever it is, the finding stands, as a cause of its own
            self.log(f"{finding.id} was not examined: {error!r}")
            return finding

    def with_evidence_from(self, case: Case) -> Finding:
        finding, signature = case.finding, case.finding.signature
        home = self.cache.path("notes", digest("marks", RULES, self.prober.key, case.mix, signature))
        links = load(home, CauseLinks)
        if not links:
            mark = (
                rules.evidence_from_objects(Experiment(case, self.examiner))
                if len(case.mix) == len(case.compiled)
                else None
            )
            links = CauseLinks(
                examined=signature,
                from_objects=mark or (finding.links.from_objects if finding.is_flaw else None),
            )
            if self.prober.is_deterministic:
                store(home, links)
        return finding.but(links=links)
