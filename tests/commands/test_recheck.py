"""The rules of trust for "fixed", on the scripted subject."""

import shutil

from harness import only
from scripted import FAST, OWN, bug

from kbisect.compiler.messages import CRASHED


def first_finding(agent, settings=(), **bugs):
    [finding] = agent.plant(settings, **bugs).json("run", "--all", status=1)["findings"]
    return finding["id"]


def recheck(agent, name, *flags, status, **bugs):
    agent.rebuild(**bugs)
    return agent.json("recheck", name, *flags, status=status)["findings"][0]


def test_a_boot_finding_closes_only_after_a_real_test(agent):
    name = first_finding(agent, oops=bug("crash", "a"))
    agent.rebuild(oops=bug("crash", "a", rebuilt=True))
    still = agent.json("recheck", status=1)
    assert (still["compiles"], still["probes"], still["extra_probes"]) == (1, 1, 0)
    assert "symptom changed" in recheck(agent, name, status=1, oops=bug("warning", "a", says="odd"))["reason"]
    assert "no longer compiles" in recheck(agent, name, status=1, oops=bug("compile", "a"))["reason"]
    assert "no longer links" in recheck(agent, name, status=1, oops=bug("link", "a"))["reason"]
    assert "identical" in recheck(agent, name, status=3, same=bug("oracle", "a"))["reason"]
    agent.plant({"pinned": ["fs"]})
    assert "pinned" in recheck(agent, name, status=3)["reason"]
    assert agent.states() == {"fs/a.o": "open"}

    assert recheck(agent.plant(), name, status=0)["state"] == "fixed"
    assert recheck(agent, name, status=1, oops=bug("crash", "a"))["state"] == "open"
    assert recheck(agent, name, "--accept-identical", status=0, same=bug("oracle", "a"))["state"] == "fixed"


def test_a_check_that_does_not_count_here_closes_nothing(agent, world, tmp_path):
    world.checks = ["state"]
    name = first_finding(agent, wrong=bug("wrong-result", "a", says="check state failed"))
    world.checks = []
    shutil.rmtree(tmp_path / "cache")  # as on another machine
    assert "check state does not pass" in recheck(agent, name, status=3)["reason"]
    world.checks = ["state"]
    shutil.rmtree(tmp_path / "cache")
    assert recheck(agent, name, status=0)["state"] == "fixed"


def test_a_recheck_compiles_afresh(agent, world):
    name = first_finding(agent, oops=bug("crash", "a"))
    agent.rebuild()
    agent("run", "--all")
    world.calls.clear()
    agent("recheck", name)
    assert world.count("compile", "fs/a.o") > 0


def test_it_must_pass_through_both_builders(agent):
    name = first_finding(agent, oops=bug("crash", "a"))
    assert recheck(agent, name, status=1, oops=bug("crash", "a", builder=OWN))["state"] == "open"
    hidden = recheck(agent, name, status=3, other=bug("crash", "a", builder=FAST))
    assert hidden["reason"] == f"it passes through {OWN}, but {FAST} shows trouble with other"


def test_a_flaky_finding_takes_many_passes_and_cannot_tell_is_none(agent, world):
    name = first_finding(agent, {"test": "flaky"}, race=bug("wrong-result", "a", rate=0.4))
    assert recheck(agent, name, status=3, odd=bug("skip", "a"))["result"] == "not-tested"
    world.calls.clear()
    assert recheck(agent, name, status=0)["state"] == "fixed"
    assert world.count("observe", 30, "fs/a.o") > 30


def test_it_must_pass_under_everything_that_it_failed_under(agent):
    agent.plant(oops=bug("crash", "a"))
    for flags in (["--test", "mine"], ["--config", "kunit"], []):
        [finding] = agent.json("run", *flags, *only("fs/a.c"), status=1)["findings"]
    name = finding["id"]
    assert recheck(agent, name, status=1, oops=bug("crash", "a", config="kunit"))["state"] == "open"

    for saved in agent.folder.glob(".kbisect/setups/*"):
        saved.unlink()  # as on a teammate's machine
    assert "also needs" in recheck(agent, name, status=3)["reason"]
    assert recheck(agent, name, "--test", "mine", status=0)["state"] == "fixed"


def test_skip_missing_tests_it_under_what_is_here(agent):
    agent.plant(oops=bug("crash", "a"))
    [finding] = agent.json("run", "--test", "mine", *only("fs/a.c"), status=1)["findings"]
    for saved in agent.folder.glob(".kbisect/setups/*"):
        saved.unlink()
    agent("recheck", "--skip-missing", status=1)
    assert recheck(agent, finding["id"], "--skip-missing", status=0)["state"] == "fixed"


def test_a_compile_finding_closes_when_every_unit_gets_past_the_error(agent):
    name = first_finding(agent, first=bug("compile", "a", "b", line=50))
    assert "fs/b.o" in recheck(agent, name, status=1, first=bug("compile", "b", line=50))["reason"]
    for other in ({"says": CRASHED, "line": 90}, {"line": 10}, {}):
        assert "hidden" in recheck(agent, name, status=1, other=bug("compile", "a", **other))["reason"]

    result = recheck(agent, name, status=0, later=bug("compile", "a", line=90))
    [later] = [finding for finding in agent.json("list")["findings"] if finding["state"] == "open"]
    assert (result["state"], later["follows"], [later["id"]]) == ("fixed", name, result["uncovered"])
    assert recheck(agent, later["id"], status=0, last=bug("compile", "a", line=1, stage="assemble"))[
        "uncovered"
    ]


def test_a_link_finding_closes_when_every_unit_gets_past_the_error(agent):
    name = first_finding(agent, gone=bug("link", "a", "b", needs=1))
    assert "`gone'" in recheck(agent, name, status=1, gone=bug("link", "a", unless="b"))["reason"]
    assert "`gone'" in recheck(agent, name, status=1, gone=bug("link", "a", builder=OWN))["reason"]
    twice = bug("link", "a", says="multiple definition of `x'")
    assert "hidden" in recheck(agent, name, status=1, twice=twice)["reason"]
    result = recheck(agent, name, status=0, later=bug("link", "b"))
    assert (result["state"], len(result["uncovered"])) == ("fixed", 1)
    assert agent.states() == {"fs/a.o fs/b.o": "fixed", "fs/b.o": "open"}


def test_a_fix_closes_the_relatives_that_it_cures(agent):
    agent.plant(one=bug("crash", "a", "b"), two=bug("crash", "a", "c"), three=bug("crash", "a", "d"))
    findings = agent.json("run", "--all", status=1)["findings"]
    recheck(
        agent,
        next(f["id"] for f in findings if "fs/b.o" in f["units"]),
        status=0,
        three=bug("crash", "a", "d"),
    )
    assert agent.states() == {"fs/a.o fs/b.o": "fixed", "fs/a.o fs/c.o": "fixed", "fs/a.o fs/d.o": "open"}


def test_replay_judges_it_again_and_changes_nothing(agent):
    name = first_finding(agent, oops=bug("crash", "a"))
    assert "trouble with oops" in agent.json("replay", name, status=1)["console"]
    agent.rebuild(error=bug("compile", "a"))
    assert "no error" in agent("replay", name, status=1).out
    agent.rebuild()
    assert not agent.json("replay", name)["fails"] and agent.states() == {"fs/a.o": "open"}
