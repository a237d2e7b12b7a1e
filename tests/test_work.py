"""Agents at work on one compiler, with a real kernel and real git."""

import json
import os
import sys

import compiler_repo
import plants
import pytest
from harness import Project, git, only, planted_command, wait_until
from plants import NULL_STORE, on_entry

pytestmark = pytest.mark.kernel

BUGS = {
    "crash": plants.CRASH,
    "warning": plants.WARNING,
    "wrong": plants.WRONG_ANSWER,
    "link": plants.LINK_ERROR,
    "compile": plants.COMPILE_ERROR,
    "spread": {
        "fs/timerfd.c": on_entry("do_timerfd_settime", f"\n#ifndef NO_SPREAD\n{NULL_STORE}\n#endif\n"),
        "fs/signalfd.c": on_entry("do_signalfd4", f"\n#ifndef NO_SPREAD\n{NULL_STORE}\n#endif\n"),
    },
}
PROFILE = '[[switches]]\nname = "without spread"\nadd = ["-DNO_SPREAD"]\nis_pass = true\n'

FIXER = """
import os, pathlib, subprocess, sys
assert os.environ["KBISECT_FINDING"] in sys.stdin.read()
assert pathlib.Path(os.environ["KBISECT_BUNDLE"], "brief.md").exists()
source = os.environ["KBISECT_SOURCES"].split()[0]
git = "git -c user.name=fixer -c user.email=fixer@example.com"
for bug in pathlib.Path("bugs").glob("*.json"):
    if source in bug.read_text():
        print(bug.stem, file=open(sys.argv[1], "a"), flush=True)
        push = f"for try in 1 2 3 4 5; do {git} pull -q --rebase && git push -q && break; done"
        fix = f"git rm -q {bug} && {git} commit -qm 'Fix {bug.stem}'"
        subprocess.run(f"{fix} && {push}", shell=True, check=True)
"""


def team_of(size, bugs, tmp_path, cache):
    compiler_repo.create(tmp_path / "first")
    compiler_repo.commit(tmp_path / "first", "Add bugs", **bugs)
    git(tmp_path, "clone", "--bare", "first", "upstream.git")
    (tmp_path / "profile.toml").write_text(PROFILE)
    (tmp_path / "fixer.py").write_text(FIXER)
    agents = []
    for number in range(size):
        git(tmp_path, "clone", "upstream.git", f"agent {number}")
        agent = Project(tmp_path / f"agent {number}", cache)
        shared = {"arch": "riscv", "board": "../upstream.git", "toolchain": "../profile.toml", "jobs": 1}
        agent.configure(
            **shared, **compiler_repo.settings("."), agent=f"agent{number}", update="git pull -q --rebase"
        )
        compiler_repo.build(agent.folder)
        agents.append(agent)
    return agents


@pytest.mark.parametrize(
    "whole", [False, pytest.param(True, marks=pytest.mark.extended)], ids=["some", "all"]
)
def test_four_loops_fix_six_bugs_once_each(tmp_path, cache, whole):
    agents = team_of(4, BUGS, tmp_path, cache)
    scope = [] if whole else only(*(name for files in BUGS.values() for name in files), "lib/math")
    fixer = ["--", sys.executable, tmp_path / "fixer.py", tmp_path / "fixes"]
    loops = [agent.start("work", "--json", *scope, *fixer) for agent in agents]
    results = [loop.communicate() for loop in loops]
    assert [json.loads(output).get("reason") for output, _ in results] == ["clean"] * 4, results
    assert sorted((tmp_path / "fixes").read_text().split()) == sorted(BUGS)
    findings = agents[0].json("list")["findings"]
    assert len(findings) >= 6 and {finding["state"] for finding in findings} == {"fixed"}
    assert all(finding["fixed_commit"] for finding in findings)


def test_only_a_shared_fix_that_breaks_nothing_closes_a_finding(tmp_path, cache):
    bugs = {"crash": plants.CRASH, "compile": plants.COMPILE_ERROR}
    alice, bob = team_of(2, bugs, tmp_path, cache)
    scope = only(*plants.CRASH, *plants.COMPILE_ERROR)
    alice("run", *scope, status=1)

    talker = alice.json(
        "work", "--max-tasks", 1, "--attempts", 2, *scope, "--", "sh", "-c", "cat; echo done", status=1
    )
    [name] = talker["given_up"]
    logs = sorted(alice.folder.glob(".kbisect/work/*.log"))
    assert len(logs) == 2 and "last attempt was not enough" in logs[1].read_text()
    assert "gave up after 2 attempts" in bob("show", name).out
    assert {finding["state"] for finding in bob.json("list")["findings"]} == {"open"}

    def recheck(agent):
        return agent.json("recheck", name)["findings"][0]

    alice("claim", name)
    (alice.folder / "bugs/compile.json").unlink()
    assert "uncommitted" in recheck(alice)["reason"]
    fix = compiler_repo.commit(alice.folder, "Fix the error")
    assert "push it" in recheck(alice)["reason"]
    git(alice.folder, "push")
    assert "not the compiler" in alice("recheck", name, "--cc", planted_command("plan.json")).out
    assert (recheck(alice)["state"], recheck(alice)["fixed_commit"]) == ("fixed", fix)

    assert "which you lack" in bob("run", *scope, status=1).out
    git(bob.folder, "pull")
    assert "out of date" in bob("run", *scope, status=1).out
    assert recheck(bob)["state"] == "fixed"

    clumsy = f"git rm -q bugs/crash.json; git checkout {fix}~ bugs/compile.json"
    told = bob("work", "--max-tasks", 1, "--attempts", 1, *scope, "--", "sh", "-c", clumsy, status=1).err
    assert f"you broke {name}" in told
    assert [finding["id"] for finding in bob.json("gate", *scope, status=1)["findings"]] == [name]
    assert alice.json("gate", *scope)["known"]


def test_a_stale_binary_reopens_nothing(tmp_path, cache):
    bugs = {name: {f"lib/{name}.c": f"say:error: no {name}"} for name in ("sort", "bcd")}
    alice, bob = team_of(2, bugs, tmp_path, cache)
    scope = only("lib/sort.c", "lib/bcd.c")
    bob("run", *scope, status=1)
    compiler_repo.commit(alice.folder, "Fix both", sort=None, bcd=None)
    git(alice.folder, "push")
    alice("recheck")
    git(bob.folder, "pull")
    assert "out of date" in bob("run", *scope, status=1).out
    assert [finding["state"] for finding in bob.json("list")["findings"]] == ["fixed"] * 2


def test_work_keeps_its_lease_alive_and_releases_it_on_a_signal(project):
    project.plant(plants.COMPILE_ERROR, settings={"lease": "2s"})
    command = ["--", "sh", "-c", "touch started; sleep 600"]
    with project.start("work", "--agent", "a", *only("lib/sort.c"), *command) as loop:
        wait_until((project.folder / "started").exists)
        wait_until(lambda: git(project.folder / ".kbisect/board.git", "log", "kbisect").count("renew") > 5)
        loop.terminate()
    assert project.json("list")["findings"][0]["state"] == "open"


def test_next_hunts_then_says_why_there_is_nothing(project):
    project.plant(plants.COMPILE_ERROR)
    scope = only("lib/sort.c", "lib/math")
    assert project.json("next", "--agent", "a", "--no-hunt")["reason"] == "none-known"
    finding = project.json("next", "--agent", "a", *scope)["finding"]
    assert (finding["units"], finding["owner"]) == (["lib/sort.o"], "a")
    assert project.json("next", "--agent", "a")["finding"]["id"] == finding["id"]
    assert project.json("next", "--agent", "b", *scope)["reason"] == "all-claimed"
    [known] = project.json("run", *scope, status=1)["findings"]
    assert (known["known"], known["owner"]) == (True, "a")
    project.plant({})
    assert project.json("next", "--agent", "b", *scope)["reason"] == "all-claimed"
    project("release", finding["id"], "--agent", "a")
    assert project.json("next", "--agent", "b", *scope)["reason"] == "clean"


@pytest.mark.parametrize("rounds", [2, pytest.param(20, marks=pytest.mark.extended)])
def test_sixteen_agents_call_next_at_once(tmp_path, cache, rounds):
    git(tmp_path, "init", "--bare", "board.git")
    agents = [Project(tmp_path / str(number), cache) for number in range(16)]
    names = "attr dcache exec fcntl file inode ioctl libfs namei open pipe select splice stat super sync"
    sources = [f"fs/{name}.c" for name in names.split()]
    files = {source: f"say:error: no {chr(ord('a') + index)}" for index, source in enumerate(sources)}
    for agent in agents:
        agent.plant(files, settings={"board": "../board.git"})
    assert len(agents[0].json("run", *only(*sources), status=1)["findings"]) == 16

    pushes = 0
    names = [f"agent{number // 2}" for number in range(16)]  # each name is used twice
    for _ in range(rounds):
        calls = [
            agent.start("next", "--json", "--no-hunt", "--agent", name)
            for agent, name in zip(agents, names, strict=True)
        ]
        answers = [json.loads(call.communicate()[0]) for call in calls]
        taken = [answer["finding"]["id"] for answer in answers]
        assert len(set(taken)) == 16
        pushes += sum(answer["pushes"] for answer in answers)
        assert [finding["state"] for finding in agents[0].json("list")["findings"]] == ["claimed"] * 16
        for agent, name, finding in zip(agents, names, taken, strict=True):
            agent("release", finding, "--agent", name)
    print(f"{pushes / (16 * rounds):.2f} pushes for each granted claim on {os.cpu_count()} cores")
