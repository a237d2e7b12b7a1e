"""Signals, full disks, rival runs and a busy machine, on a real kernel."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import plants
import pytest
from harness import (
    TESTS,
    Project,
    cache_with_shared_baselines,
    children_of,
    found,
    only,
    open_target,
    planted_command,
    processes_naming,
    wait_until,
)

from kbisect.engine.objects import mix_of
from kbisect.engine.probe import Probe

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_a_signal_leaves_no_compiler_and_no_qemu(project, number):
    for files, program in (
        ({"kernel/fork.c": "hang"}, project.folder / "plan.json"),
        (plants.EARLY_HANG, "-kernel"),
    ):
        project.plant(files)
        with project.start("run", "--no-cache", *only("kernel/fork.c", "lib/bcd.c")) as run:
            children = wait_until(lambda: children_of(run.pid) & set(processes_naming(program)))  # noqa: B023
            run.send_signal(number)
            assert "Traceback" not in run.communicate()[1]
        assert run.returncode == (-number if number == signal.SIGKILL else 128 + number)
        wait_until(lambda: not children & set(processes_naming(program)), seconds=20)  # noqa: B023
    if number == signal.SIGKILL:
        assert found(project.json("run", *only("kernel/fork.c", "lib/bcd.c"), status=1)) == [
            ("hang", "kernel/fork.o")
        ]


def test_a_full_disk_is_no_finding_and_is_not_remembered(project):
    full = project.folder / "full"
    (project.folder / "cc").write_text(
        f'#!/bin/sh\n[ -e "{full}" ] && exec cp /bin/sh /dev/full\nexec riscv64-linux-gnu-gcc "$@" -O2\n'
    )
    (project.folder / "cc").chmod(0o755)
    run = ["run", "--arch", "riscv", "--cc", "./cc", *only("lib/math/gcd.c")]
    full.touch()
    project.refuses(*run, saying="is full", status=3)
    full.unlink()
    project(*run)


def test_work_releases_its_claim_on_a_signal(project):
    project.plant(plants.COMPILE_ERROR)
    with project.start(
        "work", "--agent", "a", *only("lib/sort.c"), "--", "sh", "-c", "touch started; sleep 600"
    ) as loop:
        wait_until((project.folder / "started").exists)
        assert project.json("list")["findings"][0]["state"] == "claimed"
        loop.terminate()
    assert project.json("list")["findings"][0]["state"] == "open"


def test_the_time_limit_ends_a_compile_under_way(project):
    project.plant({"lib/sort.c": "hang"})
    assert project.json("nightly", "--time-limit", "3s", *only("lib/sort.c", "lib/bcd.c"), status=3)[
        "out_of_time"
    ]
    assert not processes_naming(project.folder / "plan.json")


def test_patterns_that_do_nothing_are_named(project):
    project.plant({}, settings={"pinned": ["arch/x86/boot", "arch/riscv/boots"]})
    [notice] = project.json("run", *only("lib/bcd.c"))["notices"]
    assert "'arch/riscv/boots' matches no unit" in notice
    project.refuses("run", *only("arch/riscv/lib/strlen.S"), saying="add --asm")


# An oracle that takes its objects from a finished baseline, so that real Kbuild runs cold in seconds.
QUICK_ORACLE = """#!/bin/sh
for word; do
    case $word in -Wp,-MMD,*) depfile=${{word#-Wp,-MMD,}};; esac
    [ "$before" = -o ] && output=$word; before=$word
done
case $output in init/version*) ;; *.o) if [ -n "$depfile" ] && [ -f "{tree}/$output" ]; then
    echo "$output" >>"{calls}"; echo "$output: $word" >"$depfile"; exec cp "{tree}/$output" "$output"
fi;; esac
exec riscv64-linux-gnu-gcc "$@"
"""


@pytest.mark.extended
def test_a_killed_baseline_resumes_and_two_runs_share_it(project, tmp_path):
    project.plant({})
    tree = open_target(project).runner.subject.baseline.tree
    cold = Project(project.folder, cache_with_shared_baselines(tmp_path / "cold"))
    (cold.cache / "v1/baselines").unlink()
    calls, oracle = tmp_path / "calls", tmp_path / "oracle"
    oracle.write_text(QUICK_ORACLE.format(tree=tree, calls=calls))
    oracle.chmod(0o755)
    calls.touch()
    run = ["run", "--oracle", oracle, "--json"]
    cold.refuses(*run, *only("fs/pipes.c"), saying="matches nothing")
    assert not calls.read_text().count("init/main.o")

    with cold.start(*run, *only("lib/math/gcd.c")) as killed:
        wait_until(lambda: len(calls.read_text().split()) > 150)
        killed.kill()
    rivals = [cold.start(*run, *only("lib/math/gcd.c")) for _ in range(2)]
    assert [json.loads(rival.communicate()[0])["passed"] for rival in rivals] == [1, 1]
    built = [name for name in calls.read_text().split() if not name.startswith("scripts/")]
    assert len(set(built)) > 500 and len(built) - len(set(built)) <= os.cpu_count() + 2
    assert len(list(cold.cache.glob("v1/baselines/*"))) == 1


def test_the_baseline_is_never_written_to(project):
    project.plant(plants.WARNING, "x86")  # x86 has objtool tails
    tree = open_target(project).runner.subject.baseline.tree

    def state():
        return {path: path.lstat().st_ctime_ns for path in tree.rglob("*")}

    before = state()
    project("run", "--no-cache", *only(*plants.WARNING), status=1)
    assert state() == before


@pytest.mark.parametrize("arch", ["riscv", "arm64", "x86_64"])
@pytest.mark.parametrize("boots", [6, pytest.param(50, marks=pytest.mark.extended)])
def test_verdicts_are_equal_on_a_busy_machine(project, arch, boots):
    project.plant({}, arch)
    rivals = len(os.sched_getaffinity(0)) + 1
    target = open_target(project, jobs=rivals)
    mix = mix_of(target.objects.compile(["fs/stat.o", "mm/util.o"]))
    with ThreadPoolExecutor(rivals) as threads:
        verdicts = list(threads.map(target.runner.run, [Probe(mix)] * boots))
    assert {verdict.kind for verdict in verdicts} == {"pass"}
    assert all(verdict == verdicts[0] for verdict in verdicts)


def test_a_wheel_installed_elsewhere_finds_its_data(project, tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, TESTS.parent], check=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    project.env["PYTHONPATH"] = str(tmp_path / "site")
    result = project.json("run", "--arch", "riscv", *only("lib/math/int_sqrt.c"))
    assert str(tmp_path / "site") in result["tools"]["candidate"]
    project("report")
    project("init", "--cc", planted_command("plan.json"))
