"""Bisecting a real git history."""

import compiler_repo
import pytest
from compiler_repo import commit
from harness import git

from kbisect.workflows.blame import bisect
from kbisect.workflows.repository import CompilerRepo
from kbisect.workflows.settings import Settings


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    commits = [compiler_repo.create(folder / "cc")] + [commit(folder / "cc", f"Main {n}") for n in range(4)]
    git(folder / "cc", "switch", "-c", "side", commits[2])
    commits += [commit(folder / "cc", f"Side {n}") for n in range(4)]
    git(folder / "cc", "switch", "main")
    git(folder / "cc", "merge", "--no-ff", "-m", "Merge", "side")
    commits += [git(folder / "cc", "rev-parse", "HEAD"), commit(folder / "cc", "Last")]
    return CompilerRepo(Settings(folder=str(folder), repo=str(folder / "cc"))), commits


def test_finds_any_culprit_on_either_side_of_a_merge(history):
    repo, commits = history
    for culprit in commits:
        result = bisect(repo, commits[-1], [], lambda tested, culprit=culprit: repo.contains(tested, culprit))
        assert (result.commit, result.untestable) == (culprit, ())


def test_says_so_when_a_commit_that_does_not_build_could_be_the_one(history):
    repo, commits = history
    result = bisect(
        repo, commits[-1], [commits[0]], lambda c: None if c == commits[6] else repo.contains(c, commits[6])
    )
    assert (result.commit, result.untestable) == (commits[7], (commits[6],))
    assert bisect(repo, commits[-1], [], lambda _: False).commit == ""
