"""What an agent waits for: the first finding, each kind of probe, a recheck and a new baseline."""

import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean

import plants
from harness import Project, cache_with_shared_baselines, newer_libc, only, open_target

from kbisect.base.cache import Cache
from kbisect.engine.probe import LEAST, OWN_BUILD, Probe
from kbisect.subject.linux.source import get_source
from on_kernel import FIVE, mix_of_units, opened
from timing import medians, seconds

BYSTANDERS = ["fs/stat.o", "lib/idr.o", "mm/util.o"]
AGENTS = 16


def first(folder: Path) -> Iterator[str]:
    def nothing_compiled(name: str) -> Project:
        project, _ = opened(folder / name, FIVE)
        project.plant(FIVE, memo=str(folder / name / "memo"))
        return project

    project, start = nothing_compiled("run"), time.perf_counter()
    with project.start("run", "--all") as run:
        line, found_after = run.stdout.readline(), time.perf_counter() - start
        run.terminate()
    assert line.split()[1] in project("list").out
    target = open_target(nothing_compiled("alone"))
    compiling = seconds(lambda: target.objects.compile([unit.name for unit in target.scope.eligible()]))
    yield f"on the board after {found_after:.0f} s; compiling alone {compiling:.0f} s"
    yield f"{found_after / compiling:.0%} of that"


def faults(folder: Path) -> Iterator[str]:
    project, _ = opened(folder, {})
    result = project.json("selftest", "--faults", 28, "--only-running", "--seed", 1)
    yield f"{result['probes'] / result['detected']:.1f} probes for each of {result['detected']} faults"


def kinds(folder: Path) -> Iterator[str]:
    for arch in ("riscv", "arm64", "x86_64"):
        _, target = opened(folder, FIVE, arch)
        run, full = target.runner.run, Probe(mix_of_units(target, BYSTANDERS))
        stages = [
            run(Probe(mix_of_units(target, [name.replace(".c", ".o")]), effort=LEAST)).stage for name in FIVE
        ]
        own = Probe(mix_of_units(target, ["fs/stat.o"]), OWN_BUILD)
        in_library = Probe(mix_of_units(target, ["lib/idr.o"]), OWN_BUILD)
        probes = [full, own, in_library, *(replace(full, stage=stage) for stage in stages)]
        assert all(stages) and {run(probe).kind for probe in probes} == {"pass"}
        short, kbuild, whole, *glances = medians(3, *(partial(run, probe) for probe in probes))
        yield f"{arch}: a probe {short:.2f} s"
        yield f"{arch}: a glance {mean(glances):.2f} s, {mean(glances) / short:.2f} times that"
        yield f"{arch}: through Kbuild {kbuild:.2f} s, {kbuild / short:.2f} times that"
        yield f"{arch}: the same for a unit of lib.a {whole:.2f} s, {whole / short:.2f} times that"


def again(folder: Path) -> Iterator[str]:
    """With a candidate whose symbols come in another order each time."""
    project, _ = opened(folder, {})
    rebuilt = partial(project.plant, plants.CRASH, settings={"no_explain": False}, shuffles=True)
    rebuilt()
    project("run", *only(*plants.CRASH), status=1)
    for command, status in (("next", 0), ("recheck", 1)):
        rebuilt(before=command)
        result = project.json(command, "--agent", "a", status=status)
        yield f"{command}: {result['compiles']} compiles, {result['probes'] + result['extra_probes']} probes"


def libc(folder: Path) -> Iterator[str]:
    project, before = opened(folder, {})
    os.environ["LD_LIBRARY_PATH"] = str(newer_libc(folder))
    after = open_target(project)
    del os.environ["LD_LIBRARY_PATH"]
    yield f"{int(after.runner.key != before.runner.key)} baselines built or booted again"


def baselines(folder: Path) -> Iterator[str]:
    """Each is timed from nothing known of it to its proven boot. The source is a folder."""
    source = get_source(None, "", Cache.open(cache_with_shared_baselines(folder / "shared"))).path
    linux, fragment = shutil.copytree(source, folder / "linux", symlinks=True), folder / "leaf.config"
    fragment.write_text("CONFIG_CRC16=y\n")
    project, built = Project(folder / "project", folder / "cache"), []
    project.plant({}, settings={"kernel": str(linux)})

    def baseline(**flags: object) -> float:
        return seconds(lambda: built.append(open_target(project, **flags).scope.units))

    cold = baseline()
    with (linux / "fs/pipe.c").open("a") as file:
        file.write("int edited = 1;\n")
    edited, option = baseline(), baseline(config=[str(fragment)])
    yield f"cold {cold:.0f} s; after an edit {edited:.0f} s, {edited / cold:.2f} times that"
    yield f"with one more option {option:.0f} s, {option / cold:.2f} times that"

    agents = [Project(folder / f"agent{number}", folder / "cold") for number in range(AGENTS)]
    for agent in agents:
        agent.plant({}, settings={"kernel": str(linux), "config": [str(fragment)]})
    runs = [agent.start("run", *only("lib/bcd.c")) for agent in agents]
    said = [run.communicate()[1] for run in runs]
    assert {run.returncode for run in runs} == {0}
    watched = sum("another run's baseline: " in text and "building the riscv" in text for text in said)
    builds = sum("; building the riscv" in text and "another run's baseline" not in text for text in said)
    yield f"{AGENTS} agents on a cold cache: {builds} built the baseline, {watched} showed its progress"
    theirs = open_target(agents[0]).scope.units
    assert built[0]["fs/pipe.o"] != theirs["fs/pipe.o"]
    differing = [name for name in {*theirs, *built[-1]} if theirs.get(name) != built[-1].get(name)]
    yield f"objects that differ from that cold build's: {differing or 'none'} of {len(theirs)}"


ALL = {job.__name__: job for job in (first, faults, kinds, again, libc, baselines)}
