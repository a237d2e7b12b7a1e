"""Which of the profile's switches make a finding go away."""

from dataclasses import replace

from kbisect.culprits import trials_for
from kbisect.findings.record import Finding
from kbisect.guest.budget import PROVISIONAL
from kbisect.rig import Probe
from kbisect.session import Session
from kbisect.toolchain.profile import Switch

CURES = "cures it"


def try_switches(session: Session, finding: Finding, units: list[str]) -> list[tuple[Switch, str]]:
    return [(switch, _try(session, finding, units, switch)) for switch in session.candidate.profile.switches]


def _try(session: Session, finding: Finding, units: list[str], switch: Switch) -> str:
    compiled = session.compile(units, candidate=replace(session.candidate, switch=switch))
    mix = {unit: result.object for unit, result in compiled.items()}
    if not all(mix.values()):
        return "does not compile"
    if finding.kind == "compile":
        return CURES
    trials = trials_for(finding.failure_rate) if finding.nature == "flaky" else 1
    verdict = session.prober.verdict(Probe(mix, budget=PROVISIONAL, trials=trials), extra=True)
    if verdict.kind == "pass":
        return CURES
    return "no change" if verdict.signature == finding.signature else f"fails differently ({verdict.title})"
