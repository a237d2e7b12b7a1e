"""Random culprits, and random trouble at any step: no false finding, no false "fixed", no lost finding."""

import errno
import random
import re
from pathlib import Path

import pytest
from agents import Agent, MemoryBranch
from scripted import FAST, bug

from kbisect.base.errors import BoardUnreachable, Stopped, Undecided
from kbisect.wiring import board as wiring

KINDS = ["crash", "hang", "warning", "link", "compile"]


class Killed(BaseException):
    """As SIGKILL: nothing that the command tries after it has any effect."""


class Trouble:
    def __init__(self, chance):
        self.chance, self.rate, self.is_dead = chance, 0, False

    def __call__(self, step, *_):
        if self.is_dead:
            raise Killed
        if self.chance.random() >= self.rate / (5 if step == "write" else 1):
            return None
        particular = {
            "write": [OSError(errno.ENOSPC, "No space left on device")],
            "build": ["ld: a fault of the machine, in new words"] * 3,
            "board": [BoardUnreachable("the board is down")] * 3,
        }
        trouble = self.chance.choice(
            [Killed(), Stopped(15), *particular.get(step, [Undecided("it was killed")])]
        )
        if isinstance(trouble, str):
            self.rate = 0  # the same words for the oracle's objects, or twice for one mix, are another test
            return trouble
        self.is_dead = isinstance(trouble, Killed)
        raise trouble


def random_bugs(chance):
    """On units of their own, so that each is a finding whatever the others are."""
    letters, bugs = chance.sample("abcdefghijklmnopqrstxy", 14), {}
    for name in ("one", "two", "three")[: chance.randint(1, 3)]:
        bugs[name] = bug(chance.choice(KINDS), *(letters.pop() for _ in range(chance.choice([1, 1, 2]))))
    decoys = {
        "fake": bug("crash", letters.pop(), builder=FAST),
        "slow": bug("slow", letters.pop(), work=5),
        "unsure": bug("skip", letters.pop(), unless=letters.pop()),
    }
    return bugs, {name: decoy for name, decoy in decoys.items() if chance.random() < 0.25}


def soak(seed, world, folder, monkeypatch):
    chance = random.Random(seed)
    trouble, (bugs, decoys) = Trouble(chance), random_bugs(chance)
    branch, write_bytes = MemoryBranch(trouble), Path.write_bytes

    def troubled_write(path, content):
        write_bytes(path, content[: len(content) // 2] if not trouble.is_dead else b"")
        trouble("write")
        return write_bytes(path, content)

    monkeypatch.setattr(wiring, "Branch", lambda *_: branch)
    monkeypatch.setattr(Path, "write_bytes", troubled_write)
    world.key, world.hook, world.calls = f"soak {seed}", trouble, []
    settings = {"board": "elsewhere:board", "agent": "a"} | (
        {"test": "t", "test_repeats": 2} if "unsure" in decoys else {}
    )
    agent = Agent(folder / str(seed), None).plant(settings, **bugs, **decoys)
    truth = {name: sorted(one["units"]) for name, one in bugs.items()}

    def troubled(commands, present):
        for _ in range(2):
            trouble.rate = chance.choice([0.005, 0.02, 0.08])
            result = agent.run(*chance.choice(commands), catching=Killed)
            trouble.rate, trouble.is_dead = 0, False
            assert "internal error" not in result.err
            board = {finding["id"]: finding for finding in agent.json("list")["findings"]}
            assert set(re.findall(r"^ERROR (\S+)", result.out, re.M)) <= board.keys(), "lost"
            for finding in board.values():
                # A compile error's units may be found one by one.
                units, is_grouped = set(finding["units"]), finding["kind"] == "compile"
                names = [
                    name
                    for name in truth
                    if units == set(truth[name]) or (is_grouped and units <= set(truth[name]))
                ]
                assert names, f"false finding: {finding}"
                assert finding["state"] != "fixed" or names[0] not in present, f'false "fixed": {finding}'
            assert not (result.returncode == 0 and "clean" in result.out and present), "false pass"

    troubled([["run", "--all"], ["next"], ["nightly"]], bugs)
    agent.run("run", "--all")
    if "unsure" not in decoys:
        assert sorted(finding["units"] for finding in agent.json("list")["findings"]) == sorted(
            truth.values()
        )
    left = {name: one for name, one in bugs.items() if chance.random() < 0.5}
    agent.rebuild(**left, **decoys)
    troubled([["recheck"], ["next"], ["nightly"], ["run", "--all"]], left)


@pytest.mark.parametrize(
    "seeds",
    [range(8), *(pytest.param(range(n, n + 250), marks=pytest.mark.extended) for n in range(8, 1008, 250))],
    ids=str,
)
def test_trouble_at_any_step(world, tmp_path, monkeypatch, seeds):
    for seed in seeds:
        with monkeypatch.context() as patches:
            print("seed", seed)
            soak(seed, world, tmp_path, patches)
