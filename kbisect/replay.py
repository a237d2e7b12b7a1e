"""`replay`: boot a finding's mix again, for a person or a debugger."""

import shlex
import socket
from collections.abc import Callable

from kbisect import process
from kbisect.errors import Undecided, UsageError
from kbisect.guest.machine import Machine
from kbisect.kernel.link import LinkFailure
from kbisect.rig import Mix, Probe
from kbisect.session import Session
from kbisect.text import printable
from kbisect.toolchain.messages import link_errors


def wait_for_debugger(session: Session, mix: Mix, port: int, say: Callable[[str], None]) -> None:
    """Runs until the guest or the debugger ends it. The addresses are those in the bundle."""
    rig = session.prober.rig
    if not isinstance(rig.judge, Machine):
        raise UsageError("--gdb cannot reach inside --test; drop one of them")
    with session.cache.scratch() as scratch:
        linked = rig.link(Probe(mix, kbuild=session.prober.needs_kbuild(mix)), scratch)
        if isinstance(linked, LinkFailure):
            raise Undecided(
                f"there is nothing to debug: {link_errors(linked.output)[0].text}; mend the link first"
            )
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise UsageError(
                f"cannot listen on port {port}: {error.strerror}; choose another --port"
            ) from None
        stub = f"socket,id=gdb,fd={listener.fileno()},server=on,wait=off,nodelay=on"
        argv = [*rig.judge.argv(linked.image), "-S", "-chardev", stub, "-gdb", "chardev:gdb"]
        with listener, process.started(argv, pass_fds=[listener.fileno()]) as qemu:
            target = f"target remote 127.0.0.1:{listener.getsockname()[1]}"
            say(f"waiting for: {shlex.join(['gdb-multiarch', str(linked.elf), '-ex', target])}")
            unfinished = b""
            while (chunk := process.read_some(qemu, 1)) != b"":
                *lines, unfinished = (unfinished[-4096:] + (chunk or b"")).split(b"\n")
                for line in lines:
                    say(printable(line.decode(errors="replace")))
