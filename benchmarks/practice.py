"""Today's practice: swap objects, run make, boot with a fixed timeout, all under ddmin."""

import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

import picire

from kbisect.base import process
from kbisect.judge.boot.machine import Machine
from kbisect.subject.linux.baseline import Baseline

TIMEOUT_SECONDS = 10
# Kind to the practice: it reads the console as it comes, so only a hang costs the whole timeout.
ENDINGS = (b"kbisect: done", b"Kernel panic", b"WARNING:", b"kbisect: FAIL")
BASELINE_FAILS = b"FAIL perf"


def boot_until(argv: list[str], endings: tuple[bytes, ...], seconds: float = TIMEOUT_SECONDS) -> bytes:
    deadline, console = time.monotonic() + seconds, b""
    with process.started(argv) as qemu:
        while time.monotonic() < deadline and (chunk := process.read_some(qemu, 0.1)) != b"":
            console = (console + (chunk or b"")).replace(BASELINE_FAILS, b"")
            if any(ending in console[: console.rfind(b"\n")] for ending in endings):
                break
            time.sleep(0.002)
    return console


class Practice:
    def __init__(self, baseline: Baseline, machine: Machine, objects: Mapping[str, Path], tree: Path) -> None:
        self._baseline, self._machine, self._objects, self._tree = baseline, machine, objects, tree
        self._swapped: set[str] = set()
        self._verdicts: dict[frozenset[str], picire.Outcome] = {}
        subprocess.run(["cp", "-a", baseline.tree, tree], check=True)

    @property
    def probes(self) -> int:
        return len(self._verdicts)

    def find_all(self) -> list[list[str]]:
        units, found = list(self._objects), []
        while self._test(units) is picire.Outcome.FAIL:
            found.append(picire.DD(self._test)(units))
            units = [unit for unit in units if unit not in found[-1]]
        return found

    def _test(self, units: list[str], _name: object = None) -> picire.Outcome:
        mix = frozenset(units)
        if mix not in self._verdicts:
            for unit in self._swapped ^ mix:
                wanted = self._objects[unit] if unit in mix else self._baseline.tree / unit
                (self._tree / unit).write_bytes(wanted.read_bytes())
            self._swapped = set(mix)
            image = self._tree / self._machine.arch.image
            assert self._baseline.kbuild.make(self._tree, "-s", image.name).ok
            passed = ENDINGS[0] in boot_until(self._machine.argv(image), ENDINGS)
            self._verdicts[mix] = picire.Outcome.PASS if passed else picire.Outcome.FAIL
        return self._verdicts[mix]
