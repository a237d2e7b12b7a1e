"""Runs QEMU for one boot, until the console shows the outcome or the budget is spent, or for a debugger."""

import re
import shlex
import socket
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from kbisect.base import process
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.text import printable
from kbisect.base.trouble import raise_if_machine_fault
from kbisect.judge.boot.budget import Usage
from kbisect.judge.boot.console import Console, Sign, normalize
from kbisect.judge.boot.machine import Ending, Machine
from kbisect.judge.boot.watch import Watch
from kbisect.model.artifact import Artifact

PC_SAMPLES = 15
LOAD_SECONDS = 60


def boot(
    machine: Machine,
    image: Path,
    console: Console,
    budget: Usage,
    scratch: Path,
    *,
    calibrate: bool = False,
    peek: Sequence[range] = (),
    traced: bool = True,
) -> Ending:
    """Boot an image, feed its output to `console`, and say how the boot ended.

    The execution trace is left in `scratch`. `peek` has the physical addresses to read after a failure.
    `calibrate` measures the boot's usage closely, as the baseline needs.
    """
    # This is slow to import, and a cached run boots nothing.
    from kbisect.judge.boot.monitor import MonitorGone, connected

    own_end, qemu_end = socket.socketpair()
    # -no-shutdown: QEMU 7.2 can deadlock if it exits while it is answering us.
    argv = [
        *machine.argv(image), "-S", "-no-shutdown",
        *(["-d", "trace:translate_block", "-D", str(scratch / "trace")] if traced else []),
        "-chardev", f"socket,id=qmp,fd={qemu_end.fileno()}", "-mon", "qmp,mode=control",
    ]  # fmt: skip
    with (
        own_end,
        qemu_end,
        (scratch / "stderr").open("wb") as stderr,
        process.started(argv, stderr=stderr, pass_fds=[qemu_end.fileno()]) as qemu,
    ):
        qemu_end.close()
        with process.stop_deferred(), suppress(MonitorGone), connected(qemu, own_end) as monitor:
            monitor.ask("cont")
            watch = Watch(monitor, console, budget, calibrate, machine.cpus)
            hang = watch.until_settled()
            if not hang and not console.sign:
                return Ending(watch.usage())
            samples = range(PC_SAMPLES if hang else 0)
            pcs = [pc for _ in samples for pc in monitor.program_counters(machine.arch.pc_pattern) if pc]
            memory = {part: monitor.memory(part.start, len(part), scratch) for part in peek}
            return Ending(watch.usage(), Sign("hang", hang) if hang else None, pcs, memory, cpus=machine.cpus)
        while chunk := process.read_some(qemu, 5):
            console.feed(chunk)
        with suppress(subprocess.TimeoutExpired):
            qemu.wait(5)
    return _after_exit(qemu.returncode, (scratch / "stderr").read_text(errors="replace"), console, scratch)


def _after_exit(status: int, complaints: str, console: Console, scratch: Path) -> Ending:
    """Say how a boot ended when QEMU exited or stopped answering."""
    if console.finished:
        return Ending(Usage(console_bytes=console.size))
    if status == 0 and "terminating on signal" not in complaints:
        return Ending()
    if "qemu: fatal: " in complaints:  # QEMU's words for a CPU state that real hardware would lock up in
        return Ending(sign=Sign("crash", "the CPU locked up", complaints[:500]))
    if status == 0:
        raise Undecided("something ended QEMU with a signal; run it again")
    return _refusal(process.Result(status, complaints), scratch)


def can_trace(qemu: str) -> bool:
    """Say whether this QEMU can log a trace. That takes the `log` backend, which a distribution may omit."""
    return "trace:" in process.run([qemu, "-d", "help"], timeout=LOAD_SECONDS).output


def load(machine: Machine, image: Path, scratch: Path) -> Ending | None:
    """Have QEMU read the image without running it, and give its refusal, or None if it accepts it."""
    (scratch / "quit").write_text('{"execute": "qmp_capabilities"}{"execute": "quit"}')
    argv = [word if word != "stdio" else "null" for word in machine.argv(image)]
    with (scratch / "quit").open("rb") as commands:
        result = process.run([*argv, "-S", "-qmp", "stdio"], stdin=commands, timeout=LOAD_SECONDS)
    if result.timed_out:
        raise Undecided(f"QEMU did not start in {LOAD_SECONDS} s; run `kbisect doctor`")
    return None if result.ok else _refusal(result, scratch)


def _refusal(result: process.Result, scratch: Path) -> Ending:
    """Describe a QEMU that crashed or rejected the kernel. Raise Undecided if the machine is at fault."""
    raise_if_machine_fault(result, scratch, "running QEMU")
    complaint = re.sub(r"^qemu\S*: ", "", result.last_line.replace(f"{scratch}/", "").replace("tree/", ""))
    headline = "QEMU crashed" if result.signal else f"QEMU refuses the kernel: {normalize(complaint)}"
    return Ending(sign=Sign("crash", headline, complaint), refused=True)


def wait_for_debugger(machine: Machine, artifact: Artifact, port: int, say: Callable[[str], None]) -> None:
    """Start QEMU paused with a GDB stub on `port`, and show its console until the guest or GDB ends it."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}; choose another --port") from None
    stub = f"socket,id=gdb,fd={listener.fileno()},server=on,wait=off,nodelay=on"
    argv = [*machine.argv(artifact.image), "-S", "-chardev", stub, "-gdb", "chardev:gdb"]
    with listener, process.started(argv, pass_fds=[listener.fileno()]) as qemu:
        target = f"target remote 127.0.0.1:{listener.getsockname()[1]}"
        say(f"waiting for: {shlex.join(['gdb-multiarch', str(artifact.kernel.elf), '-ex', target])}")
        unfinished = b""
        while (chunk := process.read_some(qemu, 1)) != b"":
            *lines, unfinished = (unfinished[-4096:] + (chunk or b"")).split(b"\n")
            for line in lines:
                say(printable(line.decode(errors="replace")))
