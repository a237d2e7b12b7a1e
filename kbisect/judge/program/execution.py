"""Runs a project's test once in a built tree, and gathers what was seen of it."""

import os
import shutil
import time
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import remove_tree
from kbisect.base.redaction import redacted_output
from kbisect.base.trouble import is_disk_low
from kbisect.binary.disassembly import stem
from kbisect.binary.symbols import list_symbols, parse_symbols
from kbisect.compiler import userland, watch
from kbisect.judge.program.isolation import free_port, without_interference
from kbisect.judge.program.output import Transcript
from kbisect.model.arch import Architecture
from kbisect.model.artifact import Artifact
from kbisect.model.verdict import KEPT_OUTPUT


@dataclass(frozen=True)
class Frame:
    """One frame of a backtrace. `module` is the path of its program or library in the build tree."""

    function: str
    offset: int
    module: str


@dataclass(frozen=True)
class ProgramRun:
    """What one run of the test showed."""

    result: process.Result
    seconds: float = 0
    printed: Sequence[str] = ()  # as a Transcript has it
    loaded: Sequence[watch.LoadedFile] = ()
    unloaded: Sequence[str] = ()  # the mix's units that the test did not load
    loaded_by_build: Sequence[str] = ()
    commands: Sequence[watch.SeenCommand] = ()  # only for the baseline
    crashed_in: Sequence[str] = ()  # only for the baseline: the functions that its test crashes on purpose
    frames: Sequence[Frame] = ()  # of a crash, in the project's own code
    suspects: Mapping[str, list[str]] = field(default_factory=dict)  # the mix's units for each of those
    sanitizer: str = ""
    step: str = "test"  # or "build", if the build failed and the test never ran


@dataclass(frozen=True)
class ProgramTest:
    """A project's test command, with all that it takes to run it."""

    command: str
    files: Mapping[str, Path]  # the files that the command names; they are copied into a tree that lacks them
    arch: Architecture
    watch: watch.Watch
    guard: Sequence[str]  # the words before it that keep it from writing to the user's tree
    cache: Cache
    key: str
    usual_crashes: Collection[str] = ()  # the baseline's `crashed_in`

    def run(self, artifact: Artifact, seconds: float, *, is_baseline: bool = False) -> ProgramRun:
        """Run the test, and then put the tree back as it was.

        Only on the baseline is a test refused for misbehaving. With a mix, the mix may be the cause.
        """
        if artifact.project.failed_step:
            return ProgramRun(artifact.project.failed_step, step="build")
        lock = self.cache.root / "locks" / self.key
        return without_interference(
            lock, lambda: self._run_once(artifact, seconds, is_baseline), lambda run: not run.result.ok
        )

    @contextmanager
    def watched(self, artifact: Artifact, seconds: float, prepare: Callable[[Path], None]) -> Iterator[Path]:
        """Run the test only for its reports, and give their folder. `prepare` gets that before the run."""
        with self._reports(artifact) as reports:
            self._copy_missing_files(artifact.image)
            prepare(reports)
            lock = self.cache.root / "locks" / self.key
            without_interference(lock, lambda: self._run_command(artifact, reports, seconds), lambda _: False)
            yield reports

    @contextmanager
    def _reports(self, artifact: Artifact) -> Iterator[Path]:
        """Give an empty folder for a run's reports. When the block ends, put the tree back as it was."""
        reports = artifact.scratch / "reports"
        try:
            (reports / "tmp").mkdir(parents=True)
            yield reports
        finally:
            remove_tree(reports)
            artifact.project.reset()

    def _run_once(self, artifact: Artifact, seconds: float, is_baseline: bool) -> ProgramRun:
        with self._reports(artifact) as reports:
            copied = self._copy_missing_files(artifact.image)
            if is_baseline:
                watch.ask_for_commands(reports)
            run = self._with_reports(self._run_command(artifact, reports, seconds), artifact, reports)
            artifact.project.require_no_failure()
            if is_baseline:
                artifact.project.require_intact()
                self._require_unwritten(copied, artifact.image)
                crashes = _symbolized(watch.crashes(reports), artifact.image, self.arch)
                crashed_in = [frames[0].function for frames in crashes if frames]
                run = replace(run, commands=list(watch.seen_commands(reports)), crashed_in=crashed_in)
        # Check the disk only after cleaning up: a mix that fills it by itself has failed.
        if not run.result.ok and is_disk_low(artifact.scratch):
            raise Undecided(f"the disk that holds {artifact.image} is full, while testing; free space")
        return run

    def _run_command(self, artifact: Artifact, reports: Path, seconds: float) -> ProgramRun:
        arch, run = self.arch, userland.runner(self.arch)
        port, cc = str(free_port()), str(artifact.project.compiler)
        sanitizers = f"log_path={reports}/sanitizer:print_stacktrace=1:detect_leaks=0"
        env = userland.inherited_environment(arch) | self.watch.environment(reports)
        env |= {"KBISECT_ARCH": arch.name, "KBISECT_PORT": port, "CC": cc, "TMPDIR": f"{reports}/tmp"}
        env |= {"UBSAN_OPTIONS": sanitizers, "ASAN_OPTIONS": f"{sanitizers}:verify_asan_link_order=0"}
        command = arch.expand(self.command).replace("{run}", run).replace("{port}", port).replace("{cc}", cc)
        transcript = Transcript(
            {str(artifact.image.parent): "{site}", str(reports): "{reports}", port: "{port}"}
        )
        argv = [*self.guard, "/bin/sh", "-c", command]
        start = time.monotonic()
        result = process.run_and_kill_descendants(
            argv, cwd=artifact.image, env=env, timeout=seconds, stream=transcript.feed
        )
        taken = time.monotonic() - start
        return ProgramRun(replace(result, output=self.redacted(result.output)), taken, transcript.finish())

    def redacted(self, text: str) -> str:
        return redacted_output(text, [self.command])

    def _with_reports(self, run: ProgramRun, artifact: Artifact, reports: Path) -> ProgramRun:
        """Add what the run's reports show: the files loaded, a crash's frames and the sanitizers' logs."""
        tree = artifact.image
        loaded = watch.loaded_files(reports, tree)
        stamps = {stamp for file in loaded for stamp in file.stamps}
        frames = [] if run.result.ok else self._telling_crash(run.result, reports, tree)
        defined_in = {frame.function: artifact.project.defined_in.get(frame.function, ()) for frame in frames}
        logs = "".join(path.read_text(errors="replace") for path in sorted(reports.glob("sanitizer.*")))
        return replace(
            run,
            loaded=loaded,
            unloaded=[unit for unit, stamp in artifact.project.stamps.items() if stamp not in stamps],
            loaded_by_build=list(artifact.project.loaded_by_build),
            frames=frames,
            suspects={
                name: [unit for unit in units if unit in artifact.units] for name, units in defined_in.items()
            },
            sanitizer=logs[:KEPT_OUTPUT],
        )

    def _telling_crash(self, result: process.Result, reports: Path, tree: Path) -> list[Frame]:
        """Give the frames of the crash that ended the test, or else of the last that the baseline lacks."""
        for frames in _symbolized(watch.crashes(reports), tree, self.arch):
            if result.signal or not frames or frames[0].function not in self.usual_crashes:
                return frames
        return []

    def _copy_missing_files(self, tree: Path) -> list[str]:
        """Copy in the files that the tree lacks, and list them. They are dated 1970, so a write shows."""
        names = [
            name
            for name in self.files
            if not os.path.isabs(name) and ".." not in Path(name).parts and not (tree / name).exists()
        ]
        for name in names:
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            os.utime(shutil.copy(self.files[name], tree / name), (0, 0))
        return names

    def _require_unwritten(self, copied: Sequence[str], tree: Path) -> None:
        """Raise UsageError if the test wrote to a file that was copied in for it."""
        for name in copied:
            if (tree / name).exists() and (tree / name).stat().st_mtime:
                raise UsageError(
                    f"the test writes {name}, and would start with {self.files[name]}; delete that"
                )


def _symbolized(
    crashes: Iterable[Sequence[tuple[Path, int]]], tree: Path, arch: Architecture
) -> Iterator[list[Frame]]:
    """Yield the frames of each crash: one for each address that lies in a function of a file in `tree`."""

    @cache
    def functions_in(path: Path) -> list[tuple[int, int, str]]:
        rows = parse_symbols(list_symbols(arch, path).output)
        return sorted((at & ~arch.mode_bits, size, stem(name)) for at, size, name in rows if size)

    for addresses in crashes:
        frames = []
        for given, address in addresses:
            if (path := (tree / given).resolve()).is_relative_to(tree):
                index = bisect_right(functions_in(path), (address + 1,)) - 1
                start, size, name = functions_in(path)[index] if index >= 0 else (0, 0, "")
                if address < start + size:
                    frames.append(Frame(name, address - start, str(path.relative_to(tree))))
        yield frames
