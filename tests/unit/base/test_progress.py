"""What is said while people wait."""

import threading

import pytest
from harness import wait_until

from kbisect.base import cache, progress
from kbisect.base.progress import Progress, status


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress, "time", type("Time", (), {"monotonic": lambda: now[0]}))
    return now


def test_time_left_goes_by_work_and_is_given_only_while_it_is_known(clock):
    with Progress("compiling", 3, work=100) as step:
        clock[0] = 10
        step.advance(work=1)
        assert status() == "compiling: 1/3"
        step.advance(work=24)
        assert status() == "compiling: 2/3, about 30 s left"
        step.advance(2, work=90)
        assert status() == "compiling: 4/4"
    with Progress("explaining", 3) as step:
        clock[0] = 20
        step.advance()
        assert status() == "explaining: 1/3"


def test_steps_that_overlap_share_a_line(monkeypatch, capsys):
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0.01)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    with Progress("compiling", 9), Progress("searching", detail=lambda: "3 probes"):
        wait_until(lambda: "compiling: 0/9; searching: 3 probes (" in capsys.readouterr().err, 60)
    assert status() == ""


def test_whoever_waits_for_a_lock_sees_the_progress_of_its_holder(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "PROGRESS_WRITE_SECONDS", 0.01)
    monkeypatch.setattr(cache, "status", lambda: "building: 5/9")  # as in another process
    shared = cache.Cache.open(tmp_path)

    def wait():
        with shared.lock("key", "baseline"):
            pass

    with shared.lock("key", "baseline"):
        (waiter := threading.Thread(target=wait)).start()
        wait_until(lambda: status() == "waiting for another run's baseline: building: 5/9", 60)
    waiter.join()
    assert not list(tmp_path.rglob("*.progress"))
