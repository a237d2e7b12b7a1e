import os
from collections import defaultdict

import pytest
from agents import Agent, MemoryBranch
from harness import Project, cache_with_shared_baselines, git
from hypothesis import settings
from scripted import World

from kbisect.base import slots
from kbisect.explain.evidence import rules
from kbisect.wiring import board as board_wiring
from kbisect.wiring import targets

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """One for all of a run's workers, so that each baseline is proven once and its lanes are shared."""
    top = tmp_path_factory.getbasetemp()
    return cache_with_shared_baselines((top.parent if "PYTEST_XDIST_WORKER" in os.environ else top) / "cache")


@pytest.fixture
def project(request, tmp_path):
    """Only kernel tests can see the kept baselines."""
    is_kernel_test = request.node.get_closest_marker("kernel")
    return Project(
        tmp_path / "my project", request.getfixturevalue("cache") if is_kernel_test else tmp_path / "cache"
    )


@pytest.fixture(autouse=True)
def no_job_limit(monkeypatch):
    """A limit that one test sets, or a forked one shares, must not reach the next."""
    monkeypatch.setattr(slots, "_current", None)
    slots._jobserver.cache_clear()


@pytest.fixture
def clean_environment(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("KBISECT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KBISECT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("KBISECT_DEBUG", "1")


@pytest.fixture
def world(monkeypatch, clean_environment):
    """Puts the scripted subject in the place of Linux. A board that the settings name is real git."""
    scripted, local, real = World(), defaultdict(MemoryBranch), board_wiring.Branch
    monkeypatch.setattr(targets, "linux_config", scripted.plan)
    monkeypatch.setattr(targets, "checker_for", scripted.checker)
    monkeypatch.setattr(
        board_wiring, "Branch", lambda url, *more: local[url] if "/.kbisect/" in url else real(url, *more)
    )
    monkeypatch.setattr(rules, "evidence_from_objects", lambda one: one.examiner.planted_evidence(one.case))
    return scripted


@pytest.fixture
def agent(world, tmp_path):
    return Agent(tmp_path / "my project", tmp_path / "cache")


@pytest.fixture
def user(clean_environment, tmp_path):
    """Runs commands in this process, with nothing scripted."""
    return Agent(tmp_path / "my project", tmp_path / "cache")


@pytest.fixture
def board(tmp_path, monkeypatch, agent):
    """Gives every agent a real board."""
    git(tmp_path, "init", "--bare", "board.git")
    monkeypatch.setenv("KBISECT_BOARD", str(tmp_path / "board.git"))
    return tmp_path / "board.git"
