"""Lua, from the release tarball or folder that $LUA_SOURCE names, with one fault planted."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import picire
from harness import TESTS, Project, found, open_target

from kbisect.engine.objects import mix_of
from kbisect.engine.probe import Probe
from kbisect.model.program import Program
from kbisect.settings.definition import Settings
from kbisect.wiring.targets import checker_for
from timing import medians, seconds

CANDIDATE = [
    sys.executable,
    "-S",
    str(TESTS / "support/faulty_cc.py"),
    "luaV_shiftl",
    "x86_64",
    "x86_64-linux-gnu",
]
CULPRIT = "src/lvm.o"
# Today's practice chooses the compiler by the file's name.
CHOOSER = """#!/bin/sh
for source; do :; done
if grep -qxF "src/${{source%.c}}.o" {chosen}; then exec {candidate} "$@"; fi
exec gcc "$@"
"""


def _shell(command: str, folder: Path) -> bool:
    return subprocess.run(command, shell=True, cwd=folder, capture_output=True).returncode == 0


def lua(folder: Path) -> Iterator[str]:
    if "LUA_SOURCE" not in os.environ:
        yield "not run; set LUA_SOURCE to Lua 5.4's source"
        return
    project = Project(folder / "lua", folder / "cache")
    project.configure(
        cc=shlex.join(CANDIDATE), cc_files=[CANDIDATE[2]], project=os.path.abspath(os.environ["LUA_SOURCE"])
    )
    target = open_target(project)
    runner, units = target.runner, list(target.scope.units)
    recipe, test = runner.subject.baseline.build_tree.recipe, runner.judge.test.command.replace("{run}", "")
    compiling = seconds(lambda: target.objects.compile(units))
    mix = mix_of(target.objects.compile([unit for unit in units if unit != CULPRIT]))

    bare = Path(shutil.copytree(recipe.source, folder / "bare"))
    build = recipe.build.replace("{cc}", "gcc")
    assert _shell(build, bare)
    link = "cd src && ar rcu liblua.a *.o && ranlib liblua.a && gcc -o lua lua.o liblua.a -lm && cd .."
    # As in the middle of a search, each differs from the last in a quarter of the units.
    probes = cycle(Probe(dict(list(mix.items())[:size])) for size in (len(mix) // 4, len(mix) // 2))
    floor, probe = medians(9, lambda: _shell(f"{link} && {test}", bare), lambda: runner.run(next(probes)))
    assert runner.run(next(probes)).kind == "pass"
    yield f"probe {probe:.2f} s, bare link and test {floor:.2f} s: {probe / floor:.2f} times"

    results = []
    search = seconds(lambda: results.append(project.json("run", "--no-explain", status=1)))
    assert [units for _, *units in found(results[0])] == [[CULPRIT]]

    chooser, chosen, verdicts = folder / "chooser", folder / "chosen", {}
    chooser.write_text(CHOOSER.format(chosen=chosen, candidate=shlex.join(CANDIDATE)))
    chooser.chmod(0o755)
    rebuild = (
        f"make -C src clean && MAKEFLAGS=-j{os.cpu_count()} {recipe.build.replace('{cc}', str(chooser))}"
    )

    def rebuilt(some: list[str], _name: object = None) -> picire.Outcome:
        if frozenset(some) not in verdicts:
            chosen.write_text("".join(f"{unit}\n" for unit in some))
            assert _shell(rebuild, bare)
            verdicts[frozenset(some)] = picire.Outcome.PASS if _shell(test, bare) else picire.Outcome.FAIL
        return verdicts[frozenset(some)]

    def ddmin() -> None:
        assert rebuilt(units) is picire.Outcome.FAIL and picire.DD(rebuilt)(units) == [CULPRIT]
        assert rebuilt([unit for unit in units if unit != CULPRIT]) is picire.Outcome.PASS

    practice = seconds(ddmin)
    yield f"clean rebuilds under ddmin: {practice:.0f} s, {len(verdicts)} builds"
    yield f"search {search:.1f} s, {results[0]['probes']} probes: {practice / search:.1f} times faster"
    yield f"with {compiling:.1f} s to compile the units: {practice / (search + compiling):.1f} times faster"


TEST_CASE = """
int printf(const char *, ...);
__attribute__((noinline)) int f(int *p) {{ return p[0] % {number} + p[1]; }}
int main(void) {{
  int got = f((int[]){{0, 3}});
  printf("f(): expected 3, got %d\\n", got);
  return got != 3;
}}
"""


def check(folder: Path) -> Iterator[str]:
    """Fifty test cases with GCC as the candidate, against compiling them on as many cores."""
    jobs = len(os.sched_getaffinity(0))
    checker = checker_for(Settings(cc="gcc", cache=str(folder / "cache"), jobs=jobs), "x86_64")
    programs = [
        Program(
            unit="a.o",
            function="f",
            file_name=f"{number}.c",
            flags=["-O2"],
            source=TEST_CASE.format(number=number),
        )
        for number in range(2, 52)
    ]
    for program in programs:
        (folder / program.file_name).write_text(program.source)
    assert all(ran.passed for ran in checker.check(programs))
    compiling, checking = medians(
        5, lambda: _shell(f"ls *.c | xargs -n1 -P{jobs} gcc -O2 -c", folder), lambda: checker.check(programs)
    )
    yield f"{checking:.2f} s against {compiling:.2f} s to compile them: {checking / compiling:.1f} times"


ALL = {"lua": lua, "check": check}
