"""Starts a boot that waits for a debugger."""

import shlex
import socket
from collections.abc import Callable

from kbisect.base import process
from kbisect.base.errors import UsageError
from kbisect.base.text import printable
from kbisect.judge.boot.judge import BootJudge
from kbisect.model.artifact import Artifact
from kbisect.model.verdict import Reference


def wait_for_debugger(
    judge: BootJudge, artifact: Artifact, reference: Reference, port: int, say: Callable[[str], None]
) -> None:
    """Start QEMU paused with a GDB stub on `port`, and show its console until the guest or GDB ends it."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}; choose another --port") from None
    stub = f"socket,id=gdb,fd={listener.fileno()},server=on,wait=off,nodelay=on"
    machine = judge.machine_for(artifact, reference.state)
    argv = [*machine.argv(artifact.image), "-S", "-chardev", stub, "-gdb", "chardev:gdb"]
    with listener, process.started(argv, pass_fds=[listener.fileno()]) as qemu:
        target = f"target remote 127.0.0.1:{listener.getsockname()[1]}"
        say(f"waiting for: {shlex.join(['gdb-multiarch', str(artifact.kernel.elf), '-ex', target])}")
        unfinished = b""
        while (chunk := process.read_some(qemu, 1)) != b"":
            *lines, unfinished = (unfinished[-4096:] + (chunk or b"")).split(b"\n")
            for line in lines:
                say(printable(line.decode(errors="replace")))
