"""The folder that each command leaves in .kbisect/runs/: its full log, and what it ran with."""

import os
import platform
import shlex
import shutil
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from kbisect import process
from kbisect.files import digest, load, pretty_json, store
from kbisect.settings import Settings
from kbisect.text import printable

if TYPE_CHECKING:
    from kbisect.sample import Sampling
    from kbisect.session import Session

_REPRODUCED = ("oracle", "toolchain", "initramfs", "success", "qemu_args", "append", "test")


class RunLog:
    def __init__(self, settings: Settings, command: str) -> None:
        self.folder = (
            settings.make_state() / "runs" / f"{time.strftime('%Y%m%dT%H%M%S')}-{command}-{os.getpid()}"
        )
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path = self.folder / "log.txt"
        self._start = time.monotonic()
        self(shlex.join(["kbisect", *sys.argv[1:]]))

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def __call__(self, line: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"[{self.seconds:7.1f}] {printable(line)}\n")

    def save(self, document: object) -> None:
        (self.folder / "result.json").write_bytes(pretty_json(document))


def provenance(session: "Session", sampling: "Sampling") -> dict[str, object]:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return {
        "reproduce": shlex.join(_reproducer(session, sampling)),
        "context": session.context,
        "tools": _versions(session),
        "machine": {
            "system": f"{platform.system()} {platform.release()} {platform.machine()}",
            "cores": len(os.sched_getaffinity(0)),
            "jobs": session.settings.jobs,
            "memory_mib": memory >> 20,
            "free_disk_mib": shutil.disk_usage(session.cache.root).free >> 20,
        },
    }


def _reproducer(session: "Session", sampling: "Sampling") -> list[str]:
    from kbisect.kernel.source import default_kernel

    settings = session.settings
    argv = ["kbisect", "run", "--arch", session.arch.name, "--seed", str(sampling.seed)]
    argv += ["--fraction", repr(sampling.fraction), "--kernel", settings.kernel or default_kernel()]
    argv += ["--shard", "{}/{}".format(*sampling.shard)] * (sampling.shard != (1, 1)) + [
        "--asm"
    ] * settings.asm
    argv += ["--cc", shlex.join(session.candidate.words)] * (settings.cc is not None)
    for flag, values in (
        ("--only", sampling.only),
        ("--config", settings.config),
        ("--make-arg", settings.make_arg),
    ):
        argv += [word for value in values for word in (flag, value)]
    for name in _REPRODUCED:
        if (value := getattr(settings, name)) != getattr(Settings(), name):
            argv.append(f"--{name.replace('_', '-')}={value}")
    return argv


def _versions(session: "Session") -> dict[str, str]:
    home = session.cache.path("notes", digest("versions", session.prober.rig.key))
    versions = load(home, dict[str, str])
    if not versions:
        from importlib.metadata import PackageNotFoundError, version

        arch = session.arch
        programs = {
            "oracle": session.oracle,
            "ld": [arch.tool("ld")],
            "qemu": arch.qemu[:1],
            "make": ["make"],
        }
        versions = {
            name: process.run([*argv, "--version"], timeout=30).output.partition("\n")[0]
            for name, argv in programs.items()
            if shutil.which(argv[0])
        }
        with suppress(PackageNotFoundError):
            versions["kbisect"] = version("kbisect")
        store(home, versions)
    candidate = f"{shlex.join(session.candidate.words)} (content {session.candidate.identity[:12]})"
    return versions | {"python": platform.python_version(), "candidate": candidate}
