import pytest
from harness import Project, cache_with_shared_baselines
from hypothesis import settings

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
