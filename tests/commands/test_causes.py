"""One bug, one agent: grouping findings, and handing out the groups. On the scripted subject."""

import json
from functools import partial

import pytest
from agents import Agent, at_once, team_of
from harness import edit_by_hand, git, only
from records import finding
from scripted import bug

from kbisect.board.causes import group
from kbisect.board.choice import free
from kbisect.board.claim import Claim
from kbisect.board.snapshot import Board
from kbisect.model.finding import CauseLinks, Evidence


def spread(letters, mark, kind="crash", **more):
    """One bug that breaks each of these units."""
    return bug(kind, *letters, needs=1, mark=mark, **more)


def letter(document):
    return document["units"][0][3]


def causes(agent):
    groups = {}
    for one in agent.json("list")["findings"]:
        groups.setdefault(one["cause"], []).append(letter(one))
    return sorted("".join(sorted(letters)) for letters in groups.values())


def owners(agent):
    return {letter(one): one["owner"] for one in agent.json("list")["findings"] if one["state"] != "fixed"}


def with_evidence(name, *keys, **fields):
    first, *later = (Evidence(key, f"it shows {key}") if key else None for key in (*keys, ""))
    return finding(
        name,
        links=CauseLinks(examined="", from_objects=first, from_narrowing=list(filter(None, later))),
        **fields,
    )


def test_a_shared_mark_joins_findings_and_a_shared_symptom_or_cure_does_not(agent, world):
    same = {"says": "Oops", "cure": "-fno-gvn"}
    agent.plant(one=spread("abcd", "shlx"), two=bug("crash", "e", **same), three=bug("crash", "f", **same))
    lines = agent("run", "--all", status=1).out.splitlines()
    assert "6 findings in 23 units, 3 causes" in lines[-2] and causes(agent) == ["abcd", "e", "f"]
    errors = [line for line in lines if line.startswith("ERROR")]
    first = next(line for line in errors if "trouble with one" in line).split()[1]
    assert len(errors) == 6 and sum(f"(same cause as {first})" in line for line in errors) == 3
    assert world.count("slice") == 3
    result = agent.json("run", "--all", status=1)
    assert (result["causes"], result["extra_probes"], world.count("slice")) == (3, 0, 3)
    for one in result["findings"]:
        assert (one["subject"], one["cause_evidence"] == "it shows shlx") == ("linux", letter(one) in "abcd")
        assert one["narrowed"] == ("function" if one["cause"] == one["id"] else "")


def test_a_new_cause_has_its_line_behind_many_findings_of_one(agent):
    agent.plant(one=spread("abcdefghijkl", "shlx"), two=bug("crash", "x"))
    lines = agent("run", "--all", "--no-explain", status=1).out.splitlines()
    assert len(lines) <= 15 and any("boot/x.c" in line for line in lines)
    listed = agent("list").out.splitlines()
    assert len(listed) == 3 and "11 more of this cause: it shows shlx" in listed[0] + listed[1]
    assert len(agent("list", "--all").out.splitlines()) == 14
    agent("report")
    assert "11 more of this cause." in (agent.folder / ".kbisect/report/index.html").read_text()


def test_units_that_show_a_known_cause_are_tried_first(world, tmp_path):
    def probes(name, **more):
        one = Agent(tmp_path / name, None).plant(one=bug("crash", *"dkrt", needs=1, **more))
        return one.json("run", "--all", "--no-explain", "--no-cache", status=1)["probes"]

    assert probes("marked", mark="shlx") < probes("plain") - 3


def test_a_claim_covers_its_cause_and_what_joins_it_later(agent):
    agent.plant(one=spread("abc", "shlx"), two=bug("hang", "e"))
    agent("run", *only("fs/[abe].c"), "--no-explain", status=1)
    given = agent.json("next", "--agent", "ann")
    assert given["finding"]["functions"] == ["f3"] and given["extra_probes"]
    assert "claimed by ann" in agent("run", *only("fs/c.c"), status=1).out
    assert "of the same cause" in agent("claim", "riscv-c", "--agent", "bob", status=1).out
    assert letter(agent.json("next", "--agent", "bob")["finding"]) == "e"
    assert agent.json("next", "--agent", "cy", "--no-hunt")["reason"] == "all-claimed"
    assert owners(agent) == {"a": "ann", "b": "ann", "c": "ann", "e": "bob"}

    shared = letter(agent.json("next", "--agent", "cy", "--related")["finding"])
    assert owners(agent) == {"a": "ann", "b": "ann", "c": "ann", "e": "bob"} | {shared: "cy"}
    agent("release", f"riscv-{shared}", "--agent", "cy")
    agent("claim", "riscv-c", "--agent", "ann")
    agent("release", "riscv-c", "--agent", "ann")
    assert owners(agent) == {"a": None, "b": None, "c": None, "e": "bob"}


def test_an_expired_claim_is_lost_when_another_finding_of_its_cause_is_taken(agent, monkeypatch):
    agent.plant(one=spread("ab", "shlx"))("run", "--all", status=1)
    agent("claim", "riscv-a", "--agent", "ann", "--lease", "1m")
    monkeypatch.setattr(Claim, "is_live", lambda claim, now: claim.agent != "ann")
    agent("claim", "riscv-b", "--agent", "bob")
    monkeypatch.setattr(Claim, "is_live", lambda claim, now: True)
    assert "you lost your lease" in agent("note", "riscv-a", "back", "--agent", "ann").out
    assert owners(agent) == {"a": "bob", "b": "bob"}


def test_when_claimed_causes_join_the_older_claim_wins(agent, board):
    agent.plant(one=bug("crash", "a"), two=bug("hang", "b"))("run", "--all", status=1)
    for name, ident in (("ann", "riscv-a"), ("bob", "riscv-b")):
        agent("claim", ident, "--agent", name)
    [path] = [
        name
        for name in git(board, "ls-tree", "-r", "--name-only", "kbisect").split()
        if "tasks/riscv-b" in name
    ]
    edit_by_hand(board, {path: git(board, "show", f"kbisect:{path}").replace("since: 20", "since: 19")})
    assert "claimed by bob" in agent("merge", "riscv-a", "riscv-b").out
    told = agent.json("next", "--agent", "ann", "--no-hunt")
    assert told["reason"] == "all-claimed" and "to bob, who holds riscv-b" in told["notices"][0]


def test_an_explanation_can_join_causes_and_then_next_gives_another(agent):
    agent.plant(one=bug("crash", "a", "b", needs=1, inline=True), two=bug("hang", "c"))
    assert agent.json("run", "--all", "--no-explain", status=1)["causes"] == 3
    agent("defer", "riscv-c")
    assert letter(agent.json("next", "--agent", "ann")["finding"]) in "ab"
    given = agent.json("next", "--agent", "bob")
    assert letter(given["finding"]) == "c" and causes(agent) == ["ab", "c"]


def test_a_fix_closes_what_it_cures_and_only_then_frees_the_rest(agent, world):
    agent.plant(one=spread("ab", "shlx"), other=spread("c", "shlx"))("run", "--all", status=1)
    agent("claim", "riscv-a", "--agent", "ann")
    agent.rebuild(other=spread("c", "shlx"))
    seen = []
    world.hook = lambda step, *more: seen.append(owners(agent)["c"]) if step == "compile" else None
    results = agent.json("recheck", "--agent", "ann")["findings"]
    assert [(letter(one), one["state"]) for one in results] == [("a", "fixed"), ("b", "fixed")]
    assert set(seen) == {"ann"} and owners(agent) == {"c": None}


def test_half_a_fix_that_changes_the_symptom_frees_nothing(world, tmp_path):
    [agent] = team_of(1, tmp_path, tmp_path / "cache", one=spread("ab", "shlx"))
    agent("run", "--all", status=1)
    agent("next")
    (agent.folder / "bugs/one.json").write_text(json.dumps(bug("hang", "a", "b", needs=1, says="spins")))
    agent("recheck", status=1)
    assert agent.json("next")["finding"]["kind"] == "hang"
    assert causes(agent) == ["ab"]


def test_what_people_say_of_causes_lasts(agent):
    agent.plant(one=spread("abc", "shlx"), two=bug("hang", "d"), three=bug("warning", "e"))
    agent("run", "--all", status=1)
    assert agent.json("split", "riscv-b", "--agent", "ann")["finding"]["cause_evidence"] == "split off by ann"
    assert len(agent.json("merge", "riscv-d", "RISCV-A")["members"]) == 3
    agent("merge", "riscv-b", "riscv-e")
    for _ in range(2):
        assert causes(agent) == ["acd", "be"]
        agent("run", "--all", "--no-cache", status=1)
    agent("split", "riscv-a")
    assert causes(agent) == ["a", "be", "cd"]


def test_a_deferred_cause_comes_last(agent):
    agent.plant(one=spread("ab", "shlx"), two=bug("hang", "c"))("run", "--all", status=1)
    first = agent.json("next", "--agent", "ann")["finding"]
    assert "no longer yours" in agent("defer", first["id"], "--agent", "ann").out
    assert letter(agent.json("next", "--agent", "ann")["finding"]) == "c"
    assert agent("list").out.count("deferred") == 2
    agent("release", "riscv-c", "--agent", "ann")
    agent("defer", "riscv-b", "--undo")
    assert agent.json("next", "--agent", "ann")["finding"]["id"] == first["id"]


def test_a_deferred_cause_waits_for_a_hunt_and_stays_deferred(agent):
    agent.plant(one=spread("a", "shlx"), two=spread("b", "shlx"), three=bug("hang", "c"))
    agent("run", *only("fs/[ab].c"), status=1)
    agent("defer", "riscv-a")
    agent.rebuild(two=spread("b", "shlx"), three=bug("hang", "c"))
    agent("recheck", "riscv-a")
    assert [letter(agent.json("next", "--agent", name)["finding"]) for name in ("ann", "bob")] == ["c", "b"]


def test_evidence_ends_with_the_symptom_or_the_bug(agent):
    agent.plant(one=bug("hang", "a", "b", needs=1, inline=True, says="spins"), two=spread("cd", "shlx"))
    agent("run", "--all", status=1)
    assert causes(agent) == ["ab", "cd"]
    agent.rebuild(two=spread("c", "shlx"), three=bug("warning", "d"))
    agent("recheck", "riscv-a")
    agent.rebuild(
        four=bug("hang", "a", says="spins"), five=bug("hang", "b", says="spins"), three=bug("warning", "d")
    )
    agent("run", "--all", "--no-explain", status=1)
    assert causes(agent) == ["a", "b", "c", "d"]


def test_another_compilers_bug_joins_nothing(agent):
    agent.plant(one=bug("crash", "a"), two=bug("crash", "b"))("run", "--all", status=1)
    agent.rebuild("other", three=spread("ab", "shlx"))
    agent("run", "--all", "--cc", "./other", status=1)
    assert causes(agent) == ["a", "b"]


def test_neither_a_related_claim_nor_a_cover_pushes_anybody_out(agent, board):
    agent.plant(one=spread("abc", "shlx"))
    first, second, third = (one["id"] for one in agent.json("run", "--all", status=1)["findings"])
    agent("claim", second, "--agent", "ann")
    edit_by_hand(board, {f"current_tasks/{third}.txt": "mine"})
    agent("claim", first, "--agent", "cy", "--related")
    assert owners(agent) == {"a": "cy", "b": "ann", "c": f"current_tasks/{third}.txt"}


def test_work_gives_up_on_a_whole_cause(agent):
    agent.plant({"agent": "ann"}, one=spread("abc", "shlx"))("run", "--all", status=1)
    assert len(agent.json("work", "--attempts", 1, "--", "true", status=1)["given_up"]) == 1


def test_the_next_cause_is_the_least_like_those_taken_through_its_easiest_finding():
    pair = with_evidence(
        "pair", "k", kind="warning", together=True, units=["fs/p.o", "fs/q.o"], title="WARNING"
    )
    findings = [finding("taken", signature="Oops in f"), finding("alike", signature="Oops in g")]
    findings += [pair, with_evidence("single", "k", kind="hang")]
    board = Board({one.id: one for one in findings}, locks={"fs/taken.c": "a lock"})
    assert [one.id.split("-")[1] for one in free(board, related=False)] == ["single", "pair", "alike"]


def test_marks_chain_within_a_subject():
    findings = [with_evidence("a", "k"), with_evidence("b", "k", "l"), with_evidence("c", "", "l")]
    findings += [with_evidence("d", "k", subject="lua")]
    assert [len(group(findings)[one.id].members) for one in findings] == [3, 3, 3, 1]


def test_bad_rulings_get_one_line(agent, board):
    agent.plant(one=bug("crash", "a"), two=bug("crash", "b"))
    _, second = agent.json("run", "--all", status=1)["findings"]
    for command in ("merge riscv-a nope", "split nope", "defer nope", "explain nope", "reduce nope"):
        agent.refuses(*command.split(), saying="no finding 'nope'")
    agent.refuses("merge", "riscv-a", "riscv-a", saying="two or more different")
    agent.refuses("reduce", "riscv-a", saying="has no test case", status=3)
    path = f"kbisect/findings/{second['id']}.json"
    edit_by_hand(board, {path: git(board, "show", f"kbisect:{path}").replace('"linux"', '"lua"')})
    agent.refuses("merge", "riscv-a", "riscv-b", saying="a cause has one subject")
    edit_by_hand(board, {path.replace("findings", "causes"): "{"})
    agent.refuses("split", "riscv-b", saying="is damaged", status=3)


@pytest.mark.parametrize(
    "rounds", [pytest.param(1, marks=pytest.mark.slow), pytest.param(20, marks=pytest.mark.extended)]
)
def test_sixteen_agents_race_for_three_causes(world, tmp_path, rounds):
    git(tmp_path, "init", "--bare", "board.git")
    bugs = {name: spread(name, name) for name in ("abcde", "fghij", "klmno")}
    agents = [
        Agent(tmp_path / str(n), None).plant({"board": "../board.git", "agent": f"agent{n}"}, **bugs)
        for n in range(16)
    ]
    result = agents[0].json("run", "--all", status=1)
    assert (len(result["findings"]), result["causes"]) == (15, 3)
    for _ in range(rounds):
        answers = at_once(*(partial(agent.json, "next", "--no-hunt") for agent in agents))
        given = [
            (agent, answer["finding"])
            for agent, answer in zip(agents, answers, strict=True)
            if answer["finding"]
        ]
        assert (
            len(given) == len({one["cause"] for _, one in given}) == len(set(owners(agents[0]).values())) == 3
        )
        for agent, one in given:
            agent("release", one["id"])


def test_a_rule_that_raises_is_named_and_its_finding_stands(agent, world):
    agent.plant({"no_explain": True}, one=bug("crash", "a"))
    world.hook = lambda step, *_: step == "examine" and 1 / 0
    result = agent.json("run", "--all", status=1)
    assert result["causes"] == 1 and "a rule failed: ZeroDivisionError" in result["notices"][0]
