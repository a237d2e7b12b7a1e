"""`doctor`: what would stop a run, found without building anything."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from kbisect import tools
from kbisect.cache import Cache
from kbisect.errors import KbisectError
from kbisect.kernel.arch import architecture
from kbisect.kernel.config import read_request
from kbisect.kernel.source import VERSION, default_kernel
from kbisect.session import get_oracle
from kbisect.settings import Settings
from kbisect.team.team import Team
from kbisect.toolchain.candidate import get_candidate

NEEDED_GIB = 3


@dataclass
class Examination:
    arches: list[str]
    problems: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    install: str = ""


def examine(settings: Settings) -> Examination:
    result = Examination(settings.arches)
    missing = tools.missing_headers()
    for arch in map(architecture, settings.arches):
        absent = tools.missing_programs(arch)
        missing |= absent
        try:
            read_request(settings.config, arch)
            if not absent:
                get_candidate(settings, arch, get_oracle(settings, arch), Cache.open(Path(settings.cache)))
        except KbisectError as error:
            result.problems.append(str(error))
    if missing:
        result.problems.append(f"missing: {', '.join(missing)}")
        result.install = tools.install_command(missing.values())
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
            Team(settings).read()
        except KbisectError as error:
            result.problems.append(str(error))
    result.problems = list(dict.fromkeys(result.problems))
    return result
