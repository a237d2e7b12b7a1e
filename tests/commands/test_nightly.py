"""Nights over a real compiler history, on the scripted subject."""

import re
import shutil
import signal
import time
from xml.etree import ElementTree

import compiler_repo
import pytest
from compiler_repo import commit
from harness import git, only
from scripted import OWN, bug

from kbisect.base.errors import Stopped

CRASH = bug("crash", "a")


def groups(night):
    return {
        name: [f["units"] for f in night[name]]
        for name in ("new", "regressed", "fixed", "open")
        if night[name]
    }


def chores(repo, count):
    for number in range(count):
        commit(repo, f"Chore {number}")


def test_nights_clean_broken_fixed_and_broken_again(agent, tmp_path):
    repo, report = tmp_path / "compiler", agent.folder / ".kbisect/report"
    compiler_repo.create(repo)
    git(tmp_path, "init", "--bare", "board.git")
    agent.configure(board=str(tmp_path / "board.git"), **compiler_repo.settings(repo))

    def night(status):
        shutil.rmtree(agent.folder / ".kbisect", ignore_errors=True)  # a new CI machine each night
        return agent.json("nightly", status=status)

    chores(repo, 2)
    assert groups(night(0)) == {}

    git(repo, "switch", "-c", "feature")
    chores(repo, 2)
    culprit = commit(repo, "Add a feature", crash=CRASH)
    chores(repo, 1)
    git(repo, "switch", "main")
    commit(repo, "Break the build", typo={})
    commit(repo, "Mend the build", typo=None)
    git(repo, "merge", "--no-ff", "-m", "Merge the feature", "feature")
    chores(repo, 2)
    second = night(1)
    assert groups(second) == {"new": [["fs/a.o"]]} and second["new"][0]["blamed_commit"] == culprit
    assert ElementTree.parse(report / "junit.xml").find("testsuite").get("failures") == "1"

    night(0)
    unchanged = night(0)
    assert groups(unchanged) == {"open": [["fs/a.o"]]}
    assert (unchanged["compiles"], unchanged["probes"], unchanged["extra_probes"]) == (0, 0, 0)

    commit(repo, "Fix the feature, but not the build", crash=None, typo={})
    assert not night(3)["fixed"]
    commit(repo, "Mend the build again", typo=None)
    assert groups(agent.json("nightly", *only("boot"))) == {}  # out of scope, so left open
    assert groups(night(0)) == {"fixed": [["fs/a.o"]]}

    chores(repo, 3)
    relapse = commit(repo, "Bring it back", crash=CRASH)
    chores(repo, 2)
    last = night(1)
    assert groups(last) == {"regressed": [["fs/a.o"]]} and last["regressed"][0]["blamed_commit"] == relapse

    # Each night that decided has its two points on the chart. The fifth did not.
    page = (report / "index.html").read_text()
    assert last["night"] == 8
    assert [page.count(f"<title>Night {number},") for number in range(1, 9)] == [2, 2, 2, 2, 0, 2, 2, 2]
    assert agent.json("blame", last["regressed"][0]["id"], "--bad", "feature")["commit"] == culprit
    assert not git(repo, "status", "--porcelain", "--ignored") and "\n" not in git(repo, "worktree", "list")


def test_a_private_compiler_closes_nothing_and_a_relapse_within_a_day_is_blamed(agent, tmp_path):
    compiler_repo.create(tmp_path / "upstream")
    commit(tmp_path / "upstream", "Break it", bug=CRASH)
    git(tmp_path, "clone", "--bare", "upstream", "upstream.git")
    git(tmp_path, "clone", "--origin", "team", "upstream.git", agent.folder)
    agent.configure(**compiler_repo.settings("."))
    [finding] = agent.json("nightly", status=1)["new"]

    git(agent.folder, "switch", "-c", "private")
    commit(agent.folder, "Fix it", bug=None)
    assert "stays open" in agent("nightly", "--ref", "private").out
    assert "push it" in agent("recheck").out
    assert "stays open" in agent("nightly", "--cc", "./cc").out
    assert groups(agent.json("nightly")) == {"open": [finding["units"]]}

    git(agent.folder, "push", "team", "private:main")
    assert agent.json("recheck")["findings"][0]["state"] == "fixed"
    assert groups(agent.json("nightly", "--ref", "HEAD~")) == {"open": [finding["units"]]}  # before the fix
    assert agent.states() == {"fs/a.o": "fixed"}
    relapse = commit(agent.folder, "Break it again", bug=CRASH)
    git(agent.folder, "push", "team", "private:main")
    assert agent.json("nightly", status=1)["regressed"][0]["blamed_commit"] == relapse


def test_a_night_closes_a_claimed_finding_and_lists_what_that_uncovers(agent, board):
    [first] = agent.plant(first=bug("compile", "a", line=5)).json("nightly", status=1)["new"]
    agent("claim", first["id"], "--agent", "bob")
    agent.rebuild(other=bug("compile", "a", line=2))
    assert groups(agent.json("nightly", status=1)) == {"new": [["fs/a.o"]], "open": [["fs/a.o"]]}
    agent.rebuild(later=bug("compile", "a", line=9))
    night = agent.json("nightly", status=1)
    assert first["id"] in [finding["id"] for finding in night["fixed"]] and night["new"][0]["follows"]
    assert "current_tasks" not in git(board, "ls-tree", "kbisect")


def test_a_night_finds_what_only_the_own_build_shows(agent):
    night = agent.plant(oops=bug("crash", "a", builder=OWN)).json("nightly", *only("fs"), status=1)
    assert groups(night) == {"new": [["fs/a.o"]]}


def test_one_arch_in_trouble_does_not_lose_the_other(agent):
    agent.rebuild("riscv-cc", error=bug("compile", "a"))
    agent.configure(arch=["arm64", "riscv"], cc="./{arch}-cc")
    night = agent.json("nightly", status=3)
    assert [bool(target["trouble"]) for target in night["targets"]] == [True, False]
    assert groups(night) == {"new": [["fs/a.o"]]}


def test_the_time_limit_stops_cleanly_and_the_next_call_resumes(agent, world):
    def ring(number, _frame):
        raise Stopped(number)

    agent.plant(oops=CRASH)
    world.once("observe", lambda: time.sleep(600))
    before = signal.signal(signal.SIGALRM, ring)
    try:
        stopped = agent.json("nightly", "--time-limit", "1s", status=3)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert stopped["out_of_time"] and groups(stopped) == {}
    resumed = agent.json("nightly", status=1)
    assert (resumed["night"], groups(resumed)) == (1, {"new": [["fs/a.o"]]})


def test_a_first_night_blames_nothing_and_builds_once(agent, tmp_path):
    compiler_repo.create(tmp_path / "cc")
    commit(tmp_path / "cc", "Break it", oops=CRASH)
    chores(tmp_path / "cc", 3)
    agent.configure(
        **compiler_repo.settings(tmp_path / "cc") | {"build": f"echo >>{tmp_path}/builds; sh build.sh"}
    )
    assert not agent.json("nightly", status=1)["new"][0]["blamed_commit"]
    assert (tmp_path / "builds").read_text() == "\n"


def test_an_unproven_blame_says_so_in_every_output(agent, tmp_path):
    compiler_repo.create(tmp_path / "cc")
    agent.configure(**compiler_repo.settings(tmp_path / "cc"))
    agent("nightly")
    commit(tmp_path / "cc", "Break it, and the build", oops=CRASH, typo={})
    commit(tmp_path / "cc", "Mend the build", typo=None)
    outputs = [agent("nightly", status=1).out]
    outputs += [
        (agent.folder / ".kbisect/report" / name).read_text() for name in ("index.html", "summary.md")
    ]
    [finding] = agent.json("list")["findings"]
    outputs += [agent(command, finding["id"]).out for command in ("show", "blame")]
    assert all("not proven" in text for text in outputs)
    assert not finding["blame_proven"] and not agent.json("blame", finding["id"])["proven"]


def test_the_totals_agree_between_the_terminal_and_the_report(agent):
    agent.plant(one=CRASH, two=bug("crash", "x"))("run", "--all", status=1)
    totals = "0 regressed, 1 new, 0 fixed, 0 open, 1 left as they were"
    assert totals in agent("nightly", *only("fs"), status=1).out
    page = (agent.folder / ".kbisect/report/index.html").read_text()
    assert ", ".join(map(" ".join, re.findall(r"<b>(\d+)</b>([a-z ]+)<", page))) == totals
    assert totals in (agent.folder / ".kbisect/report/summary.md").read_text()


@pytest.mark.parametrize("tests", ["oops", "earlier", "later"])
def test_blame_searches_with_the_test_case_and_believes_only_the_real_test(agent, world, tmp_path, tests):
    compiler_repo.create(tmp_path / "cc")
    commit(tmp_path / "cc", "Break something else", earlier=bug("crash", "b", builder="none"))
    chores(tmp_path / "cc", 6)
    culprit = commit(
        tmp_path / "cc", "Break it", oops=CRASH | {"differs": ["f3"], "test_case": "runs", "tests": tests}
    )
    commit(tmp_path / "cc", "Break more", later=bug("crash", "b", builder="none"))
    chores(tmp_path / "cc", 6)
    agent.configure(**compiler_repo.settings(tmp_path / "cc"))
    [finding] = agent.json("nightly", *only("fs/a.c"), status=1)["new"]
    compiles = world.count("compile")
    result = agent.json("blame", finding["id"])
    assert (result["commit"], result["proven"]) == (culprit, True)
    assert world.count("check") > 2 and (tests != "oops" or world.count("compile") - compiles <= 3)
