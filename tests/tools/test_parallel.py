"""-j caps all work together, make's included."""

import subprocess
import sys
from functools import partial
from itertools import accumulate

import pytest

from kbisect.base import process, slots
from kbisect.base.pool import Pool
from kbisect.model.arch import architecture
from kbisect.subject.linux.kbuild import Kbuild

JOB = "echo 1 >>{0}; sleep 0.05; echo -1 >>{0}"


@pytest.mark.parametrize("jobs", [1, 3])
def test_pools_background_work_and_make_share_one_cap(tmp_path, jobs):
    log, pool = tmp_path / "log", Pool(jobs)
    (tmp_path / "Makefile").write_text(f"all: a b c d e f\na b c d e f:\n\t{JOB.format(log)}\n")
    slots.limit(jobs)
    with pool.background() as background:
        for _ in range(2):
            background.start(partial(Kbuild(tmp_path, architecture("x86"), ("gcc",), ()).make, tmp_path))
        pool.map(process.run, [["sh", "-c", JOB.format(log)]] * 6)
        assert all(result.ok and "warning" not in result.output for result in background.wait())
    running = list(accumulate(map(int, log.read_text().split())))
    assert len(running) == 36 and max(running) <= jobs


def test_make_uses_every_free_slot(tmp_path):
    meet = "touch $@.here; timeout 60 sh -c 'until [ -e a.here -a -e b.here ]; do sleep 0.01; done'"
    (tmp_path / "Makefile").write_text(f"all: a b\na b:\n\t{meet}\n")
    slots.limit(2)
    assert Kbuild(tmp_path, architecture("x86"), ("gcc",), ()).make(tmp_path).ok


def test_leaving_a_loop_early_warns_nobody():
    code = "import time, kbisect.base.pool as p; next(p.Pool(2).each(time.sleep, [0.01] * 50))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr == b""
