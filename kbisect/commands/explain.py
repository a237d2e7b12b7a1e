"""Does `explain` and `reduce`, which narrow one finding as far as it goes."""

from dataclasses import replace

from kbisect.base.errors import Undecided
from kbisect.commands.recheck import Rechecker
from kbisect.commands.replay import where_it_failed
from kbisect.engine.assess import QUICK_LOOK
from kbisect.explain.bundle.bundler import folder_of
from kbisect.explain.case import units_to_study
from kbisect.explain.reproduce.reduce import Reduction, lines_in
from kbisect.explain.reproduce.reduce import reduce as reduce_slice
from kbisect.explain.reproduce.slicing import SLICE
from kbisect.explain.testcase.script import SOURCE
from kbisect.model.finding import Finding
from kbisect.model.program import Budget


def explain(rechecker: Rechecker, finding: Finding, budget: Budget | None = None) -> Finding:
    """Test the finding again, write its explained bundle, and give it as the current candidate fails it.

    `budget` is for its test case, in place of the one that the settings give.
    """
    target, sighting = where_it_failed(rechecker.targets, finding)
    bundler = target.bundler
    if budget:
        bundler = replace(bundler, diagnoser=replace(bundler.diagnoser, budget=budget))
    with rechecker.client.lease_kept():
        assessment = target.assessor.assess(finding, sighting, QUICK_LOOK)
        if not assessment.current:
            why = assessment.reason or "it passes with this candidate"
            raise Undecided(f"{finding.id} cannot be explained: {why}; run `kbisect recheck {finding.id}`")
        current = target.evidence_cache.with_evidence(assessment.current.after(finding))
        explained = bundler.write_or_fail(current, explain=True)
    if finding.id in rechecker.client.board.findings:
        rechecker.publisher.publish(explained, {finding.id: finding})
    return explained


def reduce(rechecker: Rechecker, finding: Finding, seconds: float) -> tuple[Finding, Reduction]:
    """Explain a finding, and reduce for `seconds`: its test case, or the slice of a compile or link error."""
    target = where_it_failed(rechecker.targets, finding)[0]
    budget = replace(target.mismatches.budget, seconds=seconds, goes_on=True)
    explained = explain(rechecker, finding, None if finding.is_build_error else budget)
    bundle, program = target.bundler.folder / finding.id, explained.program
    folder = bundle / folder_of(program.unit if program else units_to_study(explained)[0])
    if program:
        before = lines_in(folder / SLICE) if (folder / SLICE).exists() else program.lines
        return explained, Reduction(folder / SOURCE, before, program.lines, program.is_finished)
    if not explained.is_build_error:
        why = explained.why_no_test_case or "it is not narrowed to a function"
        raise Undecided(f"{finding.id} has no test case: {why}; see {bundle}/brief.md")
    if not (folder / SLICE).exists():
        raise Undecided(f"{finding.id} has no slice to reduce; {bundle}/brief.md says why")
    with rechecker.client.lease_kept():
        triple = rechecker.targets.settings.architecture(target.arch).triple
        return explained, reduce_slice(folder, target.bundler.cache, triple, budget.jobs, seconds)
