"""Test cases, mismatches and `check`: the policy, on the scripted subject."""

import pytest
from harness import found, only
from scripted import bug


def silent(letter, *functions, **more):
    """A bug that no boot shows."""
    return bug("crash", letter, builder="none", differs=functions or ["f1"], **{"test_case": "runs", **more})


def booted(letter="a", **more):
    return bug("crash", letter, **{"differs": ["f3"], "test_case": "runs", **more})


def mismatches(agent, *options, **bugs):
    return agent.plant(**bugs).json("compare", "--all", *options, status=1)["findings"]


def test_only_a_difference_whose_test_case_really_runs_is_a_finding(agent):
    unproven = bug("crash", "c", builder="none", differs=["f1"])
    agent.plant(real=silent("a"), privileged=silent("b", test_case="emulated"), unproven=unproven)
    document = agent.json("compare", "--all", status=1)
    [finding] = document["findings"]
    assert (finding["kind"], finding["functions"], finding["test_case"]) == ("mismatch", ["f1"], "runs")
    assert [one["finding"] for one in document["differences"]] == [finding["id"], None, None]
    assert "privileges" in document["differences"][1]["why_no_finding"]
    assert "## The test case\n    real" in agent("show", finding["id"]).out
    assert agent.json("compare", *only("fs/b.c", "fs/c.c"))["findings"] == []
    assert agent.json("run", "--all")["findings"] == []


def test_two_functions_of_one_unit_are_two_findings(agent):
    assert len({one["id"] for one in mismatches(agent, one=silent("a", "f1"), two=silent("a", "f2"))}) == 2


def test_one_common_bug_does_not_use_up_max_findings(agent):
    bugs = {"common": silent("a", "f1", "f2", "f4"), "rare": silent("b")}
    assert [one["units"] for one in mismatches(agent, "--max-findings", 2, **bugs)] == [
        ["fs/a.o"],
        ["fs/b.o"],
    ]
    total = agent("compare", "--all", "--max-findings", 1, status=1).out.splitlines()[-2]
    assert "3 findings, 1 not looked into" in total


def test_a_known_mismatch_is_not_made_again_nor_is_the_function_of_a_boot_finding(agent, world):
    agent.plant(loud=booted(), quiet=silent("b"))("run", "--all", status=1)
    [first], made = agent.json("compare", "--all", status=1)["findings"], world.count("make")
    document = agent.json("compare", "--all", status=1)
    assert [(one["id"], one["known"]) for one in document["findings"]] == [(first["id"], True)]
    assert all(one["finding"] for one in document["differences"]) and world.count("make") == made == 2


def test_a_mismatch_is_fixed_only_once_its_test_case_passes_and_its_function_agrees(agent):
    [finding] = mismatches(agent, one=silent("a"))
    assert "its test case fails" in agent("recheck", status=1).out
    agent.rebuild(refuses_test_cases=bug("crash", "z"))
    assert "cannot tell" in agent("recheck", status=3).out
    agent.rebuild(half=bug("crash", "a", builder="none", differs=["f1"]))
    assert "still differs" in agent("recheck", status=3).out
    agent.rebuild(half=silent("a"))
    assert "its test case passes, but" in agent("recheck", status=1).out
    assert "it shows half" in agent("check", status=1).out and "    half" in agent("show", finding["id"]).out
    agent.rebuild()
    assert f"fixed {finding['id']}" in agent("recheck").out


def test_check_runs_every_test_case_and_closes_nothing(agent, world):
    agent.plant().refuses("check", saying="no test case", status=3)
    first, second = (one["id"] for one in mismatches(agent, one=silent("a"), two=silent("b")))
    agent.rebuild(two=silent("b"))
    compiles = world.count("compile")
    results = agent.json("check", status=1)["findings"]
    assert {one["id"]: one["result"] for one in results} == {first: "passes", second: "failing"}
    assert "can close it" in agent("check", first).out and world.count("compile") == compiles
    assert set(agent.states().values()) == {"open"}
    agent("recheck", first)
    agent.rebuild(one=silent("a"))
    assert agent("check", status=1).out.startswith(f"ERROR {first}: it shows one (was fixed)")


def test_check_does_not_call_a_finding_without_a_test_case_passed(agent):
    [finding] = agent.plant(one=bug("crash", "a")).json("run", "--all", status=1)["findings"]
    assert "not tested" in agent("check", finding["id"], status=3).out
    assert "No test case: `no function that is proven" in agent("show", finding["id"]).out


@pytest.mark.parametrize(("differs", "test_case"), [("f3", "emulated"), ("f5", "")])
def test_a_boot_finding_gets_a_test_case_only_of_its_own_function(agent, differs, test_case):
    agent.plant(one=booted(differs=[differs], test_case="emulated"))
    [finding] = agent.json("run", "--all", status=1)["findings"]
    assert finding["test_case"] == test_case
    assert (agent.bundle(finding) / "fs-a/test.c").exists() == bool(test_case)


def test_a_test_case_that_still_fails_is_not_made_again(agent, world):
    agent.plant(one=booted())("run", "--all", status=1)
    agent.rebuild(one=booted(), other=bug("hang", "b"))
    assert agent.json("explain", "riscv-a")["finding"]["test_case"] == "runs" and world.count("make") == 1


def test_gate_runs_the_test_cases_of_fixed_findings_first(agent, world):
    [finding] = agent.plant(one=booted()).json("run", "--all", status=1)["findings"]
    agent.rebuild()
    agent("recheck")
    agent.rebuild(refuses_test_cases=bug("crash", "z", builder="none"))
    assert agent.json("gate", "--all")["not_tested"] == [finding["id"]]
    agent.rebuild(one=silent("z"))
    builds = world.count("build")
    assert f"{finding['id']} fs/a.c: crash: its test case fails again" in agent("gate", status=1).out
    assert world.count("build") == builds


def test_a_test_case_of_another_bug_does_not_outlive_the_fix(agent):
    agent.plant(one=booted(tests="other"), other=silent("b"))("run", "--all", status=1)
    agent.rebuild(other=silent("b"))
    assert "that is another bug" in agent("recheck").out
    assert agent("gate", "--all").out.startswith("clear")


def test_next_gives_boot_findings_first_and_then_compares_for_something_unlike(agent):
    agent.plant(quiet=silent("b"), loud=booted())
    agent.rebuild(quiet=silent("b") | {"units": ["fs/b.o", "fs/c.o"]}, loud=booted())
    given = [agent.json("next", "--agent", name) for name in "xyz"]
    assert [one["finding"] and one["finding"]["kind"] for one in given] == ["crash", "mismatch", None]
    assert given[2]["reason"] == "all-claimed"


def test_next_compares_unless_told_not_to(agent):
    agent.plant(false=bug("crash", "a", builder="none", differs=["f1", "f2", "f4", "f5"]), quiet=silent("b"))
    assert agent.json("next", "--agent", "x", "--no-compare")["reason"] == "clean"
    assert agent.json("next", "--agent", "x")["finding"]["kind"] == "mismatch"


def test_nightly_follows_a_mismatch_from_new_to_regressed(agent):
    def night(status, **bugs):
        agent.rebuild(**bugs)
        document = agent.json("nightly", status=status)
        return [group for group in ("new", "open", "fixed", "regressed") if document[group]]

    agent.plant()
    assert night(1, one=silent("a")) == ["new"]
    assert night(0, one=silent("a")) == ["open"]
    assert night(0) == ["fixed"]
    assert night(1, one=silent("a")) == ["regressed"]
    assert found(agent.json("list")) == [("mismatch", "fs/a.o")]
