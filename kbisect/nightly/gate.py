"""`gate`: the quick check before a push. The compiler is not shared yet, so nothing is published."""

from dataclasses import dataclass, field

from kbisect.findings.record import Finding
from kbisect.hunt import Hunt, draw
from kbisect.sample import Sampling
from kbisect.team.closing import Rechecked, Workbench
from kbisect.team.regressions import is_regression, recheck_fixed

GATE_FRACTION = 0.03


@dataclass
class Gate:
    rechecked: int = 0
    sampled: int = 0
    complete: bool = True
    blocking: dict[str, Finding] = field(default_factory=dict)
    known: dict[str, Finding] = field(default_factory=dict)
    untested: list[Rechecked] = field(default_factory=list)


def gate(bench: Workbench, sampling: Sampling) -> Gate:
    bench.build()
    board, result = bench.team.read(), Gate()
    failing: list[Finding] = []
    # Whatever else now stops a fixed finding's units is found by hunting in them.
    extra: dict[str, list[str]] = {}
    for rechecked in recheck_fixed(bench, list(board.findings.values())):
        assessment, finding = rechecked.assessment, rechecked.finding
        result.rechecked += 1
        if is_regression(assessment):
            failing.append(finding.but(title=assessment.reason))
        elif assessment.result == "not-tested":
            result.untested.append(rechecked)
        elif assessment.result == "failing" or assessment.uncovered:
            extra.setdefault(finding.arch, []).extend(finding.units)
    for arch in dict.fromkeys((*bench.sessions.settings.arches, *extra)):
        session = bench.sessions.get(arch, sampling.only)
        sample = sorted({*draw(session, sampling), *(session.units.keys() & extra.get(arch, ()))})
        result.sampled += len(sample)
        outcome = Hunt(session, sample, known=board.findings.values()).run()
        failing += outcome.findings
        result.complete &= outcome.complete or bool(outcome.findings)
    for finding in failing:
        stored = board.findings.get(finding.id)
        is_known = stored and (not stored.fixed or stored.id in bench.stale)
        (result.known if is_known else result.blocking)[finding.id] = finding
    return result
