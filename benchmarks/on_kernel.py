"""Real kernels, with the tests' candidate: GCC at -O2, plus planted faults."""

import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import plants
from harness import Project, cache_with_shared_baselines, found, only, open_target

from kbisect.engine.objects import mix_of
from kbisect.engine.probe import LEAST, Probe, Runner
from kbisect.judge.boot.machine import Machine
from kbisect.wiring.target import Target
from practice import Practice, boot_until
from timing import medians, seconds

HANG = {"fs/timerfd.c": plants.on_entry("do_timerfd_settime", 'for (;;) asm volatile("");')}
FIVE = plants.CRASH | plants.WARNING | plants.WRONG_ANSWER | plants.EARLY_HANG | HANG


def opened(
    folder: Path, files: dict[str, object], arch: str = "riscv", **flags: object
) -> tuple[Project, Target]:
    project = Project(folder / arch, cache_with_shared_baselines(folder / f"cache-{arch}"))
    project.plant(files, arch)
    return project, open_target(project, **flags)


def mix_of_units(target: Target, units: list[str]) -> dict[str, str]:
    return mix_of(target.objects.compile(units))


def _linked(runner: Runner, probe: Probe) -> None:
    with runner.built(probe):
        pass


def _bare_boot(machine: Machine, image: Path, append: str = "") -> None:
    argv = replace(machine, append=append).argv(image)
    assert b"kbisect: done" in boot_until(argv, (b"kbisect: done",), seconds=300)


def probe(folder: Path) -> Iterator[str]:
    _, target = opened(folder, HANG)
    runner = target.runner
    passing = Probe(mix_of_units(target, ["fs/stat.o", "lib/idr.o", "mm/util.o"]))
    hung = Probe(mix_of_units(target, ["fs/timerfd.o"]), effort=LEAST)
    ld = partial(
        subprocess.run,
        [*runner.subject.baseline.recipe.ld, "-o", folder / "elf"],
        cwd=runner.subject.baseline.tree,
        check=True,
    )
    boot = partial(
        _bare_boot, runner.judge.machine, runner.subject.baseline.tree / runner.judge.machine.arch.image
    )
    jobs = (
        ld,
        boot,
        partial(_linked, runner, passing),
        partial(runner.run, passing),
        partial(runner.run, hung),
    )
    bare_ld, bare_boot, link, whole, hang = medians(9, *jobs)
    assert (runner.run(passing).kind, runner.run(hung).kind) == ("pass", "hang")
    yield f"floor {bare_ld + bare_boot:.2f} s (ld {bare_ld:.2f}, boot {bare_boot:.2f})"
    yield f"probe {whole:.2f} s (link, map, symbols and image {link:.2f}; boot and trace {whole - link:.2f})"
    yield f"{whole / (bare_ld + bare_boot):.2f} times the floor"
    yield f"a hung probe {hang:.2f} s, {hang / whole:.2f} times a passing one"


def workload(folder: Path) -> Iterator[str]:
    for config, arch in (*product(("tiny", "broad"), ("riscv", "arm64", "x86_64")), ("kunit", "riscv")):
        _, target = opened(folder / config, {}, arch, config=[config])
        runner = target.runner
        with runner.built(Probe({})) as built:
            boot = partial(_bare_boot, runner.judge.machine.for_artifact(built, {}), built.image)
            bare, full = medians(7, partial(boot, "kbisect_checks=none kunit.enable=0"), boot)
        functions = runner.functions
        ran = sum(function.ran for function in functions)
        yield f"{arch} {config}: {ran} of {len(functions)} functions ({ran / len(functions):.1%})"
        yield f"{arch} {config}: {full:.2f} s, {full / bare:.2f} times the bare boot"


def _under_xargs(target: Target, commands: Iterable[list[str]]) -> Callable[[], object]:
    """Give a job that runs these commands in the baseline's tree, on all cores."""
    script = "\0".join(map(shlex.join, commands)).encode()
    argv, tree = (
        ["xargs", "-0", "-n1", f"-P{target.pool.size}", "sh", "-c"],
        target.runner.subject.baseline.tree,
    )
    return partial(subprocess.run, argv, input=script, cwd=tree, check=True, stderr=subprocess.DEVNULL)


def compiling(folder: Path) -> Iterator[str]:
    _, target = opened(folder, {}, cc="{triple}-gcc -O2")
    subject, units = target.runner.subject, [unit.name for unit in target.scope.eligible()][::20]
    commands = (
        subject.candidate.steps(subject.command(unit), folder / f"{n}.o")[0].argv
        for n, unit in enumerate(units)
    )
    xargs = _under_xargs(target, commands)
    floor, taken = medians(3, xargs, partial(target.objects.compile, units, fresh=True))
    yield f"{len(units)} units: {taken:.1f} s, {taken / floor:.2f} times xargs -P"


def compare(folder: Path) -> Iterator[str]:
    project, target = opened(folder, {}, cc="{triple}-gcc -O3")
    subject = target.runner.subject
    commands = [subject.command(unit.name) for unit in target.scope.eligible()]
    compiles = ([*subject.candidate.oracle_argv(one), "-c", "-o", os.devnull, one.source] for one in commands)
    floor = seconds(_under_xargs(target, compiles))
    argv = [
        sys.executable,
        "-c",
        OWN_PEAK.replace("SELF", "CHILDREN"),
        "compare",
        "--max-findings=0",
        "--json",
        "--all",
        "--cc",
        "{triple}-gcc -O3",
        "--toolchain",
        "gcc",
    ]
    child = subprocess.run(argv, cwd=project.folder, env=project.env, capture_output=True, text=True)
    result = json.loads(child.stdout)
    yield f"{result['compared']} of {result['functions']} functions compared, with {result['inputs']} inputs"
    taken = result["seconds"]
    yield f"{taken:.0f} s against {floor:.0f} s for the oracle's compiles: {taken / floor:.1f} times"
    yield f"the largest process, a worker or a compiler, takes {child.stderr.split()[-1]} MiB"
    yield from (
        f"{one['unit']}:{one['function']} differs: {one['difference']}" for one in result["differences"]
    )


def startup(folder: Path) -> Iterator[str]:
    project, _ = opened(folder, plants.CRASH | plants.COMPILE_ERROR)
    run = partial(project, "run", *only(*plants.CRASH, "lib/[a-i]*.c", *plants.COMPILE_ERROR), status=1)
    run()
    floor, again, listing = medians(
        15, partial(subprocess.run, [sys.executable, "-c", "import click"]), run, partial(project, "list")
    )
    yield f"Python and click {floor:.3f} s"
    yield f"a finished run {again / floor:.1f} times that; list {listing / floor:.1f} times"


def five(folder: Path) -> Iterator[str]:
    project, target = opened(folder, FIVE)
    runner = target.runner
    mix = mix_of_units(target, [unit.name for unit in target.scope.eligible() if unit.fast])
    planted = sorted([name.replace(".c", ".o")] for name in FIVE)
    start = time.perf_counter()
    with project.start("run", *only(*mix)) as run:
        *_, ours = (time.perf_counter() - start for line in run.stdout if line.startswith("ERROR"))
    result = json.loads(next(project.folder.glob(".kbisect/runs/*/result.json")).read_text())
    assert sorted(units for _, *units in found(result)) == planted
    yield f"kbisect: last finding confirmed after {ours:.0f} s, bundles done after {result['seconds']:.0f} s"
    yield f"kbisect: {result['probes']} probes, {result['extra_probes']} extra"
    objects = {unit: runner.cache.object_path(content) for unit, content in mix.items()}
    practice, answer = Practice(runner.subject.baseline, runner.judge.machine, objects, folder / "tree"), []
    theirs = seconds(lambda: answer.extend(practice.find_all()))
    assert sorted(answer) == planted
    yield f"make and ddmin: {theirs:.0f} s, {practice.probes} probes, {theirs / ours:.1f} times as long"


OWN_PEAK = """
import atexit, resource, sys
from kbisect.cli import main
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10, file=sys.stderr))
main()
"""


def defconfig(folder: Path) -> Iterator[str]:
    project, _ = opened(folder, plants.CRASH | plants.WARNING)
    argv = [
        sys.executable,
        "-c",
        OWN_PEAK,
        "run",
        "--json",
        "--config",
        "defconfig",
        *only("fs/[d-p]*fd.c", "fs/pipe.c", "lib/[a-i]*.c"),
    ]
    child = subprocess.run(argv, cwd=project.folder, env=project.env, capture_output=True, text=True)
    result = json.loads(child.stdout)
    assert found(result) == [("crash", "fs/pipe.o"), ("warning", "fs/eventfd.o")], result
    yield f"{len(result['sample'])} units, {result['probes']} probes, {result['seconds']} s"
    yield f"own peak memory {child.stderr.split()[-1]} MiB"


ALL = {job.__name__: job for job in (probe, workload, compiling, compare, startup, five, defconfig)}
