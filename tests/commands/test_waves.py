"""Searching while compiling, on the scripted subject. Its waves have 5, 11 and 23 units here."""

import random
import threading
import time

import pytest
from agents import Agent
from harness import found
from scripted import UNITS, bug

from kbisect.base.errors import Stopped
from kbisect.engine import waves
from kbisect.model.verdict import Function

MANY = {
    "early": bug("crash", "a"),
    "late": bug("hang", "s"),
    "across": bug("warning", "b", "r"),
    "link": bug("link", "d", "q", needs=1),
    "error": bug("compile", "c", "p"),
    "other": bug("compile", "t"),
    "unlinked": bug("crash", "x"),
    "shy": bug("wrong-result", "h", alone_in="nowhere"),
}


@pytest.fixture(autouse=True)
def small_waves(monkeypatch):
    monkeypatch.setattr(waves, "SMALLEST_WAVE", 4)


def test_units_that_run_come_first_and_each_wave_holds_the_last():
    functions = [Function(f"f{n}", "fs/q.o", ran=n < 3) for n in range(5)] + [Function("g", "fs/t.o", True)]
    first, second, last = waves.WavePlanner(functions).waves(UNITS)
    assert {"fs/q.o", "fs/t.o"} < set(first) < set(second) < set(last) and last == UNITS


def test_a_finding_is_on_the_board_while_the_rest_is_compiled(agent, world):
    is_compiling, is_published = threading.Event(), threading.Event()

    def hook(step, *more):
        if (step, *more) == ("compile", "fs/t.o"):
            is_compiling.set()
            assert is_published.wait(60)
        elif step == "exhibit":  # bundles come after publishing
            assert is_compiling.wait(60)
            is_published.set()

    world.hook = hook
    result = agent.plant({"jobs": 2}, early=MANY["early"]).json("run", "--all", status=1)
    assert found(result) == [("crash", "fs/a.o")] and result["complete"] and not result["notices"]


@pytest.mark.parametrize("flags", [[], ["--max-findings", 3]])
def test_neither_jobs_nor_timing_nor_the_cache_changes_the_result(world, tmp_path, flags):
    def run(name, jobs, slow_step, *, is_compiled=False):
        agent = Agent(tmp_path / name, tmp_path / "cache").plant({"jobs": jobs}, **MANY)
        world.key, world.hook, chance = name, None, random.Random(name)
        if is_compiled:
            Agent(tmp_path / "before", tmp_path / "cache").plant(**MANY)("run", "--all", status=1)
        world.hook = lambda step, *_: time.sleep(chance.random() / 300) if step == slow_step else None
        result = agent.json("run", "--all", "--no-explain", *flags, status=1)
        fields = ("id", "units", "kind", "title", "nature")
        return result["complete"], [[finding[field] for field in fields] for finding in result["findings"]]

    complete, findings = alone = run("one", 1, "")
    assert (complete, len(findings)) == ((False, 3) if flags else (True, len(MANY)))
    assert (
        run("two", 2, "compile") == run("four", 4, "build") == run("warm", 3, "", is_compiled=True) == alone
    )


def test_a_compile_finding_gains_the_units_of_later_waves(agent):
    result = agent.plant(error=MANY["error"]).json("run", "--all", status=1)
    assert found(result) == found(agent.json("list")) == [("compile", "fs/c.o", "fs/p.o")]


def test_max_findings_spares_the_later_waves(agent, world):
    agent.plant(early=MANY["early"])("run", "--all", "--max-findings", 1, status=1)
    assert world.count("compile") < len(UNITS) / 2


def test_what_only_an_early_wave_shows_is_mix_only(agent):
    [finding] = agent.plant(abi=bug("crash", "a", unless="t")).json("run", "--all", status=1)["findings"]
    assert finding["nature"] == agent.json("list")["findings"][0]["nature"] == "mix-only"


@pytest.mark.parametrize("stop_at", range(4, 90, 9))
def test_a_resumed_run_repeats_no_compile_and_no_probe(agent, world, stop_at):
    agent.plant(early=MANY["early"], late=MANY["late"], across=MANY["across"], error=MANY["error"])
    done = []

    def hook(step, *more):
        if step in ("compile", "observe") and len(world.calls) >= stop_at > 0 and "stop" not in done:
            done.append("stop")
            raise Stopped(2)
        if step == "compile" or (step == "observe" and more[1:]):
            done.append((step, *more, world.calls[-2][1] if step == "observe" else ""))
        if step == "glance":
            done[-1] += (step,)

    world.hook = hook
    agent("run", "--all", "--no-explain", status=130)
    assert len(agent.json("run", "--all", "--no-explain", status=1)["findings"]) == 4
    once = [step for step in done if "glance" not in step]  # those of two stages look alike from here
    assert len(once) == len(set(once))
