"""Boots a kernel under QEMU's GDB stub, and captures the registers and memory at a function's calls."""

import os
import select
import socket
import struct
import subprocess
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

from kbisect.base import process
from kbisect.base.stopwatch import Stopwatch
from kbisect.binary.symbols import parse_symbols
from kbisect.judge.boot.console import Console
from kbisect.judge.boot.machine import Machine
from kbisect.model.artifact import Artifact
from kbisect.model.capture import BLOCK, MOST_BLOCKS, MOST_CALLS, Breakpoint, CapturedCall

MOST_SECONDS = 60  # the boot may hang, and nothing else would end it


class _Stub:
    """A connection to QEMU's GDB stub. It raises EOFError when the boot is over."""

    def __init__(self, link: socket.socket, qemu: subprocess.Popen[bytes], console: Console) -> None:
        self._link, self._qemu, self._console = link, qemu, console
        self._watch, self._unread = Stopwatch(qemu.pid), b""

    def ask(self, command: str) -> str:
        assert self._qemu.stdout
        self._link.sendall(b"+$%s#%02x" % (command.encode(), sum(command.encode()) % 256))
        while b"#" not in self._unread[:-2]:
            link, console = self._link.fileno(), self._qemu.stdout.fileno()
            for ready in select.select([link, console], [], [], 1)[0]:
                if not (chunk := os.read(ready, 1 << 16)):
                    raise EOFError
                if ready == link:
                    self._unread += chunk
                else:
                    self._console.feed(chunk)
            if self._console.finished or self._watch.read() > MOST_SECONDS:
                raise EOFError
        reply, _, rest = self._unread.partition(b"#")
        self._unread = rest[2:]
        return reply.partition(b"$")[2].decode()

    def reachable_blocks(self, roots: Iterable[int], word: str) -> dict[int, bytes]:
        """Read the memory near these addresses, and then near each that it holds, nearest first."""
        pending, blocks, tried = deque(roots), dict[int, bytes](), set[int]()
        while pending and len(blocks) < MOST_BLOCKS and len(tried) < 4 * MOST_BLOCKS:
            address = pending.popleft() // BLOCK * BLOCK
            for start in sorted({address, address + BLOCK} - tried) if address > 1 << 16 else ():
                tried.add(start)
                if len(reply := self.ask(f"m{start:x},{BLOCK:x}")) == 2 * BLOCK:
                    blocks[start] = bytes.fromhex(reply)
                    pending += (value for (value,) in struct.iter_unpack(word, blocks[start]))
        return blocks


def capture_calls(machine: Machine, artifact: Artifact, wanted: Breakpoint) -> Iterator[CapturedCall]:
    """Yield the first calls of a function in the kernel's image."""
    table = machine.arch.emulator
    symbols = parse_symbols(artifact.kernel.symbols, "tTWdDbBrRV")
    places = [f"0,{one.address:x},4" for one in symbols if one.name == wanted.function]
    variables = {one.name: one.address for one in symbols if one.name in wanted.variables}
    word = "<Q" if table.word == 8 else "<I"
    link, qemu_end = socket.socketpair()
    stub_options = ["-S", "-chardev", f"socket,id=gdb,fd={qemu_end.fileno()}", "-gdb", "chardev:gdb"]
    with (
        link,
        qemu_end,
        process.started([*machine.argv(artifact.image), *stub_options], pass_fds=[qemu_end.fileno()]) as qemu,
        suppress(EOFError, ConnectionError),
    ):
        qemu_end.close()
        stub = _Stub(link, qemu, Console(machine.success, None, machine.command_line))
        for _ in range(MOST_CALLS if places else 0):
            for place in places:
                stub.ask(f"Z{place}")
            if not stub.ask("c").startswith("T05"):  # the guest has shut down
                return
            registers = bytes.fromhex(stub.ask("g"))
            arguments = [
                struct.unpack_from(word, registers, at * table.word)[0] for at in table.gdb_arguments
            ]
            yield CapturedCall(
                arguments, stub.reachable_blocks([*arguments, *variables.values()], word), variables
            )
            for place in places:
                stub.ask(f"z{place}")
            stub.ask("s")
