"""Repositories as people really have them."""

import compiler_repo
import pytest
from compiler_repo import commit
from harness import git
from scripted import bug

CRASH = bug("crash", "a")


def configured(monkeypatch, tmp_path, text):
    (tmp_path / "gitconfig").write_text(text)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))


def two_nights(agent, repo):
    agent("nightly")
    culprit = commit(repo, "Break it", oops=CRASH)
    commit(repo, "A chore")
    return culprit, agent.json("nightly", status=1)


def test_sha256_works_for_the_board_and_the_compiler(agent, tmp_path):
    git(tmp_path, "init", "--bare", "--object-format=sha256", "board.git")
    git(tmp_path, "init", "--object-format=sha256", "cc")
    compiler_repo.create(tmp_path / "cc")
    agent.configure(board="../board.git", **compiler_repo.settings(tmp_path / "cc"))
    culprit, night = two_nights(agent, tmp_path / "cc")
    assert len(culprit) == 64 and night["new"][0]["blamed_commit"] == culprit


def test_a_shallow_repository_is_tested_and_blames_nothing(agent, tmp_path):
    compiler_repo.create(tmp_path / "full")
    commit(tmp_path / "full", "A chore")
    git(tmp_path, "clone", "--depth=1", f"file://{tmp_path}/full", "cc")
    git(tmp_path / "cc", "remote", "remove", "origin")
    agent.configure(**compiler_repo.settings(tmp_path / "cc"))
    _, night = two_nights(agent, tmp_path / "cc")
    assert not night["new"][0]["blamed_commit"] and "git fetch --unshallow" in night["notices"][0]
    agent.refuses("blame", night["new"][0]["id"], saying="is shallow")


def test_a_shallow_checkout_gets_its_history_from_upstream(agent, tmp_path):
    compiler_repo.create(tmp_path / "full")
    culprit = commit(tmp_path / "full", "Break it", oops=CRASH)
    commit(tmp_path / "full", "A chore")
    git(tmp_path, "clone", "--depth=1", f"file://{tmp_path}/full", "cc")
    agent.configure(**compiler_repo.settings(tmp_path / "cc"))
    assert agent.json("blame", agent.json("nightly", status=1)["new"][0]["id"])["commit"] == culprit


def test_the_private_clone_has_the_submodules(agent, tmp_path):
    compiler_repo.create(tmp_path / "part")
    compiler_repo.create(tmp_path / "cc")
    git(tmp_path / "cc", "-c", "protocol.file.allow=always", "submodule", "add", "../part")
    commit(tmp_path / "cc", "Take the build from a submodule")
    agent.configure(**compiler_repo.settings(tmp_path / "cc") | {"build": "sh part/build.sh"})
    assert agent.json("nightly")["complete"]


@pytest.mark.parametrize("damaged", ["HEAD", "objects/??/*"])
def test_a_damaged_private_clone_is_made_again_and_the_users_checkout_is_left_alone(agent, damaged):
    compiler_repo.create(agent.folder)
    agent.configure(**compiler_repo.settings("."))
    agent("nightly")
    for path in agent.folder.glob(f".kbisect/compiler/.git/{damaged}"):
        path.unlink()
        path.touch()
    (agent.folder / "build.sh").write_text("work in progress")
    assert agent.json("nightly")["complete"]
    assert (agent.folder / "build.sh").read_text() == "work in progress"


def test_safe_bare_repository_stops_no_board_and_is_named_for_a_compiler(agent, tmp_path, monkeypatch):
    compiler_repo.create(tmp_path / "cc")
    git(tmp_path, "clone", "--bare", "cc", "cc.git")
    configured(monkeypatch, tmp_path, "[safe]\nbareRepository = explicit\n")
    agent.plant({"board": "../cc.git"}, oops=CRASH)("run", "--all", status=1)
    assert agent.states() == {"fs/a.o": "open"}
    agent.configure(**compiler_repo.settings(tmp_path / "cc.git"))
    agent.refuses("nightly", saying="git config --global safe.bareRepository all")


def test_dubious_ownership_is_named_with_its_cure(agent, tmp_path, monkeypatch):
    compiler_repo.create(tmp_path / "cc")
    git(tmp_path, "init", "--bare", "board.git")
    configured(monkeypatch, tmp_path, "")
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    agent.configure(board="../board.git", **compiler_repo.settings(tmp_path / "cc"))
    agent.refuses("list", saying=f"--add safe.directory {tmp_path}/board.git", status=3)
    agent.refuses("nightly", saying=f"--add safe.directory {tmp_path}/cc")
