"""Holds a finding as it fails with the current candidate, which is where each experiment on it starts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from kbisect.engine.flakiness import trials_to_clear
from kbisect.engine.objects import all_compiled, mix_of
from kbisect.engine.probe import FASTEST, FULL, LEAST, OWN_BUILD, Probe
from kbisect.engine.prober import Prober
from kbisect.model.finding import Finding
from kbisect.model.unit import Compiled, Mix
from kbisect.model.verdict import Verdict


def units_to_study(finding: Finding) -> list[str]:
    """Give all of a finding's units if they fail only together. Otherwise the first is enough."""
    return finding.units if finding.together else finding.units[:1]


@dataclass(frozen=True)
class Case:
    """A finding, with its compiled units and the probes that show its failure.

    Those probes cost little, as the search and its confirmation have made nearly all of them already.
    """

    finding: Finding
    compiled: Mapping[str, Compiled]
    prober: Prober

    @cached_property
    def mix(self) -> Mix:
        return mix_of(self.compiled)

    @property
    def is_built(self) -> bool:
        """Whether there is a mix to probe: a link or the judge shows the finding, and every unit compiled."""
        return self.finding.kind not in ("compile", "mismatch") and all_compiled(self.compiled)

    @cached_property
    def probe(self) -> Probe:
        """The cheapest probe that shows the finding. Only one through the fastest builder has a trace."""
        probe = Probe(self.mix, FASTEST, LEAST, trials=trials_to_clear(self.finding, 1))
        if self.finding.kind != "hang" and self.verdict(probe).kind == "hang":  # the candidate is slow
            probe = replace(probe, effort=FULL)
        symptom = Verdict(kind=self.finding.kind, signature=self.finding.signature).symptom
        return probe if self.verdict(probe).symptom == symptom else replace(probe, builder=OWN_BUILD)

    @cached_property
    def seen(self) -> Verdict:
        """The verdict of `probe`."""
        return self.verdict(self.probe)

    @cached_property
    def full_failure(self) -> Verdict:
        """The verdict with all of its output. A hang may have been cut short, so it is run at full effort."""
        was_cut_short = self.seen.kind == "hang" and self.prober.is_deterministic
        return self.verdict(Probe(self.mix, OWN_BUILD)) if was_cut_short else self.seen

    def verdict(self, probe: Probe) -> Verdict:
        return self.prober.verdict(probe, extra=True)

    def verdict_for(self, mix: Mix) -> Verdict:
        """Give the verdict for another mix, probed in the same way."""
        return self.verdict(replace(self.probe, mix=mix))
