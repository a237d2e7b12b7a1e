"""Does `explain` and `reduce`, which narrow one finding as far as it goes."""

import time

from kbisect.base.errors import Undecided, UsageError
from kbisect.commands.recheck import Rechecker
from kbisect.commands.replay import where_it_failed
from kbisect.engine.assess import QUICK_LOOK
from kbisect.explain.bundle.bundler import folder_of
from kbisect.explain.case import units_to_study
from kbisect.explain.reproduce.reduce import Reduction, require_cvise
from kbisect.explain.reproduce.reduce import reduce as reduce_slice
from kbisect.explain.reproduce.slicing import SLICE
from kbisect.model.finding import Finding


def explain(rechecker: Rechecker, finding: Finding) -> Finding:
    """Test the finding again, write its explained bundle, and give it as the current candidate fails it."""
    target, sighting = where_it_failed(rechecker.targets, finding)
    with rechecker.client.lease_kept():
        assessment = target.assessor.assess(finding, sighting, QUICK_LOOK)
        if not assessment.current:
            why = assessment.reason or "it passes with this candidate"
            raise Undecided(f"{finding.id} cannot be explained: {why}; run `kbisect recheck {finding.id}`")
        current = target.evidence_cache.with_evidence(assessment.current.but(follows=finding.follows))
        explained = target.bundler.write_or_fail(current, explain=True)
    if finding.id in rechecker.client.board.findings:
        rechecker.publisher.publish(explained, {finding.id: finding})
    return explained


def reduce(rechecker: Rechecker, finding: Finding, jobs: int, seconds: float) -> tuple[Finding, Reduction]:
    """Explain a compile or link finding, and shrink its slice with C-Vise until `seconds` have passed."""
    deadline = time.monotonic() + seconds
    if not finding.is_build_error:
        raise UsageError(
            f"{finding.id} is a {finding.kind}, and reduce takes only compile and link findings; "
            f"`kbisect explain {finding.id}` gives its slice"
        )
    require_cvise()
    explained, target = explain(rechecker, finding), where_it_failed(rechecker.targets, finding)[0]
    bundle = target.bundler.folder / finding.id
    folder = bundle / folder_of(units_to_study(explained)[0])
    if not (folder / SLICE).exists():
        raise Undecided(f"{finding.id} has no slice to reduce; {bundle}/brief.md says why")
    with rechecker.client.lease_kept():
        return explained, reduce_slice(folder, target.bundler.cache, jobs, deadline - time.monotonic())
