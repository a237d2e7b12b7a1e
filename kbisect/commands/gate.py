"""Does `gate`, the quick check before a push. The compiler is not shared yet, so nothing is published."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kbisect.board.lifecycle import CompilerStanding, Failure, advance, unlisted_units
from kbisect.board.snapshot import Board
from kbisect.commands.check import not_passing
from kbisect.commands.hunt import HuntOptions, hunt
from kbisect.commands.recheck import Rechecked, Rechecker
from kbisect.engine.assess import Assessment
from kbisect.engine.sample import Sampling
from kbisect.model.finding import Finding
from kbisect.settings.target_names import TargetName
from kbisect.wiring.checkout import CandidateCheckout

GATE_FRACTION = 0.03


@dataclass
class GateResult:
    """What `gate` tested, and which failures block the push or are known already."""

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
    rechecker: Rechecker,
    samplings: Mapping[TargetName, Sampling],
    default_sampling: Sampling,
    accept_identical: bool,
) -> GateResult:
    """Recheck every fixed finding, hunt in a sample of each target, and sort out what blocks a push.

    `default_sampling` is for a target that `samplings` lacks, and that a fixed finding brings in.
    """
    targets, checkout = rechecker.targets, rechecker.checkout
    checkout.build()
    result, failing = GateResult(), []
    # The test cases go first. They take seconds, and one that fails again settles it.
    for finding, ran in not_passing(targets, board.findings.values()):
        relapse = finding.but(title=f"its test case fails again: {ran.said}")
        if ran.passed is None and not finding.is_mismatch:  # rechecking a mismatch says the same
            result.untested.append(Rechecked(finding, Assessment("not-tested", f"its test case: {ran.said}")))
        elif ran.passed is False and _blocking(relapse, board, checkout):
            result.blocking[relapse.id] = relapse
    if result.blocking:
        result.rechecked = len(result.blocking)
        return result
    # A fixed finding's units may fail with another error. They are added to the hunt, which finds it.
    extra: dict[TargetName, list[str]] = {}
    for rechecked in rechecker.recheck_fixed(board.findings.values()):
        assessment, finding = rechecked.assessment, rechecked.finding
        result.rechecked += 1
        if assessment.is_relapse:
            failing.append(finding.but(title=assessment.reason))
        elif assessment.result == "not-tested":
            result.untested.append(rechecked)
        elif assessment.result == "failing" or assessment.uncovered:
            for target_name in filter(None, [targets.usual(finding.arch, finding.subject)]):
                extra.setdefault(target_name, []).extend(finding.units)
    for target_name in dict.fromkeys((*samplings, *extra)):
        sampling = samplings.get(target_name, default_sampling)
        target = targets.open_named(target_name, sampling.only)
        options = HuntOptions(
            sampling,
            board.findings.values(),
            also=extra.get(target_name, ()),
            thorough=True,
            should_explain=lambda finding: bool(_blocking(finding, board, checkout)),
        )
        outcome = hunt(target, options, Board(), lambda finding: None)
        result.sampled += len(outcome.sample)
        result.why_untested = result.why_untested or outcome.why_untested(accept_identical)
        result.not_loaded += len(outcome.unloaded) + len(target.untested)
        result.complete &= outcome.is_decided
        failing += outcome.findings
    for finding in failing:
        if blocking := _blocking(finding, board, checkout):
            result.blocking[finding.id] = blocking
        else:
            result.known[finding.id] = finding
    return result


def _blocking(finding: Finding, board: Board, checkout: CandidateCheckout) -> Finding | None:
    """Give the part of the finding that the board does not excuse, or None if all of it is known."""
    stored = board.findings.get(finding.id)
    news = advance(stored, Failure(finding, stored, CompilerStanding(lacks=checkout.lacks(stored)))).news
    if news not in ("known", "stale"):
        return finding
    if units := unlisted_units(stored, finding):
        sources = [source for source in finding.sources if stored and source not in stored.sources]
        return finding.but(units=units, sources=sources or finding.sources)
    return None
