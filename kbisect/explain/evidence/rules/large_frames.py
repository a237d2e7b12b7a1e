"""Rule: the stack ran out in functions whose frames are far larger than the oracle's."""

from kbisect.explain.evidence.experiment import Experiment
from kbisect.model.finding import Evidence

FATAL_EXCESS = 4096  # a page


def find(experiment: Experiment) -> Evidence | None:
    frames = experiment.examiner.large_frames(experiment.case, ()) if experiment.is_boot_failure else []
    if sum(frame.excess for frame in frames) < FATAL_EXCESS:
        return None
    return Evidence(f"frames {experiment.arch.name}", f"large frames use up the stack: {frames[0]}")
