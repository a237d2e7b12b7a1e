import os

import pytest
from agents import Agent
from harness import Project, cache_with_shared_baselines
from hypothesis import settings
from scripted import World

from kbisect.base import slots
from kbisect.workflows import targets

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return cache_with_shared_baselines(tmp_path_factory.mktemp("cache"))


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
def world(monkeypatch, tmp_path):
    """Puts the scripted subject in the place of Linux."""
    scripted = World()
    monkeypatch.setattr(targets, "plan_linux", scripted.plan)
    for name in [name for name in os.environ if name.startswith("KBISECT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KBISECT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("KBISECT_DEBUG", "1")
    return scripted


@pytest.fixture
def agent(world, tmp_path):
    return Agent(tmp_path / "my project", tmp_path / "cache")
