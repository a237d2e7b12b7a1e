"""`doctor`: what would stop a run, found without building anything."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.errors import KbisectError
from kbisect.model.arch import architecture
from kbisect.subject.linux.config import read_request
from kbisect.subject.linux.source import VERSION, default_kernel
from kbisect.toolchain import packages
from kbisect.workflows.settings import Settings
from kbisect.workflows.wiring.compilers import get_candidate, get_oracle
from kbisect.workflows.wiring.team import open_team

NEEDED_GIB = 3


@dataclass
class Examination:
    arches: list[str]
    problems: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    install: str = ""


def examine(settings: Settings) -> Examination:
    result = Examination(settings.arches)
    missing = packages.missing_headers()
    for arch in map(architecture, settings.arches):
        absent = packages.missing_programs(arch)
        missing |= absent
        try:
            read_request(settings.config, arch)
            if not absent:
                cache = Cache.open(Path(settings.cache))
                if why := get_candidate(settings, arch, get_oracle(settings, arch), cache).why_unknown:
                    result.notices.append(why)
        except KbisectError as error:
            result.problems.append(str(error))
    if missing:
        result.problems.append(f"missing: {', '.join(missing)}")
        result.install = packages.install_command(missing.values())
    kernel = settings.kernel or default_kernel()
    if VERSION.fullmatch(kernel):
        result.notices.append(f"Linux {kernel} is downloaded on first use")
    elif not os.path.exists(kernel):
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
