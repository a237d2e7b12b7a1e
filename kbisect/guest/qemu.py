"""One boot: run QEMU until the console settles it or the budget is spent."""

import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from kbisect import process
from kbisect.errors import Undecided
from kbisect.files import blame_the_machine_first
from kbisect.guest.budget import Usage
from kbisect.guest.console import Console, Sign
from kbisect.guest.machine import SECONDS_PER_INSTRUCTION, Machine
from kbisect.guest.monitor import Clock, Monitor, MonitorGone, connected

BACKSTOP_SECONDS = 900
POLL_SECONDS = 0.05
CALIBRATION_POLL_SECONDS = 0.005
HALTED_SECONDS = 0.4
PC_SAMPLES = 15
# How long a kernel may stay silent in the middle of a crash report.
REPORT_INSTRUCTIONS = 5_000_000

_RESET = Sign("crash", "the machine reset or powered off")


@dataclass
class Boot:
    sign: Sign | None  # None for a pass
    usage: Usage
    # For a hang: where the CPU was, and the memory that was asked for.
    pcs: list[int] = field(default_factory=list)
    memory: bytes = b""


def boot(
    machine: Machine,
    image: Path,
    console: Console,
    budget: Usage,
    scratch: Path,
    *,
    calibrate: bool = False,
    peek: tuple[int, int] | None = None,
) -> Boot:
    """Leaves the execution trace in `scratch`. `peek` is a physical address and size, read on a hang."""
    ours, theirs = socket.socketpair()
    # -no-shutdown: QEMU 7.2 can deadlock if it exits while it is answering us.
    argv = [
        *machine.argv(image), "-S", "-no-shutdown",
        "-d", "trace:translate_block", "-D", str(scratch / "trace"),
        "-chardev", f"socket,id=qmp,fd={theirs.fileno()}", "-mon", "qmp,mode=control",
    ]  # fmt: skip
    with (
        ours,
        theirs,
        (scratch / "stderr").open("wb") as stderr,
        process.started(argv, stderr=stderr, pass_fds=[theirs.fileno()]) as qemu,
    ):
        theirs.close()
        with process.stop_deferred(), suppress(MonitorGone), connected(ours) as monitor:
            monitor.ask("cont")
            watch = _Watch(qemu, monitor, console, budget, calibrate)
            hang = watch.until_settled()
            if not hang:
                return Boot(console.sign or (None if console.finished else _RESET), watch.usage())
            pcs = [pc for _ in range(PC_SAMPLES) if (pc := monitor.program_counter(machine.arch.pc_pattern))]
            memory = monitor.memory(*peek, scratch) if peek else b""
            return Boot(Sign("hang", hang), watch.usage(), pcs, memory)
        while chunk := process.read_some(qemu, 5):
            console.feed(chunk)
        with suppress(subprocess.TimeoutExpired):
            qemu.wait(5)
    return _after_exit(qemu.returncode, (scratch / "stderr").read_text(errors="replace"), console, scratch)


def _after_exit(status: int, complaints: str, console: Console, scratch: Path) -> Boot:
    if console.finished:
        return Boot(console.sign, Usage(console_bytes=console.size))
    if status == 0 and "terminating on signal" not in complaints:
        return Boot(console.sign or _RESET, Usage())
    if "qemu: fatal: " in complaints:  # QEMU's words for a CPU state that real hardware would lock up in
        return Boot(console.sign or Sign("crash", "the CPU locked up", complaints[:500]), Usage())
    blame_the_machine_first(scratch, complaints)
    reason = process.Result(status, complaints).last_line
    raise Undecided(f"QEMU ended without a verdict: {reason}; check qemu_args and run `kbisect doctor`")


class _Watch:
    """Polling only gives bounds. A mix is judged by the lower one, and the baseline measured by the upper."""

    def __init__(
        self,
        qemu: subprocess.Popen[bytes],
        monitor: Monitor,
        console: Console,
        budget: Usage,
        calibrate: bool,
    ) -> None:
        self._qemu, self._monitor, self._console, self._budget = qemu, monitor, console, budget
        self._calibrate = calibrate
        self._instructions = self._silence = self._most_quiet_instructions = 0
        self._most_quiet_seconds = 0.0

    def usage(self) -> Usage:
        return Usage(
            self._instructions, self._most_quiet_instructions, self._most_quiet_seconds, self._console.size
        )

    def until_settled(self) -> str | None:
        """Says what kind of hang it is, or None if the console has the answer or the machine is off."""
        console, budget = self._console, self._budget
        deadline = time.monotonic() + BACKSTOP_SECONDS
        quiet_since, clock_since = 0, None
        moved_at = time.monotonic()
        while True:
            spoke = self._listen(CALIBRATION_POLL_SECONDS if self._calibrate else POLL_SECONDS)
            if console.finished and not self._calibrate:
                return None
            asleep = not spoke and _all_threads_sleep(self._qemu.pid)
            before, self._instructions = self._instructions, self._monitor.instructions()
            clock = self._monitor.clock() if self._calibrate or not spoke else None
            quiet = self._instructions - quiet_since
            if self._calibrate:
                self._most_quiet_instructions = max(self._most_quiet_instructions, quiet)
                if clock and clock_since:
                    self._most_quiet_seconds = max(
                        self._most_quiet_seconds, clock.latest - clock_since.earliest
                    )
            shut_down = not spoke and self._instructions == before and self._monitor.has_shut_down()
            # Output that came while we were asking means that those numbers were not all silence.
            spoke = spoke or self._listen(0)
            if console.finished or (shut_down and not spoke):
                return None
            if not asleep or spoke or self._instructions != before:
                moved_at = time.monotonic()
            if spoke:
                quiet_since, clock_since = self._instructions, clock
                self._most_quiet_instructions = max(self._most_quiet_instructions, self._silence)
                hang = None
            else:
                self._silence = quiet
                clock_since = clock_since or clock
                halted = time.monotonic() - moved_at > HALTED_SECONDS
                hang = self._silent_hang(
                    quiet, _between(clock_since, clock), halted, self._instructions != before
                )
                if console.sign and quiet > REPORT_INSTRUCTIONS:
                    return None
            if console.size > budget.console_bytes:
                hang = "floods the console"
            elif self._instructions > budget.instructions:
                hang = hang or "never finishes"
            if hang:
                return None if console.sign else hang
            if time.monotonic() > deadline:
                raise Undecided(f"a boot gave no verdict in {BACKSTOP_SECONDS} s; is the machine overloaded?")

    def _silent_hang(self, instructions: int, seconds: float, halted: bool, running: bool) -> str | None:
        if halted:
            return "halted"
        busy_seconds = instructions * SECONDS_PER_INSTRUCTION
        mostly_idle = seconds > 2 * busy_seconds
        if instructions > self._budget.quiet_instructions:
            return "deadlock" if mostly_idle else "spins"
        if seconds - busy_seconds > self._budget.quiet_seconds:
            return "deadlock" if running else "halted"
        return None

    def _listen(self, seconds: float) -> bool:
        size, end = self._console.size, time.monotonic() + seconds
        while not self._console.finished:
            chunk = process.read_some(self._qemu, max(end - time.monotonic(), 0))
            if chunk == b"":
                raise MonitorGone
            self._console.feed(chunk or b"")
            if time.monotonic() >= end:
                break
            if chunk:
                # The UART sends a byte at a time. Waking for each would cost more than the boot.
                time.sleep(0.002)
        return self._console.size > size


def _between(start: Clock | None, end: Clock | None) -> float:
    return end.earliest - start.latest if start and end else 0.0


def _all_threads_sleep(pid: int) -> bool:
    """A QEMU that is only starved of CPU has a runnable thread; one with nothing to do has none."""
    try:
        stats = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/stat")]
    except OSError:
        return False
    return all(stat.rpartition(") ")[2].startswith("S") for stat in stats)
