"""Which of the candidate's switches make a finding go away."""

from collections.abc import Sequence

from kbisect.engine.flakiness import trials_to_clear
from kbisect.engine.objects import Objects, mix_of
from kbisect.engine.probe import LEAST, Probe
from kbisect.engine.prober import Prober
from kbisect.model.finding import Finding
from kbisect.model.unit import Switch

CURES = "cures it"


def try_switches(
    finding: Finding, units: Sequence[str], objects: Objects, prober: Prober
) -> list[tuple[Switch, str]]:
    def result(switch: Switch) -> str:
        mix = mix_of(objects.compile(units, switch=switch))
        if len(mix) < len(units):
            return "does not compile"
        if finding.kind == "compile":
            return CURES
        verdict = prober.verdict(Probe(mix, effort=LEAST, trials=trials_to_clear(finding, 1)), extra=True)
        if verdict.kind == "pass":
            return CURES
        return (
            "no change" if verdict.signature == finding.signature else f"fails differently ({verdict.title})"
        )

    return [(switch, result(switch)) for switch in objects.switches]
