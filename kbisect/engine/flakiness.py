"""Works out how often to ask a judge that only sometimes sees a failure."""

import math

from kbisect.model.finding import Finding

RATE_TRIALS = 10  # enough to estimate a failure rate
MAX_TRIALS = 200
MISS_CHANCE = 0.001  # the accepted chance that a flaky failure passes every trial


def trials_for(failure_rate: float) -> int:
    """Give how many passes in a row rule out a failure with this rate.

    The rate is only an estimate, so it is taken at half.
    """
    return min(math.ceil(math.log(MISS_CHANCE) / math.log(1 - failure_rate / 2)), MAX_TRIALS)


def trials_needed(failures: int, trials: int, current: int) -> int:
    """Give the trials that the observed failure rate calls for, or `current` if that is about enough.

    A small change in the rate is not worth a new search.
    """
    is_too_few = 0 < failures < trials and current < trials_for(min(failures / trials * 1.5, 1))
    return trials_for(failures / trials) if is_too_few else current


def trials_to_clear(finding: Finding, at_least: int) -> int:
    """Give how many passes in a row show that a finding is gone."""
    return max(at_least, trials_for(finding.failure_rate)) if finding.nature == "flaky" else at_least
