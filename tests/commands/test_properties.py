"""Whatever is planted, no finding is false."""

import itertools

from harness import open_target
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scripted import FAST, OWN, bug

from kbisect.base.errors import Undecided
from kbisect.board.snapshot import Board
from kbisect.commands.hunt import HuntOptions
from kbisect.commands.hunt import hunt as main_path
from kbisect.engine.sample import Sampling

examples = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
letters = st.lists(st.sampled_from("abcdefghxy"), min_size=1, max_size=2, unique=True)
kinds = st.sampled_from(["crash", "hang", "warning"])
_runs = itertools.count()


def bugs_with(**more):
    return st.builds(lambda kind, units, **more: bug(kind, *units, **more), kinds, letters, **more)


real = bugs_with()
only_when_fast = bugs_with(builder=st.just(FAST))
only_in_own_build = bugs_with(builder=st.just(OWN))
slow = st.builds(lambda letter: bug("slow", letter, work=5), st.sampled_from("abcd"))
flaky = bugs_with(rate=st.floats(0.3, 0.95))
skips = st.builds(lambda letter, other: bug("skip", letter, unless=other), *[st.sampled_from("abcdt")] * 2)


def hunt(agent, world, bugs, thorough=False, **more):
    world.key = f"example {next(_runs)}"
    world.chance.seed(repr(bugs))
    agent.plant(more, **{f"bug{number}": one for number, one in enumerate(bugs)})
    reported = []
    try:
        options = HuntOptions(Sampling(), known=(), thorough=thorough, should_explain=lambda finding: False)
        return reported, main_path(open_target(agent), options, Board(), reported.append)
    except Undecided:
        return reported, None


def truth(bugs):
    """The minimal mixes that fail through the own build."""
    failing = {
        frozenset(one["units"])
        for one in bugs
        if one["kind"] not in ("slow", "skip") and one.get("builder") != FAST
    }
    return {units for units in failing if not any(other < units for other in failing)}


def unit_sets(findings):
    return {frozenset(finding.units) for finding in findings}


@examples
@given(st.lists(real | only_when_fast | slow, max_size=5), st.sampled_from([1, 1, 1, 3]))
def test_a_deterministic_judge_gives_exactly_the_culprits(agent, world, bugs, jobs):
    reported, outcome = hunt(agent, world, bugs, jobs=jobs)
    assert outcome.complete and unit_sets(reported) == truth(bugs)


@examples
@given(st.lists(real | only_when_fast | only_in_own_build, max_size=5))
def test_builders_that_disagree_give_no_false_finding(agent, world, bugs):
    reported, outcome = hunt(agent, world, bugs, thorough=True)
    assert outcome.complete and unit_sets(reported) == truth(bugs)


@examples
@given(st.lists(real | flaky | only_when_fast, max_size=3))
def test_a_flaky_judge_gives_no_false_finding(agent, world, bugs):
    reported, _ = hunt(agent, world, bugs, test="flaky")
    assert unit_sets(reported) <= truth(bugs)


@examples
@given(st.lists(real, max_size=3), st.lists(skips, min_size=1, max_size=2))
def test_a_judge_that_cannot_always_tell_gives_no_false_finding(agent, world, bugs, unsure):
    reported, outcome = hunt(agent, world, bugs + unsure, test="unsure")
    assert unit_sets(reported) <= truth(bugs)
    if outcome and outcome.complete:
        assert unit_sets(reported) == truth(bugs)
