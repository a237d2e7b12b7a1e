"""A real Dask scheduler and two workers on loopback."""

import json
import subprocess
import sys
from contextlib import ExitStack

import plants
import pytest
from distributed import Client
from harness import TESTS, Project, found, only, wait_until

pytestmark = pytest.mark.kernel


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as stack:

        def start(*arguments):
            argv = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
            argv += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", tmp_path / "scheduler.json"]
            child = stack.enter_context(subprocess.Popen(argv, cwd=tmp_path, stderr=subprocess.DEVNULL))
            stack.callback(child.kill)
            return child

        start("scheduler", "--port", "0")
        workers = [start("worker", "--no-nanny", "--nthreads", "1") for _ in range(2)]
        with Client(scheduler_file=str(tmp_path / "scheduler.json")) as client:
            client.wait_for_workers(2, timeout=120)
            yield client, workers


def test_a_cluster_gives_the_local_findings_though_a_worker_is_killed(project, cluster, tmp_path):
    client, workers = cluster
    files = plants.CRASH | plants.WARNING | plants.COMPILE_ERROR
    sample = only(*files, "lib/math")
    project.plant(files)
    local = project.json("run", *sample, status=1)

    remote = Project(tmp_path / "remote", project.cache)
    remote.plant(files)
    with remote.start("run", "--json", "--no-cache", "--scheduler", client.scheduler.address, *sample) as run:
        wait_until(
            lambda: any("probe:" in log.read_text() for log in remote.folder.glob(".kbisect/runs/*/log.txt"))
        )
        wait_until(lambda: all(client.processing().values()))
        workers[0].kill()
        output, errors = run.communicate()
    assert run.returncode == 1, errors
    assert found(json.loads(output)) == found(local) != []

    # A worker whose compiler is not the client's is refused.
    (remote.folder / "no-switches.toml").write_text('variables = ["PASSES"]')
    remote.env["PASSES"] = "only here"
    remote.refuses(
        "run", "--scheduler", client.scheduler.address, *sample, saying="different candidate", status=3
    )


def test_a_project_is_probed_on_a_cluster(project, cluster):
    options = (
        "--project",
        TESTS.parent / "examples/stats",
        "--test",
        "./check",
        "--cc",
        "gcc -ffinite-math-only",
    )
    result = project.json("run", *options, "--scheduler", cluster[0].scheduler.address, status=1)
    assert (found(result), result["findings"][0]["functions"]) == (
        [("wrong-result", "parse.o")],
        ["drop_missing"],
    )


def test_an_unreachable_scheduler_is_exit_3(project):
    project.plant({})
    project.refuses("run", "--scheduler", "tcp://127.0.0.1:1", saying="no Dask scheduler answers", status=3)
