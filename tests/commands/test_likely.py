"""Causes that experiments show, and findings that are only likely the same. On the scripted subject."""

import compiler_repo
from agents import team_of
from compiler_repo import commit
from scripted import bug


def habit(letters, **more):
    """One bug that breaks each of these units, and that the emulator sees."""
    return bug("crash", *letters, needs=1, differs=["f3"]) | more


def each(letters, **more):
    """The same, but its differences have nothing in common."""
    return {f"in_{letter}": habit(letter, **more) for letter in letters}


def listed(agent):
    return {one["units"][0][3]: one for one in agent.json("list", "--all")["findings"]}


def causes(agent):
    groups = {}
    for letter, one in listed(agent).items():
        groups.setdefault(one["cause"], []).append(letter)
    return sorted("".join(sorted(letters)) for letters in groups.values())


def sent(agent, names="uvwxyz"):
    given = (agent.json("next", "--agent", name, "--no-hunt")["finding"] for name in names)
    return [one["units"][0][3] for one in given if one]


def test_a_confirmed_repair_joins_at_one_probe_each_and_only_one_finding_is_explained(agent, world):
    agent.plant(one=habit("abc", repair="sar"), two=habit("de", repair="sext"))
    agent("run", "--all", status=1)
    assert causes(agent) == ["abc", "de"] and world.count("slice") == 2 and len(sent(agent)) == 2
    assert "the same repair ends each: sar (for an int)" in listed(agent)["b"]["cause_evidence"]


def test_next_gets_the_evidence_that_a_run_left_out_and_explains_only_what_it_hands_out(agent, world):
    agent.plant(one=habit("abc", repair="sar"))
    agent("run", "--all", "--no-explain", status=1)
    assert causes(agent) == ["a", "b", "c"]
    assert len(sent(agent)) == 1 and causes(agent) == ["abc"] and world.count("slice") == 1


def test_a_repair_that_no_probe_confirms_or_that_many_bugs_share_joins_nothing(agent):
    agent.plant(**each("ab", repair="sar", by_chance=True), **each("cd", repair="drop", is_specific=False))
    agent("run", "--all", status=1)
    assert causes(agent) == ["a", "b", "c", "d"] and sorted(sent(agent))[1:] == ["c", "d"]
    assert not listed(agent)["a"]["repair"]["confirmed_by"]


def test_a_like_waits_and_comes_free_if_the_fix_leaves_it_failing(agent):
    bugs = {"a": habit("a", repair="sar"), "b": habit("b", repair="sar", expression="a bit-field")}
    agent.plant(**bugs)
    agent("run", "--all", status=1)
    assert causes(agent) == ["a", "b"]
    [first] = sent(agent, "u")
    second, held = min({*"ab"} - {first}), listed(agent)[first]["id"]
    assert listed(agent)[second]["likely_same_as"] == {
        "id": held,
        "reason": "the same repair mends both: sar",
    }
    said = agent("next", "--agent", "v", "--no-hunt").out
    assert f"wait for u: {listed(agent)[second]['id']} is likely the same as {held}" in said
    agent.rebuild(**{second: bugs[second]})
    agent("recheck", "--agent", "u")
    assert sent(agent, "v") == [second]


def test_findings_that_lose_a_register_wait_without_being_explained(agent, world):
    agent.plant(**each("abc", difference="a register lost across a call"), other=habit("d"))
    agent("run", "--all", "--no-explain", status=1)
    assert sorted(sent(agent))[1:] == ["d"] and world.count("slice") == 2
    reasons = [one["likely_same_as"]["reason"] for one in listed(agent).values() if one["likely_same_as"]]
    assert reasons == ["both show a register lost across a call"] * 2


def test_next_makes_no_test_case_for_a_difference_that_breaks_the_abi_as_a_claimed_one_does(agent, world):
    lost = {"difference": "a register lost across a call", "test_case": "runs"}
    agent.plant(**each("a", **lost), **each("bc", kind="output", says="", **lost))
    given = [agent.json("next", "--agent", name)["finding"] for name in "uv"]
    assert given[0]["units"] == ["fs/a.o"] and not given[1] and world.count("make") == 1


def test_two_findings_that_run_out_of_stack_get_one_agent(agent):
    agent.plant(
        one=bug("crash", "a", says="stack overflow"), two=bug("crash", "b", says="corrupted stack end")
    )
    agent("run", "--all", status=1)
    assert causes(agent) == ["a", "b"] and len(sent(agent)) == 1


def test_split_ends_a_likeness(agent):
    agent.plant(**each("ab", repair="sar", by_chance=True))
    agent("run", "--all", status=1)
    agent("split", listed(agent)["b"]["id"])
    assert sorted(sent(agent)) == ["a", "b"]


def test_test_cases_of_one_form_join_and_those_with_like_features_wait(agent):
    same = each("ab", test_case="runs", form="1", features=["sizeof", "-"])
    like = habit("c", test_case="runs", form="2", features=["sizeof", "-", "char"])
    agent.plant(**same, like=like, other=habit("d", test_case="runs", form="3", features=["enum", "-"]))
    agent("run", "--all", status=1)
    assert causes(agent) == ["ab", "c", "d"] and len(given := sent(agent)) == 2 and "d" in given
    assert ["test cases" in listed(agent)[letter]["cause_evidence"] for letter in "ad"] == [True, False]


def test_a_large_test_case_waits_for_a_small_one_that_it_holds_if_one_repair_mends_both(agent):
    hint, many = {"test_case": "runs", "is_specific": False}, [*"+-*/%<~^", "char"]
    agent.plant(
        small=habit("a", repair="constant", features=["sizeof"], **hint),
        large=habit("b", repair="constant", features=[*many, "sizeof"], **hint),
        other_repair=habit("c", repair="drop", features=[*many, "sizeof"], **hint),
        other_code=habit("d", repair="constant", features=[*many, "enum"], **hint),
    )
    agent("run", "--all", status=1)
    assert sorted(sent(agent))[1:] == ["c", "d"]


def test_test_cases_of_one_form_do_not_join_two_repairs(agent):
    same = {"test_case": "runs", "form": "1"}
    agent.plant(**each("a", repair="sar", **same), **each("b", repair="idiv", **same))
    agent("run", "--all", status=1)
    assert causes(agent) == ["a", "b"] and len(sent(agent)) == 2


def test_a_finding_whose_cause_is_in_its_object_is_not_joined_or_explained_by_a_second_bug(agent):
    same = {"test_case": "runs", "form": "1", "repair": "sar"}
    agent.plant(**each("a", **same), **each("b", mark="frames", **same), **each("c", mark="layout 1", **same))
    agent("run", "--all", status=1)
    assert causes(agent) == ["a", "b", "c"] and len(sent(agent)) == 3
    frames, layout = listed(agent)["b"], listed(agent)["c"]
    assert not (frames["difference"] or frames["repair"] or frames["test_case"]) and layout["test_case"]


def test_a_finding_that_shows_nothing_waits_for_a_repair_that_could_be_its_own(agent):
    agent.plant(
        one=habit("a", repair="sar"), two=bug("crash", "b", has=["op"]), three=bug("crash", "c", has=["x"])
    )
    agent("run", "--all", status=1)
    assert sorted(sent(agent)) == ["a", "c"]


def test_one_fix_closes_an_unrelated_finding_whose_test_case_it_mends(agent):
    two, three = habit("b", test_case="runs"), habit("c", test_case="runs")
    agent.plant(one=habit("a"), two=two, three=three)
    agent("run", "--all", status=1)
    agent.rebuild(three=three)
    agent("recheck", listed(agent)["a"]["id"])
    assert {letter: one["state"] for letter, one in listed(agent).items()} == {
        "a": "fixed",
        "b": "fixed",
        "c": "open",
    }


def test_compare_takes_a_difference_with_a_known_repair_last(agent):
    quiet = {"test_case": "runs", "kind": "output", "says": ""}
    agent.plant(known=habit("a", repair="sar"))
    agent("run", "--all", status=1)
    bugs = {**each("bc", repair="sar", **quiet), **each("d", repair="sext", **quiet)}
    agent.rebuild(known=habit("a", repair="sar"), **bugs)
    found = agent.json("compare", "--all", "--max-findings", "1", status=1)["findings"]
    assert [one["units"] for one in found] == [["fs/d.o"]]


def test_one_search_blames_all_findings_of_a_commit_and_builds_no_commit_twice(world, tmp_path):
    [agent], builds = team_of(1, tmp_path, tmp_path / "cache"), tmp_path / "builds"
    commit(agent.folder, "Chore")
    culprit = commit(agent.folder, "Rework", **each("ab", change="sar became shr"), other=habit("c"))
    commit(agent.folder, "Chore")
    later = commit(agent.folder, "More", later=habit("d"))
    compiler_repo.git(agent.folder, "push", "origin", "main")
    compiler_repo.build(agent.folder)
    counting = {"build": f"git rev-parse HEAD >>{builds}; sh build.sh"}
    agent.configure(**compiler_repo.settings(".") | counting)
    agent("run", "--all", status=1)
    builds.write_text("")
    assert len(agent.json("blame", listed(agent)["a"]["id"])["also_blamed"]) == 2
    agent("blame", listed(agent)["d"]["id"])
    found = listed(agent)
    assert [found[letter]["blamed_commit"] for letter in "abcd"] == [culprit] * 3 + [later]
    assert causes(agent) == ["ab", "c", "d"] and len({*builds.read_text().split()}) == len(
        builds.read_text().split()
    )
    assert len(sent(agent)) == 2  # c is likely the same, as that commit brought it in too
