"""Sample -> findings, on the scripted subject."""

import pytest
from agents import PROFILE
from harness import found, only
from scripted import FAST, OWN, UNITS, bug

from kbisect.base.errors import Undecided
from kbisect.engine.prober import Prober

FLAKY = {"test": "flaky"}


def run(agent, *flags, status=1):
    return agent.json("run", *(flags or ["--all"]), status=status)


@pytest.mark.parametrize("jobs", [1, 3])
def test_finds_exactly_what_was_planted(agent, jobs):
    agent.plant(
        {"jobs": jobs},
        crash=bug("crash", "a"),
        pair=bug("hang", "c", "k"),
        link=bug("link", "d", "e", needs=1),
        error=bug("compile", "f", "g"),
        late=bug("warning", "x"),
        same=bug("oracle", "h"),
    )
    result = run(agent)
    assert found(result) == [
        ("compile", "fs/f.o", "fs/g.o"),
        ("crash", "fs/a.o"),
        ("hang", "fs/c.o", "fs/k.o"),
        ("link", "fs/d.o", "fs/e.o"),
        ("warning", "boot/x.o"),
    ]
    assert [finding["units"] for finding in result["findings"] if finding["together"]] == [
        ["fs/c.o", "fs/k.o"]
    ]
    assert (result["complete"], result["identical"], result["compiled_only"]) == (
        True,
        ["fs/h.o"],
        ["efi/z.o"],
    )
    assert (result["passed"], len(result["ran"])) == (13, 12)
    assert all((agent.bundle(finding) / "brief.md").exists() for finding in result["findings"])


@pytest.mark.parametrize("is_long", [False, True])
def test_a_long_test_is_narrowed_with_one_probe_at_a_time(agent, world, monkeypatch, is_long):
    widths, verdicts = [], Prober.verdicts
    monkeypatch.setattr(
        Prober,
        "verdicts",
        lambda self, probes, **how: widths.append(len(probes)) or verdicts(self, probes, **how),
    )
    world.has_a_long_test = is_long
    agent.plant({"jobs": 3, **FLAKY}, crash=bug("crash", "k"))
    assert found(run(agent)) == [("crash", "fs/k.o")]
    assert (max(widths) == 1) == is_long


def test_the_total_says_what_a_pass_is_worth(agent):
    total = agent.plant(same=bug("oracle", "a"))("run", "--all").out.splitlines()[0]
    assert total.startswith(
        "clean: 23 units, 19 ran (19 of 38 functions), 2 booted untraced, 1 compiled only, 1 identical"
    )


def test_a_finished_run_repeats_nothing_unless_told_to(agent):
    first = run(agent.plant(crash=bug("crash", "a"), hang=bug("hang", "b")))
    again = run(agent)
    assert found(again) == found(first) and {finding["known"] for finding in again["findings"]} == {True}
    assert (again["compiles"], again["extra_probes"]) == (0, 0) and again["probes"] < first["probes"]
    assert run(agent)["probes"] == 0
    afresh = run(agent, "--all", "--no-cache")
    assert afresh["compiles"] >= len(UNITS) and afresh["probes"] > 0


def test_a_rebuilt_candidate_is_compiled_again_and_one_that_changes_meanwhile_caches_nothing(agent, world):
    run(agent.plant(), status=0)
    agent.rebuild(crash=bug("crash", "a"))
    world.once("compile", agent.rebuild)
    agent.refuses("run", "--all", saying="changed while it was compiling", status=3)
    agent.rebuild(crash=bug("crash", "a"))
    assert found(run(agent)) == [("crash", "fs/a.o")]


def test_a_finding_is_confirmed_through_the_own_build_at_full_effort(agent, world):
    run(agent.plant(hang=bug("hang", "a")), *only("fs"))
    confirmation = world.calls.index(("build", OWN, "fs/a.o"))
    assert world.calls[confirmation + 1] == ("observe", 30, "fs/a.o")
    assert world.count("build", OWN) == 3  # that, and the baseline to survey it and to learn from it


def test_where_the_builders_disagree_the_own_build_wins(agent):
    result = run(agent.plant(fake=bug("crash", "a", builder=FAST), real=bug("crash", "b")))
    assert found(result) == [("crash", "fs/b.o")]
    assert result["notices"] == [f"{FAST} and {OWN} disagreed, so the search went through {OWN}"]


def test_a_builder_that_fails_the_baseline_is_not_used(agent, world):
    world.baseline_bugs = [bug("crash", builder=FAST, name="broken")]
    result = run(agent.plant(real=bug("crash", "b")))
    assert found(result) == [("crash", "fs/b.o")] and "every probe goes through" in result["notices"][0]
    assert world.count("build", FAST) == 1


@pytest.mark.parametrize(("kind", "saying"), [("crash", "does not pass"), ("link", "refuses the baseline")])
def test_a_baseline_that_fails_is_no_finding(agent, world, kind, saying):
    world.baseline_bugs = [bug(kind, name="broken")]
    agent.plant().refuses("run", "--all", saying=saying, status=3)


@pytest.mark.parametrize("sample", ["fs/a.c", "fs"])
@pytest.mark.parametrize("work", [2.5, 10])
def test_a_slow_candidate_is_not_hung(agent, sample, work):
    agent.plant(slow=bug("slow", "a", work=work))
    for _ in range(2):  # what the first run left in the cache is no verdict either
        assert run(agent, *only(sample), status=0)["complete"]


def test_a_slow_candidate_hides_no_finding(agent):
    agent.plant(slow=bug("slow", "a", work=10), crash=bug("crash", "b"), spin=bug("slow", "c", work=99))
    assert found(run(agent)) == [("crash", "fs/b.o"), ("hang", "fs/c.o")]


def test_a_flaky_judge_gives_the_true_unit_and_a_rate(agent):
    [finding] = run(agent.plant(FLAKY, race=bug("wrong-result", "k", rate=0.4)))["findings"]
    assert (finding["units"], finding["nature"]) == (["fs/k.o"], "flaky")
    assert 0.15 < finding["failure_rate"] < 0.7


def test_a_judge_that_also_fails_the_baseline_accuses_nobody(agent, world):
    world.baseline_bugs = [bug("wrong-result", rate=0.4, name="noise")]
    agent.plant(FLAKY).refuses("run", "--all", saying="fails on the baseline too", status=3)


def test_a_steady_test_is_believed_and_never_cached(agent):
    agent.plant(FLAKY, real=bug("wrong-result", "k"), fake=bug("wrong-result", "a", builder=FAST))
    assert [(finding["units"], finding["nature"]) for finding in run(agent)["findings"]] == [
        (["fs/k.o"], "plain")
    ]
    assert run(agent)["probes"] > 0


def test_a_judge_that_cannot_tell_for_the_whole_sample_is_exit_3(agent):
    agent.plant(FLAKY, odd=bug("skip", "a")).refuses("run", "--all", saying="could not tell", status=3)


def test_cannot_tell_for_a_part_makes_no_pair(agent):
    result = run(agent.plant(FLAKY, real=bug("crash", "a"), odd=bug("skip", "a", unless="b")), status=3)
    assert (result["findings"], result["complete"]) == ([], False)
    assert result["notices"] == ["fs/a.o, fs/b.o fail, but are no finding: --test could not tell for a part"]


def test_a_pair_is_a_pair_through_the_own_build_too(agent):
    agent.plant(pair=bug("crash", "a", "b"), alone=bug("crash", "a", builder=OWN))
    assert found(run(agent, *only("fs"))) == [("crash", "fs/a.o")]


def test_names_a_cumulative_failure(agent):
    result = run(agent.plant({"max_probes": 6}, deep=bug("crash", *"abcdefgh", needs=6)))
    [finding] = result["findings"]
    assert (finding["nature"], result["complete"]) == ("cumulative", False)
    assert len(set(finding["units"]) & {f"fs/{letter}.o" for letter in "abcdefgh"}) == 6


def test_names_a_mix_only_failure(agent):
    agent.plant(abi=bug("crash", "a", unless="b"))
    assert run(agent, *only("fs/a.c"))["findings"][0]["nature"] == "plain"  # not known yet
    assert run(agent, "--mix-check", *only("fs/a.c"))["findings"][0]["nature"] == "mix-only"


def test_max_findings_stops_early(agent):
    agent.plant(one=bug("compile", "a"), two=bug("crash", "b"), three=bug("crash", "c"))
    for most in (1, 2):
        result = run(agent, "--all", "--max-findings", most)
        assert (len(result["findings"]), result["complete"]) == (most, False)


def test_a_known_culprit_is_tried_first_and_listed_only_if_it_fails(agent, world):
    run(agent.plant(one=bug("crash", "a"), two=bug("crash", "q")))
    agent.rebuild(renamed=bug("crash", "q"))
    world.calls.clear()
    assert found(run(agent, *only("fs"))) == [("crash", "fs/q.o")]
    builds = [call[2:] for call in world.calls if call[0] == "build"]
    assert set(builds[:2]) == {("fs/a.o",), ("fs/q.o",)}
    assert set(agent.states().values()) == {"open"}  # only a recheck closes it


@pytest.mark.parametrize("step", ["compile", "build", "observe"])
def test_trouble_with_the_machine_is_no_finding_and_is_not_remembered(agent, world, step):
    run(agent.plant(), *only("fs/a.c"), status=0)

    def trouble():
        raise Undecided("the disk is full")

    world.once(step, trouble)
    agent.refuses("run", "--all", saying="the disk is full", status=3)
    assert run(agent, status=0)["passed"] == 22 and agent.states() == {}


def test_a_tool_that_refuses_a_mix_is_believed_only_beside_the_oracle(agent, world):
    run(agent.plant(), *only("fs/a.c"), status=0)
    complaints = ["ld: something that we have never seen"]
    world.hook = lambda step, *_: step == "build" and complaints and complaints.pop()
    assert run(agent, *only("fs/b.c"), status=0)["complete"] and not complaints
    world.hook = lambda step, *_: step == "build" and "ld: it is always so now"
    agent.refuses("run", *only("fs/c.c"), saying="the oracle's objects now fail too", status=3)
    world.hook = None
    assert run(agent, status=0)["passed"] == 22


def test_a_curing_switch_is_reported(agent):
    (agent.folder / "mine.toml").write_text(PROFILE + '[[switches]]\nname = "idle"\n')
    agent.plant({"toolchain": "mine.toml"}, crash=bug("crash", "a", cure="-fno-gvn"))
    [finding] = run(agent)["findings"]
    assert (finding["cures"], finding["curing_pass"]) == (["without gvn"], "without gvn")
    results = (agent.bundle(finding) / "switches.txt").read_text().splitlines()
    assert results == ["idle: not tried: it leaves the code as it was", "without gvn: cures it"]
    assert "+++ with without gvn" in (agent.bundle(finding) / "cure.diff").read_text()


def test_wrong_patterns_are_refused(agent):
    agent.plant({"pinned": ["boot"]})
    agent.refuses("run", *only("net/socket.c"), saying="matches no unit")
    agent.refuses("run", *only("boot/x.c"), saying="unpin it")
    agent.refuses("run", "--fraction", "1e-9", saying="the sample is empty")
