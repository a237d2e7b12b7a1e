"""How many of sixteen agents are sent to each bug. $CAUSES may name some of the cases, apart by spaces."""

import os
import shlex
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from harness import TESTS, Project, cache_with_shared_baselines, git

AGENTS = 16
HABITS = tomllib.loads((TESTS / "support/habits.toml").read_text())
TOGETHER = "logical-shift+sizeof-string+unsigned-select"
# About 7% of the kernel, chosen once for all bugs, from code that the workload runs.
KERNEL = ["kernel/time/*timer*.c", "fs/[b-f]*.c", "ipc/*.c", "lib/[v-x]*.c", "lib/kstrtox.c", "mm/m[a-m]*.c"]


def _team(folder: Path, cache: Path, case: str) -> tuple[Project, list[str]]:
    """Gives a checkout whose last commit but one brings in the bugs, and the arguments for a sample."""
    project, on_kernel = (
        Project(folder, cache),
        HABITS[case.split("+")[0]]["on"] == "kernel" and "+" not in case,
    )
    git(folder, "init")
    for number, habits in enumerate(("", "", case, case)):
        (folder / "habits").write_text(habits.replace("+", " "))
        git(folder, "add", "habits")
        git(folder, "commit", "--allow-empty", "-m", f"Commit {number}")
    program = shlex.join([sys.executable, "-S", str(TESTS / "support/habit_cc.py")])
    subject = {"arch": "riscv"} if on_kernel else {"project": os.path.abspath(os.environ["LUA_SOURCE"])}
    project.configure(
        cc=f"{program} {{repo}}/habits {{triple}}",
        cc_files=["{repo}/habits"],
        repo=".",
        build="true",
        test_case_time="30s",
        **subject,
    )
    return project, [word for pattern in KERNEL * on_kernel for word in ("--only", pattern)]


def _sent(project: Project, sample: list[str]) -> list[dict]:
    """Gives the findings that agents are sent to. Each hunts and compares if the board has none for it."""
    given = (project.json("next", "--agent", f"agent{n}", *sample)["finding"] for n in range(AGENTS))
    return [finding for finding in given if finding]


def _case(folder: Path, cache: Path, case: str) -> tuple[int, int, str]:
    project, sample = _team(folder / case, cache, case)
    sent = _sent(project, sample)
    findings = project.json("list", "--all")["findings"]
    repairs = sorted({one["repair"]["name"] for one in sent if one["repair"]})
    said = f"{len(findings)} findings, {len({one['cause'] for one in findings})} causes, repairs {repairs}"
    logs = (path.read_text() for path in project.folder.glob(".kbisect/runs/*/log.txt"))
    probes = sum(log.count("] trying a repair of ") for log in logs)
    failures = sum(one["kind"] != "mismatch" for one in findings)
    said += f"; {probes} probes for the repairs of {failures} failures"
    if len(sent) <= len(case.split("+")):
        return len(sent), len(sent), said
    for finding in sent:
        project("release", finding["id"], "--agent", finding["owner"])
    project("blame", sent[0]["id"])
    return len(sent), len(_sent(project, sample)), said


def causes(folder: Path) -> Iterator[str]:
    if "LUA_SOURCE" not in os.environ:
        yield "not run; set LUA_SOURCE to Lua 5.4's source"
        return
    cache, results = cache_with_shared_baselines(folder / "cache"), {}
    for case in os.environ.get("CAUSES", "").split() or [*HABITS, TOGETHER]:
        *results[case], said = _case(folder, cache, case)
        yield "{}: {} sent, {} with a history; {}".format(case, *results[case], said)
    for title, is_late in (
        ("the bugs that the design was tried on", False),
        ("those written after it", True),
    ):
        half = [
            sent
            for name, sent in results.items()
            if name in HABITS and HABITS[name].get("late", False) == is_late
        ]
        if half := [sent for sent in half if sent[0]]:
            plain, with_history = map(mean, zip(*half, strict=True))
            yield f"{title} ({len(half)} seen): {plain:.2f} agents each, {with_history:.2f} with a history"


ALL = {"causes": causes}
