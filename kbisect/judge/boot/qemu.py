"""One boot: run QEMU until the console settles it or the budget is spent."""

import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from kbisect.base import process
from kbisect.base.errors import Undecided
from kbisect.base.files import blame_the_machine_first
from kbisect.judge.boot.budget import Usage
from kbisect.judge.boot.console import Console, Sign
from kbisect.judge.boot.machine import Ending, Machine
from kbisect.judge.boot.monitor import MonitorGone, connected
from kbisect.judge.boot.watch import Watch

PC_SAMPLES = 15


def boot(
    machine: Machine,
    image: Path,
    console: Console,
    budget: Usage,
    scratch: Path,
    *,
    calibrate: bool = False,
    peek: tuple[int, int] | None = None,
) -> Ending:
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
        with process.stop_deferred(), suppress(MonitorGone), connected(qemu, ours) as monitor:
            monitor.ask("cont")
            watch = Watch(monitor, console, budget, calibrate)
            hang = watch.until_settled()
            if not hang:
                return Ending(watch.usage())
            pcs = [pc for _ in range(PC_SAMPLES) if (pc := monitor.program_counter(machine.arch.pc_pattern))]
            memory = monitor.memory(*peek, scratch) if peek else b""
            return Ending(watch.usage(), Sign("hang", hang), pcs, memory)
        while chunk := process.read_some(qemu, 5):
            console.feed(chunk)
        with suppress(subprocess.TimeoutExpired):
            qemu.wait(5)
    return _after_exit(qemu.returncode, (scratch / "stderr").read_text(errors="replace"), console, scratch)


def _after_exit(status: int, complaints: str, console: Console, scratch: Path) -> Ending:
    if console.finished:
        return Ending(Usage(console_bytes=console.size))
    if status == 0 and "terminating on signal" not in complaints:
        return Ending()
    if "qemu: fatal: " in complaints:  # QEMU's words for a CPU state that real hardware would lock up in
        return Ending(sign=Sign("crash", "the CPU locked up", complaints[:500]))
    blame_the_machine_first(scratch, complaints)
    reason = process.Result(status, complaints).last_line
    raise Undecided(f"QEMU ended without a verdict: {reason}; check qemu_args and run `kbisect doctor`")
