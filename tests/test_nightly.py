"""Nights over a real compiler history, on a real kernel."""

import shutil
from xml.etree import ElementTree

import compiler_repo
import plants
import pytest
from compiler_repo import commit
from harness import Project, git, only

pytestmark = pytest.mark.kernel

SCOPE = only(*plants.CRASH, "lib/math")


def groups(night):
    return {
        name: [f["units"] for f in night[name]]
        for name in ("new", "regressed", "fixed", "open")
        if night[name]
    }


def chores(repo, count):
    for number in range(count):
        commit(repo, f"Chore {number}")


def test_four_nights_clean_broken_fixed_and_broken_again(project, tmp_path):
    repo = tmp_path / "compiler"
    compiler_repo.create(repo)
    git(tmp_path, "init", "--bare", "board.git")
    settings = {"arch": "riscv", "board": str(tmp_path / "board.git"), **compiler_repo.settings(repo)}
    settings["toolchain"] = str(tmp_path / "no-switches.toml")
    (tmp_path / "no-switches.toml").touch()
    project.configure(**settings)

    def night(status):
        shutil.rmtree(project.folder / ".kbisect", ignore_errors=True)  # a new CI machine each night
        return project.json("nightly", *SCOPE, status=status)

    chores(repo, 2)
    assert groups(night(0)) == {}

    git(repo, "switch", "-c", "feature")
    chores(repo, 2)
    culprit = commit(repo, "Add a feature", crash=plants.CRASH)
    chores(repo, 1)
    git(repo, "switch", "main")
    commit(repo, "Break the build", typo="{")
    commit(repo, "Mend the build", typo=None)
    git(repo, "merge", "--no-ff", "-m", "Merge the feature", "feature")
    chores(repo, 2)
    second = night(1)
    assert groups(second) == {"new": [["fs/pipe.o"]]}
    assert second["new"][0]["blamed_commit"] == culprit
    assert (
        ElementTree.parse(project.folder / ".kbisect/report/junit.xml").find("testsuite").get("failures")
        == "1"
    )

    unchanged = night(0)
    assert groups(unchanged) == {"open": [["fs/pipe.o"]]}
    assert (unchanged["compiles"], unchanged["probes"], unchanged["extra_probes"]) == (0, 0, 0)

    commit(repo, "Fix the feature, but not the build", crash=None, typo="{")
    assert not night(3)["fixed"]
    commit(repo, "Mend the build again", typo=None)
    assert groups(project.json("nightly", *only("lib/math"))) == {}  # out of scope, so left open
    assert groups(night(0)) == {"fixed": [["fs/pipe.o"]]}

    chores(repo, 3)
    relapse = commit(repo, "Bring it back", crash=plants.CRASH)
    chores(repo, 2)
    last = night(1)
    assert groups(last) == {"regressed": [["fs/pipe.o"]]}
    assert last["regressed"][0]["blamed_commit"] == relapse
    assert (
        last["night"] == 7
        and (project.folder / ".kbisect/report/index.html").read_text().count("<circle") == 12
    )
    assert project.json("blame", last["regressed"][0]["id"], "--bad", "feature")["commit"] == culprit
    assert (
        not git(repo, "status", "--porcelain", "--ignored") and git(repo, "worktree", "list").count("\n") == 0
    )


def test_a_private_compiler_closes_nothing_and_a_relapse_within_a_day_is_blamed(project, tmp_path):
    compiler_repo.create(tmp_path / "upstream")
    commit(tmp_path / "upstream", "Break it", bug=plants.COMPILE_ERROR)
    git(tmp_path, "clone", "--bare", "upstream", "upstream.git")
    git(tmp_path, "clone", "--origin", "team", "upstream.git", project.folder)
    project.configure(arch="riscv", **compiler_repo.settings("."))
    scope = only("lib/sort.c")
    [finding] = project.json("nightly", *scope, status=1)["new"]

    git(project.folder, "switch", "-c", "private")
    commit(project.folder, "Fix it", bug=None)
    assert "stays open" in project("nightly", "--ref", "private", *scope).out
    assert "stays open" in project("nightly", "--cc", "{triple}-gcc -O2", *scope).out
    assert "push it" in project("recheck").out
    assert groups(project.json("nightly", *scope)) == {"open": [finding["units"]]}

    git(project.folder, "push", "team", "private:main")
    assert project.json("recheck")["findings"][0]["state"] == "fixed"
    relapse = commit(project.folder, "Break it again", bug=plants.COMPILE_ERROR)
    git(project.folder, "push", "team", "private:main")
    assert project.json("nightly", *scope, status=1)["regressed"][0]["blamed_commit"] == relapse


def test_one_arch_in_trouble_does_not_lose_the_other(project):
    project.plant(plants.COMPILE_ERROR, ["arm64", "riscv"])
    (project.folder / "riscv-cc").symlink_to(shutil.which("false"))
    night = project.json("nightly", "--cc", "./{arch}-cc", *only("lib/sort.c"), status=3)
    assert [bool(target["trouble"]) for target in night["targets"]] == [True, False]
    assert groups(night) == {"new": [["lib/sort.o"]]}


def test_the_time_limit_stops_cleanly_and_the_next_call_resumes(tmp_path, cache):
    project = Project(tmp_path, cache)
    project.plant({"lib/sort.c": "hang"}, settings={"compile_timeout": 10})
    stopped = project.json("nightly", "--time-limit", "3s", *only("lib/sort.c"), status=3)
    assert not stopped["complete"] and groups(stopped) == {}
    resumed = project.json("nightly", *only("lib/sort.c"), status=1)
    assert (resumed["night"], groups(resumed)) == (1, {"new": [["lib/sort.o"]]})
