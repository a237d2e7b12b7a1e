"""Two CPUs, modules, a network and a disk, under real QEMU."""

import plants
import pytest
from harness import found, only, open_target

from kbisect.engine.probe import Probe

pytestmark = pytest.mark.kernel
extended = pytest.mark.extended
OTHER_ARCHES = [pytest.param(arch, marks=extended) for arch in ("arm64", "x86_64")]
BROAD = {"config": ["broad"]}


@pytest.mark.parametrize("arch", ["riscv", *OTHER_ARCHES])
def test_finds_faults_in_modules_the_network_the_file_system_and_the_second_cpu(project, arch):
    files = plants.IN_A_MODULE | plants.AT_A_MODULES_START | plants.IN_TCP | plants.IN_EXT2
    files |= plants.IN_THE_SECOND_CPU
    project.plant(files, arch, BROAD)
    result = project.json("run", *only(*files, "lib/lzo", "fs/ext2/dir.c"), status=1)
    findings = {" ".join(finding["units"]): finding for finding in result["findings"]}
    # The first CPU waits for the stuck one, or gives up on it, as their turns fall.
    stuck = findings["kernel/cpu.o"]
    assert stuck["kind"] == "hang" or "cpu" in stuck["title"]
    assert [one for one in found(result) if one != (stuck["kind"], "kernel/cpu.o")] == [
        ("crash", "drivers/block/brd.o"),
        ("warning", "lib/test_uuid.o"),
        ("wrong-result", "fs/ext2/ialloc.o"),
        ("wrong-result", "net/ipv4/tcp.o"),
    ]
    assert result["complete"] and "lib/lzo/lzo1x_decompress_safe.o" in result["ran"]
    if stuck["kind"] == "hang":
        assert "notify_cpu_starting" in (project.bundle(stuck) / "backtrace.txt").read_text()
    for unit, function in (("drivers/block/brd.o", "brd_submit_bio"), ("lib/test_uuid.o", "test_uuid_")):
        innermost = (project.bundle(findings[unit]) / "backtrace.txt").read_text().splitlines()[0]
        assert function in innermost and innermost.endswith(unit)
    explained = project.json("explain", findings["drivers/block/brd.o"]["id"])
    assert explained["finding"]["functions"] == ["brd_submit_bio"]


@pytest.mark.parametrize("arch", ["riscv", *OTHER_ARCHES])
def test_a_failure_that_comes_at_only_one_speed_is_neither_a_finding_nor_fixed(project, arch):
    files = plants.AT_ONE_SPEED | plants.AT_TWO_SPEEDS
    project.plant(files, arch, BROAD)
    result = project.json("run", *only(*files), status=1)
    assert found(result) == [("warning", "fs/timerfd.o")] and "fs/eventfd.o" in result["ran"]
    project.plant({"fs/timerfd.c": plants.at_speeds("timerfd_read_iter", "ns == 32")}, arch, BROAD)
    assert "still fails at one speed" in project("recheck", result["findings"][0]["id"], status=3).out


@extended
@pytest.mark.parametrize("arch", ["x86_64", "riscv", "arm64"])
def test_every_check_passes_and_every_boot_is_the_same(project, arch):
    project.plant({}, arch, BROAD)
    runner = open_target(project).runner
    assert all(set(known.stages) <= set(known.passed) for known in runner.references.values())
    assert all(
        {"second-cpu", "cpu-hotplug", "state"} <= set(known.passed) for known in runner.references.values()
    )
    assert sum(function.ran for function in runner.functions) >= 0.45 * len(runner.functions)
    reference = next(iter(runner.references.values()))
    with runner.built(Probe({})) as built:
        boots = [runner.judge.observe(built, runner.judge.efforts[-1], reference) for _ in range(10)]
    assert len({boot.console.partition(b"kbisect: done")[0] for boot in boots}) == 1
    assert runner.judge.compare(boots[0], reference).kind == "pass"
