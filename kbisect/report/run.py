"""Words what `run` prints: a line for each finding, and the totals."""

from collections.abc import Sequence

from kbisect.base.text import count, some
from kbisect.board.lifecycle import unlisted_units
from kbisect.board.snapshot import Board
from kbisect.engine.outcome import ALL_IDENTICAL, Outcome
from kbisect.model.finding import Finding
from kbisect.model.unit import Untested
from kbisect.report.terminal import describe, same_cause


def announcement(finding: Finding, before: Board, now: Board) -> str:
    """Give the line for a confirmed finding, with whether it was known and who has claimed it."""
    stored = before.findings.get(finding.id)
    status = "" if not stored else "was fixed" if stored.fixed else "known"
    if status == "known" and (units := unlisted_units(stored, finding)):
        status = f"known, but new in {count(len(units), 'unit')}"
    owner = now.owner(finding)
    return f"ERROR {describe(finding, status, same_cause(finding, now), owner and f'claimed by {owner}')}"


def coverage_fields(outcome: Outcome, other_code: Sequence[Untested]) -> dict[str, object]:
    """Give the JSON fields that say how much of the sample was really tested."""
    ran, functions = _functions(outcome)
    return {
        "identical": outcome.identical,
        "compiled_only": outcome.compiled_only,
        "not_tested": _not_tested(outcome, other_code),
        "passed": len(outcome.passed),
        "ran": outcome.ran,
        "functions": functions,
        "functions_ran": ran,
    }


def _not_tested(outcome: Outcome, other_code: Sequence[Untested]) -> list[Untested]:
    return [*other_code, *(Untested(unit, "the test does not load it") for unit in outcome.unloaded)]


def with_advice(why_untested: str) -> str:
    """Add to the reason why nothing was tested what the user can do about it."""
    cure = "--accept-identical allows that" if why_untested == ALL_IDENTICAL else "give a test that runs them"
    return f"{why_untested} ({cure})"


def summary(
    outcome: Outcome, other_code: Sequence[Untested], causes: int, accept_identical: bool, *, traced: bool
) -> str:
    """Give the total line of a run: its findings, and how far its units were tested."""
    units = count(len(outcome.sample), "unit")
    if why := outcome.why_untested(accept_identical):
        return f"not tested: {units}; {with_advice(why)}"
    parts = [units]
    if outcome.findings:
        findings = count(len(outcome.findings), "finding")
        parts = [f"{findings} in {units}", count(causes, "cause"), f"{len(outcome.passed)} passed"]
    untraced = sum(coverage is None for coverage in outcome.passed.values())
    if untraced < len(outcome.passed):
        parts.append("{} ran ({} of {} functions)".format(len(outcome.ran), *_functions(outcome)))
    rest = {
        "booted untraced": untraced if traced else 0,
        "compiled only": len(outcome.compiled_only) - len(outcome.unloaded),
        "not loaded by the test": len(outcome.unloaded),
        "identical to the oracle's": len(outcome.identical),
    }
    text = ", ".join([*parts, *(f"{number} {what}" for what, number in rest.items() if number)])
    if names := list(dict.fromkeys(one.name for one in _not_tested(outcome, other_code))):
        text += f"; built and not tested: {some(names, 3)}"
    if not outcome.complete:
        return f"stopped early: {text}"
    return text if outcome.findings else f"clean: {text}"


def _functions(outcome: Outcome) -> tuple[int, int]:
    """Count the functions of the units that passed: those that ran, and all of them."""
    coverage = [seen for seen in outcome.passed.values() if seen]
    return sum(ran for ran, _ in coverage), sum(total for _, total in coverage)
