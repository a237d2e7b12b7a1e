"""Runs the emulator in a process of its own, so that a crash of the emulator costs only one function.

It reads pickled requests from kbisect on stdin, and writes a line for each function on stdout.
"""

import pickle
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import mkdtemp

from kbisect.base.errors import KbisectError
from kbisect.compiler.candidate import Candidate
from kbisect.emulate.runtime import Runtime, abi_flags
from kbisect.explain.compare.messages import Job, Reply, Request


class Worker:
    """Serves requests in a scratch folder. It keeps the glue that it has built for earlier ones."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._runtimes: dict[tuple[str, ...], Runtime] = {}

    def serve(self, job: Request | Job[object]) -> Iterable[Reply]:
        if not isinstance(job, Request):
            return [Reply(result=job.run(self.runtime))]
        from kbisect.explain.compare.one_unit import replies_to  # slow to load, and `check` does not need it

        return replies_to(job, self.runtime)

    def runtime(self, candidate: Candidate, flags: Sequence[str]) -> Runtime:
        compiler = (*candidate.oracle, *abi_flags(flags))
        if compiler not in self._runtimes or self._runtimes[compiler].is_nearly_full:
            folder = Path(mkdtemp(dir=self._folder))
            self._runtimes[compiler] = Runtime(candidate.arch, compiler, folder, candidate.cache)
        return self._runtimes[compiler]


def main() -> None:
    worker = Worker(Path(sys.argv[1]))
    while True:  # until kbisect ends it
        try:
            for reply in worker.serve(pickle.load(sys.stdin.buffer)):
                _send(reply)
        except (KbisectError, OSError) as error:
            _send(Reply(trouble=str(error)))


def _send(reply: Reply) -> None:
    sys.stdout.buffer.write(pickle.dumps(reply).hex().encode() + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
