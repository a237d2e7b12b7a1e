"""The check before a push, on the scripted subject."""

from harness import found, only
from scripted import bug

CRASH = bug("crash", "a")


def with_a_fixed_finding(agent, **bugs):
    [finding] = agent.plant(**bugs).json("run", "--all", status=1)["findings"]
    agent.rebuild()
    agent("recheck")
    return finding["id"]


def test_blocks_what_is_new_passes_what_is_open_and_publishes_nothing(agent):
    [known] = agent.plant(oops=CRASH).json("run", "--all", status=1)["findings"]
    assert agent.json("gate", "--all")["known"] == [known["id"]]
    agent.rebuild(oops=CRASH, fresh=bug("hang", "b"))
    blocked = agent.json("gate", "--all", status=1)
    assert found(blocked) == [("hang", "fs/b.o")] and agent.states() == {"fs/a.o": "open"}
    assert "trouble with fresh" in agent("show", blocked["findings"][0]["id"]).out


def test_blocks_a_relapse_outside_its_sample(agent):
    name = with_a_fixed_finding(agent, oops=CRASH)
    assert agent("gate", *only("boot")).out.startswith("clear: rechecked 1 fixed, sampled 2 units")
    agent.rebuild(oops=CRASH)
    assert f"ERROR {name}" in agent("gate", *only("boot"), status=1).out
    assert agent.states() == {"fs/a.o": "fixed"}


def test_blocks_whatever_else_now_stops_a_fixed_findings_units(agent):
    with_a_fixed_finding(agent, oops=CRASH)
    agent.rebuild(error=bug("compile", "a"))
    assert found(agent.json("gate", *only("boot"), status=1)) == [("compile", "fs/a.o")]


def test_a_fixed_finding_that_cannot_be_tested_is_listed_and_blocks_nothing(agent):
    name = with_a_fixed_finding(agent, oops=CRASH)
    assert agent.plant({"pinned": ["fs/a.c"]}).json("gate", "--all")["not_tested"] == [name]
