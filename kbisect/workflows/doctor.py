"""`doctor`: what would stop a run, found without building anything."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.errors import KbisectError
from kbisect.judge.boot.qemu import can_trace
from kbisect.subject.linux.config import read_request
from kbisect.subject.linux.source import VERSION, default_kernel
from kbisect.toolchain import packages
from kbisect.toolchain.watch import build_watch
from kbisect.workflows.aims import aims
from kbisect.workflows.settings import Settings
from kbisect.workflows.wiring.compilers import (
    get_candidate,
    get_oracle,
    missing_for_projects,
    oracle_identity,
)
from kbisect.workflows.wiring.project import checked_entry
from kbisect.workflows.wiring.team import open_team

NEEDED_GIB = 3


@dataclass
class Examination:
    arches: list[str]
    problems: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    install: str = ""
    projects: list[str] = field(default_factory=list)


def examine(settings: Settings) -> Examination:
    planned = aims(settings)
    result = Examination(list(dict.fromkeys(aim.arch for aim in planned)))
    result.projects = list(dict.fromkeys(aim.project for aim in planned if aim.project))
    has_kernel = any(not aim.project for aim in planned)
    missing = packages.missing_headers() if has_kernel else {}
    for aim in planned:
        arch, own = settings.architecture(aim.arch), settings.but(**aim.changes)
        absent = missing_for_projects(arch) if aim.project else packages.missing_programs(arch)
        missing |= absent
        try:
            checked_entry(aim.project, own) if aim.project else read_request(own.config, arch)
            if not absent:
                cache, oracle = Cache.open(Path(settings.cache)), get_oracle(own, arch)
                if why := get_candidate(own, arch, oracle, cache).why_unknown:
                    result.notices.append(why)
                if not (aim.project or own.test or can_trace(arch.qemu[0])):
                    result.problems.append(
                        f"{arch.qemu[0]} has no trace log; get one built with --enable-trace-backends=log"
                    )
                if aim.project:
                    build_watch(arch, oracle, oracle_identity(oracle, arch, cache, with_libc=True), cache)
        except KbisectError as error:
            result.problems.append(str(error))
    if missing:
        result.problems.append(f"missing: {', '.join(missing)}")
        result.install = packages.install_command(missing.values())
    kernel = settings.kernel or default_kernel()
    if has_kernel and VERSION.fullmatch(kernel):
        result.notices.append(f"Linux {kernel} is downloaded on first use")
    elif has_kernel and not os.path.exists(kernel):
        result.problems.append(f"no kernel at {kernel}; mend --kernel")
    if os.path.isdir(settings.cache) and shutil.disk_usage(settings.cache).free < NEEDED_GIB << 30:
        result.problems.append(
            f"under {NEEDED_GIB} GiB are free for {settings.cache}; free space or set KBISECT_CACHE"
        )
    if settings.board and shutil.which("git"):
        try:
            open_team(settings).read()
        except KbisectError as error:
            result.problems.append(str(error))
    result.problems = list(dict.fromkeys(result.problems))
    return result
