"""Has anything that was ever fixed broken again?"""

from kbisect.findings.record import Finding
from kbisect.recheck import Assessment, Rigor
from kbisect.team.closing import Rechecked, Workbench, assess_everywhere


def recheck_fixed(bench: Workbench, findings: list[Finding]) -> list[Rechecked]:
    """Changes nothing on the board. A fix that this compiler does not have yet is passed over."""
    arches = bench.sessions.settings.arch
    # A pass claims nothing new here, so it needs no confirming; a failure is still a real one.
    rigor = Rigor(fresh=False, confirm=False, accept_identical=True, skip_missing=True)
    results = []
    for finding in findings:
        if finding.fixed and finding.arch in (arches or [finding.arch]) and not bench.lacks_fix(finding):
            results.append(Rechecked(finding, assess_everywhere(bench.sessions, finding, rigor)))
    return results


def is_regression(assessment: Assessment) -> bool:
    """A unit that now fails with another error has a different finding."""
    return assessment.result == "failing" and assessment.current is not None
