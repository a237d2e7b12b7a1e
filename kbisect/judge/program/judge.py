"""Judges a mix by how the project's test ends in the built tree."""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from kbisect.base import process
from kbisect.base.errors import BaselineFails
from kbisect.base.files import load, store
from kbisect.base.progress import Progress
from kbisect.base.text import one_line, printable
from kbisect.base.trouble import SIGNALS_FROM_OUTSIDE
from kbisect.compiler import userland
from kbisect.judge.command import CANNOT_TELL
from kbisect.judge.program.capture import capture_calls
from kbisect.judge.program.execution import ProgramRun, ProgramTest
from kbisect.judge.program.output import MOST_LINES, ExpectedOutput
from kbisect.model.artifact import Artifact
from kbisect.model.capture import Breakpoint, CapturedCall
from kbisect.model.protocols import Effort
from kbisect.model.verdict import KEPT_OUTPUT, ProgramDetails, Reference, Verdict

PROVISIONAL, FULL = 5, 30
SHORTEST_SECONDS = 0.1  # a quicker test counts as this long
# A test that fails beside another is run again alone. From this length on, that costs more than is saved.
LONG_SECONDS = 3
BASELINE_SECONDS = 3600
OTHER_OUTPUT = "the test's output differs"
_FAULTS = [signal.Signals[f"SIG{name}"] for name in ("SEGV", "BUS", "ILL", "FPE", "ABRT", "TRAP", "SYS")]
_COMPLAINT = re.compile(r"\b(fail(ed|ure|s)?|error|assert\w*|not ok)\b|^\S+:\d+: |: \S+:\d+: ", re.I)


class BaselineBehaviour(msgspec.Struct, frozen=True):
    """What all of the baseline's runs so far have shown."""

    seconds: float  # of the quickest run
    output: ExpectedOutput
    crashed_in: frozenset[str] = frozenset()


def verify_baseline(
    test: ProgramTest, baseline: Artifact, repeats: int
) -> tuple[BaselineBehaviour, ProgramRun]:
    """Test the baseline, and give its habits and its last run. Raise BaselineFails if any run fails.

    The test runs several times at first, and once in each later command.
    """
    habits_file = test.cache.path("notes", f"{test.key}.habits")
    known = load(habits_file, BaselineBehaviour)
    runs, most = list[ProgramRun](), max(repeats, 2)
    with Progress("testing the baseline", 0 if known else most) as progress:
        for _ in range(most):
            runs.append(test.run(baseline, BASELINE_SECONDS, is_baseline=True))
            progress.advance()
            if known and runs[0].result.ok:
                break
    if failed := [run.result for run in runs if not run.result.ok]:
        habits_file.unlink(missing_ok=True)
        raise BaselineFails(_baseline_failure_message(test, failed, len(runs)))
    habits = known or BaselineBehaviour(runs[0].seconds, ExpectedOutput(list(runs[0].printed)))
    for run in runs:
        habits = BaselineBehaviour(
            min(habits.seconds, run.seconds),
            habits.output.intersected_with(run.printed),
            habits.crashed_in.union(run.crashed_in),
        )
    if habits != known:
        store(habits_file, habits)
    return habits, runs[-1]


def _baseline_failure_message(test: ProgramTest, failed: Sequence[process.Result], runs: int) -> str:
    said = f"status {failed[0].status}: {failed[0].last_line}"
    if len(failed) < runs:
        rate = f"{len(failed)} of {runs} times"
        return f"the test is flaky: it fails {rate} on the baseline ({said}); make it steady"
    cure = "mend the test"
    if test.guard and userland.WRITES_TO_THE_ORIGINAL.search(failed[0].output):
        cure = "it runs in a copy and may not write to your folder, so use relative paths"
    elif userland.runner(test.arch) and "{run}" not in test.command:
        cure = f"put {{run}} before each {test.arch.name} program"
    return f"the test fails on the baseline ({said}); {cure}"


@dataclass(frozen=True)
class ProgramJudge:
    """Judges a mix by its test's exit status and, with `same_output`, by what it prints."""

    test: ProgramTest
    habits: BaselineBehaviour
    same_output: bool = False
    efforts: Sequence[Effort] = (PROVISIONAL, FULL)
    is_deterministic: bool = False

    @property
    def key(self) -> str:
        return self.test.key + "-same-output" * self.same_output

    def survey(self, baseline: Artifact) -> str:
        return ""

    def learn(self, baseline: Artifact, stable_state: str) -> Reference:
        """Give the baseline's running time as the reference, without running the test.

        `verify_baseline` has run it already, because the list of units depends on what it loads.
        """
        seconds = max(self.habits.seconds, SHORTEST_SECONDS)
        return Reference(usage={"seconds": seconds}, prefers_one_probe=seconds >= LONG_SECONDS)

    def observe(self, artifact: Artifact, effort: Effort, reference: Reference) -> ProgramRun:
        test = replace(self.test, usual_crashes=self.habits.crashed_in)
        return test.run(artifact, effort * reference.usage["seconds"])

    def capture(self, artifact: Artifact, reference: Reference, wanted: Breakpoint) -> list[CapturedCall]:
        """Test a mix, and give the first calls of one function."""
        return capture_calls(self.test, artifact, FULL * reference.usage["seconds"], wanted)

    def _after_status_zero(self, seen: ProgramRun) -> Verdict:
        """Give the verdict on a test that exited with 0: a pass, unless `same_output` finds a difference."""
        expected = self.habits.output
        is_compared = self.same_output or expected.is_whole
        change = one_line(self.test.redacted(expected.difference(seen.printed))) if is_compared else ""
        if change and self.same_output:
            output = printable(seen.result.output[-KEPT_OUTPUT:])
            title, details = f"{OTHER_OUTPUT}: {change}", ProgramDetails(sanitizer=seen.sanitizer)
            return Verdict(
                kind="wrong-result", signature=OTHER_OUTPUT, title=title, detail=change, output=output,
                program=details,
            )  # fmt: skip
        details = ProgramDetails(
            sanitizer=seen.sanitizer,
            unloaded=[*seen.unloaded],
            loaded_by_build=[*seen.loaded_by_build],
            changed_output=change,
        )
        return Verdict(kind="pass", program=details)

    def _telling_line(self, seen: ProgramRun) -> str:
        """Give the first line that the baseline does not print.

        Where the baseline's output varies, a new line may be only a date, so one that complains goes first.
        """
        expected, printed = self.habits.output, seen.printed[:MOST_LINES] or seen.result.output.splitlines()
        usual = {*expected.lines} if seen.printed else set()
        lines = [line for line in printed if line.strip() and line not in usual]
        is_plain = expected.is_whole and seen.printed and seen.result.signal != signal.SIGABRT
        found = lines[:1] if is_plain else [*filter(_COMPLAINT.search, lines), *lines[-1:]]
        return one_line(self.test.redacted(found[0]), 300) if found else ""

    def compare(self, seen: ProgramRun, reference: Reference) -> Verdict:
        result = seen.result
        slow = seen.seconds > 0.7 * PROVISIONAL * reference.usage["seconds"] and not result.timed_out
        if result.ok:
            return self._after_status_zero(seen).but(slow=slow)
        if result.status == CANNOT_TELL and seen.step == "test":
            return Verdict(kind="skip", title="the test could not tell")
        kind, signature = "wrong-result", f"the {seen.step} exits with status {result.status}"
        if result.timed_out:
            kind, signature = "hang", f"the {seen.step} {'sleeps for good' if result.slept else 'spins'}"
        elif result.signal in (*_FAULTS, *SIGNALS_FROM_OUTSIDE):
            place = f" in {seen.frames[0].function}" if seen.frames and result.signal in _FAULTS else ""
            kind, signature = "crash", f"{signal.strsignal(result.signal)}{place}"
        said = self._telling_line(seen)
        if seen.frames and kind == "wrong-result":  # a harness has turned the signal into a status
            said = f"a crash in {seen.frames[0].function}"
        has_words = kind == "wrong-result" or (result.signal == signal.SIGABRT and _COMPLAINT.search(said))
        was_stopped = result.status in (126, 127) or result.signal in SIGNALS_FROM_OUTSIDE
        suspects: dict[str, float] = {}
        for rank, units in enumerate(seen.suspects.values(), 1):
            suspects = dict.fromkeys(units, rank**-1.3) | suspects
        return Verdict(
            kind=kind,
            signature=f"the {seen.step} never ends" if kind == "hang" else signature,
            title=f"{signature}: {one_line(said, 100)}" if said and has_words else signature,
            detail=said,
            output=printable(result.output[-KEPT_OUTPUT:]),
            # The machine can cause these too, so the oracle's objects must then get through.
            refused=seen.step == "build" or (was_stopped and not result.timed_out),
            program=ProgramDetails(sanitizer=seen.sanitizer),
            backtrace=[f"{frame.function}+{frame.offset:#x}  {frame.module}" for frame in seen.frames],
            suspects=suspects,
            functions=[name for name, units in seen.suspects.items() if units],
            slow=slow,
        )
