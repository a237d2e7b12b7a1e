"""A user's --test command, which judges an image with the exit codes of `git bisect run`."""

import os
from dataclasses import dataclass
from pathlib import Path

from kbisect import process
from kbisect.errors import Undecided

TIMEOUT_SECONDS = 3600
CANNOT_TELL = 125


@dataclass(frozen=True)
class UserTest:
    command: str
    folder: Path

    def run(self, image: Path, elf: Path, arch: str) -> process.Result:
        env = os.environ | {"KBISECT_IMAGE": str(image), "KBISECT_VMLINUX": str(elf), "KBISECT_ARCH": arch}
        result = process.run(
            ["/bin/sh", "-c", self.command, "kbisect-test", image],
            cwd=self.folder, env=env, timeout=TIMEOUT_SECONDS, stream=lambda chunk: None,
        )  # fmt: skip
        if result.timed_out:
            raise Undecided(f"--test ran for over {TIMEOUT_SECONDS} s; give it a timeout of its own")
        if not 0 <= result.status <= CANNOT_TELL:
            raise Undecided(
                f"--test aborted with status {result.status}: {result.last_line}; mend the command"
            )
        return result
