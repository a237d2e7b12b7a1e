"""Telling a hang from a slow or starved guest, on a guest that follows a script."""

from itertools import chain, repeat
from types import SimpleNamespace

import pytest
from harness import wait_until

from kbisect.base import process
from kbisect.judge.boot import monitor
from kbisect.judge.boot.budget import Usage
from kbisect.judge.boot.console import Console
from kbisect.judge.boot.machine import Clock
from kbisect.judge.boot.watch import Watch
from kbisect.model.verdict import Reference

BUDGET = Usage(instructions=10**9, quiet_instructions=10**7, quiet_seconds=3, console_bytes=10_000)
DONE = {"says": "done\n"}


class Guest:
    """Each poll takes the next step: what it says, the instructions and guest seconds that it uses."""

    def __init__(self, steps):
        self._steps, self._now = iter(steps), {}
        self._instructions = self._seconds = 0

    def listen(self, console, seconds):
        if seconds:
            self._now = next(self._steps)
            self._instructions += self._now.get("runs", 0)
            self._seconds += self._now.get("waits", 0)
            console.feed(self._now.get("says", "").encode())

    def instructions(self):
        return self._instructions

    def clock(self):
        return Clock(self._seconds, self._seconds)

    def has_shut_down(self):
        return self._now.get("off", False)

    def is_asleep(self):
        return self._now.get("asleep", False)


def watch(*steps, cpus=1):
    return Watch(Guest(chain(*steps)), Console("done", Reference()), BUDGET, cpus=cpus).until_settled()


@pytest.mark.parametrize(
    ("step", "hang"),
    [
        ({"runs": 10**6}, "spins"),
        ({"runs": 10, "waits": 1}, "deadlock"),
        ({"asleep": True}, "halted"),
        ({"says": "x" * 999 + "\n"}, "floods the console"),
        ({"says": ".\n", "runs": 10**6}, "never finishes"),
        ({"off": True}, None),
    ],
)
@pytest.mark.parametrize("cpus", [1, 2])
def test_each_hang_has_its_name(step, hang, cpus):
    assert watch(repeat(step, 5000), cpus=cpus) == hang


def test_two_cpus_that_keep_talking_are_asked_only_at_the_end():
    guest, console = Guest([*[{"runs": 10}, {"says": ".\n"}] * 50, DONE, {}]), Console("done", Reference())
    count, was_finished = guest.instructions, []
    guest.instructions = lambda: was_finished.append(console.finished) or count()
    watcher = Watch(guest, console, BUDGET, cpus=2)
    assert watcher.until_settled() is None
    assert (was_finished, watcher.usage().instructions) == ([True], 500)


@pytest.mark.parametrize("cpus", [1, 2])
def test_a_starved_guest_is_not_hung(cpus):
    busy = [{}, {"runs": 10**8, "says": ".\n"}]
    assert watch(busy, repeat({}, 5000), [DONE], cpus=cpus) is None


def test_silence_is_counted_from_the_last_output():
    assert watch([{"runs": 9 * 10**6}, {"says": ".\n"}] * 20, [DONE]) is None


def test_a_crash_report_that_falls_silent_is_a_crash():
    assert watch([{"says": "Kernel panic - not syncing\n"}], repeat({"runs": 10**6}, 9)) is None


def test_the_baseline_is_measured_by_its_longest_silence():
    steps = [{"says": ".\n"}, {"runs": 300, "waits": 2}, {"says": ".\n", "runs": 200}, DONE]
    watcher = Watch(Guest(steps), Console("done", None), BUDGET, calibrate=True)
    assert watcher.until_settled() is None
    assert watcher.usage() == Usage(500, 500, 2, 9)


def test_a_process_that_works_and_runs_no_instruction_counts_as_asleep(monkeypatch):
    monkeypatch.setattr(monitor, "IDLING_CPU_SECONDS", 0.02)
    with process.started(["sh", "-c", "while :; do :; done"]) as spinner:
        answers = SimpleNamespace(cmd=lambda command: {"icount": 1})
        guest = monitor.Monitor(spinner, answers)
        wait_until(guest.is_asleep, seconds=60)
        guest.instructions()
        assert not guest.is_asleep()
