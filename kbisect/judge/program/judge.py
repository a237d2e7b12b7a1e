"""A test that runs in the built tree, judged by how it ends."""

import os
import re
import shutil
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.descendants import ended_whole
from kbisect.base.errors import BaselineFails, Undecided, UsageError
from kbisect.base.files import load, store
from kbisect.base.text import one_line, printable
from kbisect.base.trouble import LOW_DISK_BYTES
from kbisect.judge.command import CANNOT_TELL
from kbisect.judge.program.backtrace import Frame, symbolized
from kbisect.judge.program.isolation import free_port, without_interference
from kbisect.model.arch import Architecture
from kbisect.model.protocols import Artifact, Effort
from kbisect.model.verdict import KEPT_OUTPUT, Reference, Verdict
from kbisect.toolchain import userland

PROVISIONAL, FULL = 5, 30
SHORTEST_SECONDS = 0.1  # a quicker test counts as this long
BASELINE_SECONDS = 3600
_FAULTS = [signal.Signals[f"SIG{name}"] for name in ("SEGV", "BUS", "ILL", "FPE", "ABRT", "TRAP", "SYS")]
_COMPLAINT = re.compile(r"\b(fail(ed|ure|s)?|error|assert\w*|not ok)\b|^\S+:\d+: |: \S+:\d+: ", re.I)
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


@dataclass(frozen=True)
class Run:
    result: process.Result
    seconds: float
    programs: set[str]  # those that ran; in the tree, by their paths in it
    frames: list[Frame] = field(default_factory=list)  # of a crash, in the project's own code
    suspects: dict[str, list[str]] = field(default_factory=dict)  # the mix's units for each of those
    sanitizer: str = ""
    step: str = "test"


@dataclass(frozen=True)
class ProgramJudge:
    command: str
    files: Mapping[str, Path]  # that it names, and that are put into the tree if they are not there
    arch: Architecture
    watch: Path
    repeats: int
    cache: Cache
    key: str
    efforts: Sequence[Effort] = (PROVISIONAL, FULL)
    is_deterministic: bool = False

    def learn(self, baseline: Artifact) -> Reference:
        return Reference(usage={"seconds": max(self.steady(baseline).seconds, SHORTEST_SECONDS)})

    def steady(self, baseline: Artifact) -> Run:
        """The quickest of the baseline's runs: several the first time, and later one for each command."""
        home = self.cache.path("notes", f"{self.key}.steady")
        known = load(home, float)
        runs = [self.run(baseline, BASELINE_SECONDS)]
        if not known or not runs[0].result.ok:
            runs += [self.run(baseline, BASELINE_SECONDS) for _ in range(max(self.repeats - 1, 1))]
        if failed := [run.result for run in runs if not run.result.ok]:
            home.unlink(missing_ok=True)
            raise BaselineFails(self._complaint(failed, len(runs)))
        quickest = min(runs, key=lambda run: run.seconds)
        store(home, seconds := min(known or BASELINE_SECONDS, quickest.seconds))
        return replace(quickest, seconds=seconds)

    def _complaint(self, failed: Sequence[process.Result], runs: int) -> str:
        said = f"status {failed[0].status}: {failed[0].last_line}"
        if len(failed) < runs:
            times = f"{len(failed)} of {runs} times"
            return f"the test is flaky: it fails {times} on the baseline ({said}); make it steady"
        lacks_run = userland.runner(self.arch) and "{run}" not in self.command
        cure = f"put {{run}} before each {self.arch.name} program" if lacks_run else "mend the test"
        return f"the test fails on the baseline ({said}); {cure}"

    def observe(self, artifact: Artifact, effort: Effort, reference: Reference) -> Run:
        return self.run(artifact, effort * reference.usage["seconds"])

    def run(self, artifact: Artifact, seconds: float) -> Run:
        if artifact.failed_step:
            return Run(artifact.failed_step, 0, set(), step="build")
        lock = self.cache.root / "locks" / self.key
        return without_interference(
            lock, lambda: self._once(artifact, seconds), lambda run: not run.result.ok
        )

    def _once(self, artifact: Artifact, seconds: float) -> Run:
        tree = artifact.image
        artifact.reset()
        brought = self._bring_files(tree)
        with TemporaryDirectory(dir=artifact.scratch) as folder:
            reports, start = Path(folder), time.monotonic()
            result = self._start(artifact, reports, seconds)
            taken = time.monotonic() - start
            artifact.require_intact()
            for name in brought:
                if (tree / name).exists() and (tree / name).stat().st_mtime:
                    raise UsageError(
                        f"the test writes {name}, and would start with {self.files[name]}; delete that"
                    )
            if not result.ok and shutil.disk_usage(reports).free < LOW_DISK_BYTES:
                raise Undecided(f"the disk that holds {tree} is full, while testing; free space")
            frames = [] if result.ok else symbolized(userland.crash_frames(reports), tree, self.arch)
            homes = {frame.function: artifact.defined_in.get(frame.function, ()) for frame in frames}
            suspects = {
                name: [unit for unit in units if unit in artifact.units] for name, units in homes.items()
            }
            logs = "".join(path.read_text(errors="replace") for path in sorted(reports.glob("sanitizer.*")))
            return Run(
                result, taken, userland.programs_run(reports, tree), frames, suspects, logs[:KEPT_OUTPUT]
            )

    def _start(self, artifact: Artifact, reports: Path, seconds: float) -> process.Result:
        arch, run, port, cc = self.arch, userland.runner(self.arch), str(free_port()), str(artifact.compiler)
        (reports / "tmp").mkdir()
        sanitizers = f"log_path={reports}/sanitizer:print_stacktrace=1:detect_leaks=0"
        env = userland.inherited_environment(arch) | userland.watching(arch, self.watch, reports)
        env |= {"KBISECT_ARCH": arch.name, "KBISECT_RUN": run, "KBISECT_PORT": port}
        env |= {"CC": cc, "TMPDIR": f"{reports}/tmp"}
        env |= {"UBSAN_OPTIONS": sanitizers, "ASAN_OPTIONS": f"{sanitizers}:verify_asan_link_order=0"}
        command = arch.expand(self.command).replace("{run}", run).replace("{port}", port).replace("{cc}", cc)
        with ended_whole() as tagged:
            argv = [*tagged, "/bin/sh", "-c", command]
            return process.run(argv, cwd=artifact.image, env=env, timeout=seconds, stream=len)

    def _bring_files(self, tree: Path) -> list[str]:
        """Dated 1970, so that a write shows."""
        names = [
            name
            for name in self.files
            if not os.path.isabs(name) and ".." not in Path(name).parts and not (tree / name).exists()
        ]
        for name in names:
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            os.utime(shutil.copy(self.files[name], tree / name), (0, 0))
        return names

    def compare(self, seen: Run, reference: Reference) -> Verdict:
        result = seen.result
        slow = seen.seconds > 0.7 * PROVISIONAL * reference.usage["seconds"] and not result.timed_out
        if result.ok:
            return Verdict(kind="pass", slow=slow, sanitizer=seen.sanitizer)
        if result.status == CANNOT_TELL and seen.step == "test":
            return Verdict(kind="skip", title="the test could not tell")
        kind, signature = "wrong-result", f"the {seen.step} exits with status {result.status}"
        if result.timed_out:
            kind, signature = "hang", f"the {seen.step} {'sleeps for good' if result.slept else 'spins'}"
        elif result.signal in (*_FAULTS, *_FROM_OUTSIDE):
            place = f" in {seen.frames[0].function}" if seen.frames and result.signal in _FAULTS else ""
            kind, signature = "crash", f"{signal.strsignal(result.signal)}{place}"
        lines = [one_line(line, 300) for line in result.output.splitlines() if line.strip()]
        said = next(filter(_COMPLAINT.search, lines), lines[-1] if lines else "")
        if seen.frames and kind == "wrong-result":  # a harness has turned the signal into a status
            said = f"a crash in {seen.frames[0].function}"
        was_stopped = result.status in (126, 127) or result.signal in _FROM_OUTSIDE
        suspects: dict[str, float] = {}
        for rank, units in enumerate(seen.suspects.values(), 1):
            suspects = dict.fromkeys(units, rank**-1.3) | suspects
        return Verdict(
            kind=kind,
            signature=f"the {seen.step} never ends" if kind == "hang" else signature,
            title=f"{signature}: {one_line(said, 80)}" if said and kind == "wrong-result" else signature,
            detail=said,
            output=printable(result.output[-KEPT_OUTPUT:]),
            # The machine can cause these too, so the oracle's objects must then get through.
            refused=seen.step == "build" or (was_stopped and not result.timed_out),
            sanitizer=seen.sanitizer,
            backtrace=[f"{frame.function}+{frame.offset:#x}  {frame.module}" for frame in seen.frames],
            suspects=suspects,
            functions=[name for name, units in seen.suspects.items() if units],
            slow=slow,
        )
