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
    """Runs the object rules on findings, and caches the evidence that they give."""

    objects: Objects
    prober: Prober
    examiner: Examiner
    cache: Cache
    log: Callable[[str], None]

    def with_evidence(self, finding: Finding) -> Finding:
        """Give the finding with the evidence from its objects and trace, or unchanged on an error.

        That takes a link, a short compile and, rarely, a probe.
        """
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
        """Give a case's finding with the evidence from its objects, from the cache if that has it."""
        finding, signature = case.finding, case.finding.signature
        path = self.cache.path("notes", digest("marks", RULES, self.prober.key, case.mix, signature))
        links = load(path, CauseLinks)
        if not links:
            evidence = (
                rules.evidence_from_objects(Experiment(case, self.examiner))
                if len(case.mix) == len(case.compiled)
                else None
            )
            links = CauseLinks(
                examined=signature,
                from_objects=evidence or (finding.links.from_objects if finding.is_flaw else None),
            )
            if self.prober.is_deterministic:
                store(path, links)
        return finding.but(links=links)
