"""Agents at work on one compiler, with real git and the scripted subject."""

import os
import sys
from functools import partial

import compiler_repo
import pytest
from agents import Agent, at_once, team_of
from harness import git, only
from scripted import UNITS, bug

from kbisect.agents import work
from kbisect.commands import next as next_

CRASH, ERROR = bug("crash", "a"), bug("compile", "b", "c")

FIXER = """
import os, pathlib, subprocess, sys
assert os.environ["KBISECT_FINDING"] in sys.stdin.read()
assert pathlib.Path(os.environ["KBISECT_BUNDLE"], "brief.md").exists()
source = os.environ["KBISECT_SOURCES"].split()[0]
git = "git -c user.name=fixer -c user.email=fixer@example.com"
for bug in pathlib.Path("bugs").glob("*.json"):
    if source[:-1] in bug.read_text():
        print(bug.stem, file=open(sys.argv[1], "a"), flush=True)
        push = f"for try in 1 2 3 4 5; do {git} pull -q --rebase && git push -q && break; done"
        fix = f"git rm -q {bug} && {git} commit -qm 'Fix {bug.stem}'"
        subprocess.run(f"{fix} && {push}", shell=True, check=True)
"""


@pytest.fixture
def team(world, tmp_path, monkeypatch):
    monkeypatch.setattr(work, "FIRST_WAIT_SECONDS", 0.2)
    return partial(team_of, folder=tmp_path, cache=tmp_path / "cache")


def test_four_loops_fix_six_bugs_once_each(team, tmp_path):
    bugs = {
        "crash": CRASH,
        "compile": ERROR,
        "warning": bug("warning", "d"),
        "wrong": bug("wrong-result", "e"),
        "link": bug("link", "f"),
        "spread": bug("crash", "g", "h", needs=1, cure="-fno-gvn"),
    }
    agents = team(4, **bugs)
    (tmp_path / "fixer.py").write_text(FIXER)
    fixer = ["--", sys.executable, "-S", tmp_path / "fixer.py", tmp_path / "fixes"]
    results = at_once(*(partial(agent.json, "work", *fixer) for agent in agents))
    assert [result["reason"] for result in results] == ["clean"] * 4
    assert sorted((tmp_path / "fixes").read_text().split()) == sorted(bugs)
    findings = agents[0].json("list")["findings"]
    assert len(findings) >= 6 and {finding["state"] for finding in findings} == {"fixed"}
    assert all(finding["fixed_commit"] for finding in findings)


def test_only_a_shared_fix_that_breaks_nothing_closes_a_finding(team):
    alice, bob = team(2, crash=CRASH, compile=ERROR)
    alice("run", "--all", status=1)

    talker = alice.json(
        "work", "--max-tasks", 1, "--attempts", 2, "--", "sh", "-c", "cat; echo done", status=1
    )
    [name] = talker["given_up"]
    logs = sorted(alice.folder.glob(".kbisect/work/*.log"))
    assert len(logs) == 2 and "last attempt was not enough" in logs[1].read_text()
    assert "gave up after 2 attempts" in bob("show", name).out
    assert set(bob.states().values()) == {"open"}

    def recheck(agent):
        return agent.json("recheck", name)["findings"][0]

    alice("claim", name)
    (alice.folder / "bugs/compile.json").unlink()
    assert "uncommitted" in recheck(alice)["reason"]
    fix = compiler_repo.commit(alice.folder, "Fix the error")
    assert "push it" in recheck(alice)["reason"]
    git(alice.folder, "push")
    alice.rebuild("other")
    assert "not the compiler" in alice("recheck", name, "--cc", "./other").out
    (alice.folder / "other").unlink()
    assert (recheck(alice)["state"], recheck(alice)["fixed_commit"]) == ("fixed", fix)

    assert "which you lack" in bob("run", "--all", status=1).out
    assert name in bob.json("gate", "--all")["known"]
    git(bob.folder, "pull")
    assert "out of date" in bob("run", "--all", status=1).out
    assert recheck(bob)["state"] == "fixed"

    clumsy = f"git rm -q bugs/crash.json; git checkout {fix}~ bugs/compile.json"
    told = bob("work", "--max-tasks", 1, "--attempts", 1, "--", "sh", "-c", clumsy, status=1).err
    assert f"you broke {name}" in told
    assert [finding["id"] for finding in bob.json("gate", "--all", status=1)["findings"]] == [name]
    assert "the team does not have" in bob("run", "--all", status=1).out
    assert bob.states() == {"fs/a.o": "open", "fs/b.o fs/c.o": "fixed"}


def test_a_stale_binary_reopens_nothing(team):
    alice, bob = team(2, one=bug("compile", "a"), two=bug("compile", "b"))
    bob("run", "--all", status=1)
    compiler_repo.commit(alice.folder, "Fix both", one=None, two=None)
    git(alice.folder, "push")
    alice("recheck")
    git(bob.folder, "pull")
    assert "out of date" in bob("run", "--all", status=1).out
    assert bob.states() == {"fs/a.o": "fixed", "fs/b.o": "fixed"}


def test_a_compiler_older_than_the_bug_or_that_moves_closes_nothing(team, world):
    alice, bob = team(2)
    compiler_repo.commit(alice.folder, "Break it", crash=CRASH)
    git(alice.folder, "push")
    compiler_repo.build(alice.folder)
    alice("run", "--all", status=1)
    assert "which you lack" in bob("recheck").out
    assert bob.json("next", "--no-hunt")["reason"] == "none-known"

    compiler_repo.commit(alice.folder, "Fix it", crash=None)
    git(alice.folder, "push")
    world.once("compile", lambda: git(alice.folder, "checkout", "HEAD~"))
    assert "moved during the test" in alice("recheck").out
    assert alice.states() == {"fs/a.o": "open"}


def test_work_keeps_its_lease_alive_and_releases_it_at_the_end(agent, board):
    agent.plant({"lease": "1s", "agent": "a"}, error=ERROR)
    renewed = 'until [ "$(git -C ../board.git log kbisect | grep -c renew)" -ge 2 ]; do sleep 0.1; done'
    result = agent.json(
        "work", "--max-tasks", 1, "--attempts", 1, "--", "timeout", 60, "sh", "-c", renewed, status=1
    )
    assert git(board, "log", "kbisect").count("renew") >= 2
    assert len(result["given_up"]) == 1 and set(agent.states().values()) == {"open"}


def test_next_hunts_then_says_why_there_is_nothing(agent):
    agent.plant(error=bug("compile", "a"))
    assert agent.json("next", "--agent", "a", "--no-hunt")["reason"] == "none-known"
    finding = agent.json("next", "--agent", "a")["finding"]
    assert (finding["units"], finding["owner"]) == (["fs/a.o"], "a")
    assert agent.json("next", "--agent", "a")["finding"]["id"] == finding["id"]
    assert agent.json("next", "--agent", "b")["reason"] == "all-claimed"
    [known] = agent.json("run", "--all", status=1)["findings"]
    assert (known["known"], known["owner"]) == (True, "a")
    agent.rebuild()
    assert agent.json("next", "--agent", "b")["reason"] == "all-claimed"
    assert "only a, who holds the claim" in agent("recheck", "--agent", "b").out
    agent("release", finding["id"], "--agent", "a")
    assert agent.json("next", "--agent", "b")["reason"] == "clean"


def test_next_is_not_clean_when_nothing_was_tested(agent):
    result = agent.plant(same=bug("oracle", "x", "y")).json("next", "--agent", "a", *only("boot"))
    assert result["reason"] == "none-known" and "not tested" in result["notices"][0]


@pytest.mark.parametrize(
    "rounds", [pytest.param(1, marks=pytest.mark.slow), pytest.param(20, marks=pytest.mark.extended)]
)
def test_sixteen_agents_call_next_at_once(world, tmp_path, rounds):
    git(tmp_path, "init", "--bare", "board.git")
    bugs = {name[3]: bug("compile", name[3]) for name in UNITS[:16]}
    agents = [
        # Each name is used twice.
        Agent(tmp_path / str(n), None).plant({"board": "../board.git", "agent": f"agent{n // 2}"}, **bugs)
        for n in range(16)
    ]
    assert len(agents[0].json("run", "--all", status=1)["findings"]) == 16

    pushes = 0
    for _ in range(rounds):
        answers = at_once(*(partial(agent.json, "next", "--no-hunt") for agent in agents))
        taken = [answer["finding"]["id"] for answer in answers]
        assert len(set(taken)) == 16 and list(agents[0].states().values()) == ["claimed"] * 16
        pushes += sum(answer["pushes"] for answer in answers)
        for agent, finding in zip(agents, taken, strict=True):
            agent("release", finding)
    assert list(agents[0].states().values()) == ["open"] * 16
    print(f"{pushes / (16 * rounds):.2f} pushes for each granted claim on {os.cpu_count()} cores")


@pytest.mark.parametrize("related", [False, True])
def test_a_bug_that_was_fixed_during_the_hunt_is_not_handed_out_again(team, world, tmp_path, related):
    alice, bob = team(2, spread=bug("crash", "g", "h", needs=1, **({"cure": "-fno-gvn"} if related else {})))
    alice("run", *only("fs/h.c"), status=1)
    alice("next")

    def alice_fixes_it():
        compiler_repo.commit(alice.folder, "Fix it", spread=None)
        git(alice.folder, "push")
        alice("recheck")

    world.once("compile", alice_fixes_it)
    if related:
        assert "whose fix you lack" in " ".join(bob.json("next", *only("fs/g.c"))["notices"])
    assert bob.json("work", *only("fs/g.c"), "--", "touch", tmp_path / "called")["reason"] == "clean"
    assert not (tmp_path / "called").exists() and set(bob.states().values()) == {"fixed"}


def test_work_goes_on_after_what_it_saw_last_was_fixed(team):
    alice, bob = team(2, crash=CRASH)
    alice("next")

    def fix_after_the_last_hunt(self, arch, fraction, hunt=next_.Assigner._hunt):
        found_nothing = hunt(self, arch, fraction)
        if fraction == 1 and (alice.folder / "bugs/crash.json").exists():
            compiler_repo.commit(alice.folder, "Fix it", crash=None)
            git(alice.folder, "push")
            alice("recheck")
        return found_nothing

    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(next_.Assigner, "_hunt", fix_after_the_last_hunt)
        assert bob.json("work", "--", "true")["reason"] == "clean"


def test_a_fix_that_was_built_and_then_stashed_closes_nothing(team, world):
    [agent] = team(1, crash=CRASH)
    agent("run", "--all", status=1)
    (agent.folder / "bugs/crash.json").unlink()
    world.once("compile", lambda: git(agent.folder, "stash"))
    assert "uncommitted" in agent("recheck").out and agent.states() == {"fs/a.o": "open"}


def test_a_wrapper_that_may_hide_an_old_binary_reopens_nothing_until_it_is_built(team):
    [agent] = team(1, crash=CRASH)
    agent.configure(**compiler_repo.settings(".") | {"cc_files": []})
    agent("run", "--all", status=1)
    for subject, crash in (("Fix it", None), ("Break it", CRASH)):
        compiler_repo.commit(agent.folder, subject, crash=crash)
        git(agent.folder, "push")
        if not crash:
            agent("recheck")
    compiler_repo.build(agent.folder)
    assert "out of date" in agent("run", "--all", status=1).out and agent.states() == {"fs/a.o": "fixed"}
    assert agent.json("recheck", "riscv-a", status=1)["findings"][0]["state"] == "open"


def test_an_agent_that_makes_the_compiler_unusable_is_told_so(team):
    [agent] = team(1, crash=CRASH)
    told = agent(
        "work", "--max-tasks", 1, "--attempts", 2, "--", "sh", "-c", "echo 'rm -f cc' >build.sh", status=1
    ).err
    assert told.count("can no longer be used") == 2
