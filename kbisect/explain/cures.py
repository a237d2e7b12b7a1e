"""Which of the candidate's switches make a finding go away."""

from collections.abc import Sequence

from kbisect.base.errors import UsageError
from kbisect.engine.flakiness import trials_to_clear
from kbisect.engine.objects import Objects, mix_of
from kbisect.engine.probe import LEAST, Probe
from kbisect.engine.prober import Prober
from kbisect.model.finding import Finding
from kbisect.model.unit import Switch

CURES = "cures it"


def try_switches(
    finding: Finding, units: Sequence[str], builder: int, objects: Objects, prober: Prober
) -> list[tuple[Switch, str]]:
    """`builder` is one that shows the finding."""

    def result(switch: Switch) -> str:
        try:
            mix = mix_of(objects.compile(units, switch=switch))
        except UsageError as error:  # it refuses the switch itself
            return f"cannot be tried: {str(error).partition(';')[0]}"
        if len(mix) < len(units):
            return "does not compile"
        if finding.kind == "compile":
            return CURES
        probe = Probe(mix, builder, LEAST, trials=trials_to_clear(finding, 1))
        verdict = prober.verdict(probe, extra=True)
        if not verdict.failed:
            return CURES if verdict.kind == "pass" else verdict.title
        return (
            "no change" if verdict.signature == finding.signature else f"fails differently ({verdict.title})"
        )

    return [(switch, result(switch)) for switch in objects.switches]
