"""Starts a worker and sends it requests. A worker that dies is replaced."""

import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import cast

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided
from kbisect.base.stopwatch import Stopwatch
from kbisect.emulate.errors import CannotCompare
from kbisect.explain.compare.messages import Job, R, Reply, Request
from kbisect.model.difference import Compared

WORKER = (sys.executable, "-P", "-m", "kbisect.explain.compare.worker")
MOST_SECONDS = 900  # of work on one function, beyond which the emulator is taken to be stuck
CRASHED = "the emulator crashed"


class Connection:
    """One worker, started by the first request. It holds a job slot, so use and close it on one thread."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self._exits = cache, ExitStack()
        self._child: subprocess.Popen[bytes] | None = None
        self._unread = b""

    def close(self) -> None:
        self._child, self._unread = None, b""
        with suppress(BrokenPipeError):
            self._exits.close()

    def compare(self, request: Request) -> Iterator[Compared]:
        """Yield what came of each of the request's functions, in order."""
        pending = list(request.functions)
        while pending:
            self._send(replace(request, functions=pending))
            is_loaded = False
            while pending and (reply := self._receive()):
                is_loaded = True
                if reply.trouble:
                    raise Undecided(reply.trouble)
                if reply.compared:
                    del pending[0]
                    yield reply.compared
            if pending:
                why = self._close_crashed()
                lost, pending = (pending[:1], pending[1:]) if is_loaded else (pending, [])
                yield from (Compared(name, why_not=why) for name in lost)

    def call(self, job: Job[R]) -> R:
        """Give a job's result. Raise CannotCompare if it crashes the worker."""
        self._send(job)
        if not (reply := self._receive()):
            raise CannotCompare(self._close_crashed())
        if reply.trouble:
            raise Undecided(reply.trouble)
        return cast(R, reply.result)

    def _close_crashed(self) -> str:
        """Close a worker that has died, and give the reason."""
        said = self._errors.read_text(errors="replace").strip().rpartition("\n")[2][:200]
        self.close()
        return f"{CRASHED} ({said})" if said else CRASHED

    def _send(self, request: Request | Job[object]) -> None:
        if not self._child:
            folder = self._exits.enter_context(self._cache.scratch())
            self._errors = folder / "errors"
            stderr = self._exits.enter_context(self._errors.open("wb"))
            self._child = self._exits.enter_context(
                process.started([*WORKER, folder], stdin=subprocess.PIPE, stderr=stderr)
            )
        assert self._child.stdin
        with suppress(BrokenPipeError):
            self._child.stdin.write(pickle.dumps(request))
            self._child.stdin.flush()

    def _receive(self) -> Reply | None:
        """Give the worker's next reply, or None if it has died or is stuck."""
        assert self._child
        watch = Stopwatch(self._child.pid)
        while b"\n" not in self._unread:
            chunk = process.read_some(self._child, 1)
            if chunk == b"" or (chunk is None and watch.read() > MOST_SECONDS):
                return None
            self._unread += chunk or b""
        line, _, self._unread = self._unread.partition(b"\n")
        reply: Reply = pickle.loads(bytes.fromhex(line.decode()))
        return reply
