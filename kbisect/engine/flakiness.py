"""How often to ask a judge that only sometimes sees a failure."""

import math

from kbisect.model.finding import Finding

RATE_TRIALS = 10  # to put a figure on a rate
MAX_TRIALS = 200
MISS_CHANCE = 0.001


def trials_for(failure_rate: float) -> int:
    """How many passes in a row make a pass. The rate is only an estimate, so it is taken at half."""
    return min(math.ceil(math.log(MISS_CHANCE) / math.log(1 - failure_rate / 2)), MAX_TRIALS)


def trials_needed(failures: int, trials: int, now: int) -> int:
    """`now`, if that is enough for what was seen. A small change in the rate is not worth a new search."""
    is_too_few = 0 < failures < trials and now < trials_for(min(failures / trials * 1.5, 1))
    return trials_for(failures / trials) if is_too_few else now


def trials_to_clear(finding: Finding, at_least: int) -> int:
    return max(at_least, trials_for(finding.failure_rate)) if finding.nature == "flaky" else at_least
