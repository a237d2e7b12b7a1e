"""`gate`: the quick check before a push. The compiler is not shared yet, so nothing is published."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kbisect.board.lifecycle import Failure, Witness, advance, unlisted
from kbisect.board.snapshot import Board
from kbisect.engine.sample import Sampling
from kbisect.model.finding import Finding
from kbisect.workflows.aims import Aim
from kbisect.workflows.checkout import Checkout
from kbisect.workflows.hunting import explain_causes, hunt
from kbisect.workflows.recheck import Rechecked, Rechecker
from kbisect.workflows.targets import Targets

GATE_FRACTION = 0.03


@dataclass
class Gate:
    rechecked: int = 0
    sampled: int = 0
    complete: bool = True
    why_untested: str = ""  # on one of the targets
    not_loaded: int = 0  # units and other code
    blocking: dict[str, Finding] = field(default_factory=dict)
    known: dict[str, Finding] = field(default_factory=dict)
    untested: list[Rechecked] = field(default_factory=list)


def gate(
    board: Board,
    targets: Targets,
    checkout: Checkout,
    rechecker: Rechecker,
    samplings: Mapping[Aim, Sampling],
    otherwise: Sampling,
    accept_identical: bool,
) -> Gate:
    checkout.build()
    result, failing = Gate(), []
    # Whatever else now stops a fixed finding's units is found by hunting in them.
    extra: dict[Aim, list[str]] = {}
    for rechecked in rechecker.recheck_fixed(board.findings.values()):
        assessment, finding = rechecked.assessment, rechecked.finding
        result.rechecked += 1
        if assessment.is_relapse:
            failing.append(finding.but(title=assessment.reason))
        elif assessment.result == "not-tested":
            result.untested.append(rechecked)
        elif assessment.result == "failing" or assessment.uncovered:
            for aim in filter(None, [targets.usual(finding.arch, finding.subject)]):
                extra.setdefault(aim, []).extend(finding.units)
    for aim in dict.fromkeys((*samplings, *extra)):
        sampling = samplings.get(aim, otherwise)
        target = targets.aimed_at(aim, sampling.only)
        sample = sorted({*target.scope.draw(sampling), *(target.scope.units.keys() & extra.get(aim, ()))})
        result.sampled += len(sample)
        outcome = hunt(target, sample, board.findings.values(), lambda finding: None, thorough=True)
        result.why_untested = result.why_untested or outcome.why_untested(accept_identical)
        result.not_loaded += len(outcome.unloaded) + len(target.untested)
        result.complete &= outcome.is_decided
        failing += [finding for finding in outcome.findings if not _blocking(finding, board, checkout)]
        outcome.findings = [finding for finding in outcome.findings if _blocking(finding, board, checkout)]
        explain_causes(target, outcome, Board(), lambda finding: None)
        failing += outcome.findings
    for finding in failing:
        if blocking := _blocking(finding, board, checkout):
            result.blocking[finding.id] = blocking
        else:
            result.known[finding.id] = finding
    return result


def _blocking(finding: Finding, board: Board, checkout: Checkout) -> Finding | None:
    """As much of it as the board does not excuse."""
    stored = board.findings.get(finding.id)
    news = advance(stored, Failure(finding, stored, Witness(lacks=checkout.lacks(stored)))).news
    if news not in ("known", "stale"):
        return finding
    if units := unlisted(stored, finding):
        sources = [source for source in finding.sources if stored and source not in stored.sources]
        return finding.but(units=units, sources=sources or finding.sources)
    return None
