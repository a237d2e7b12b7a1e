"""Running git through GitPython, in a repository that we name and nowhere else."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from kbisect.base.errors import Undecided
from kbisect.base.text import one_line

NETWORK_SECONDS = 300

# A git hook that calls kbisect hands these down, and they would point every command at the user's repository.
_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")
_ENVIRONMENT = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
_CONFIG = ("-c", "gc.autoDetach=false", "-c", "core.hooksPath=/dev/null")


@dataclass(frozen=True)
class Reply:
    ok: bool
    data: bytes
    errors: str

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace").strip()

    @property
    def complaint(self) -> str:
        lines = self.errors.splitlines() or ["no reason given"]
        return one_line(next((line for line in lines if "fatal" in line or "reject" in line), lines[0]))


def attempt(folder: Path, *arguments: str, stdin: bytes = b"") -> Reply:
    for name in _INHERITED:
        os.environ.pop(name, None)
    try:
        from git import Git
    except ImportError:
        raise Undecided("missing git; run: apt-get install git") from None
    with tempfile.TemporaryFile() as source:
        source.write(stdin)
        source.seek(0)
        status, data, errors = Git(folder).execute(
            ["git", *_CONFIG, *arguments],
            istream=source, env=_ENVIRONMENT, with_extended_output=True, with_exceptions=False,
            stdout_as_string=False, strip_newline_in_stdout=False,
            kill_after_timeout=NETWORK_SECONDS if arguments[0] in ("fetch", "push") else None,
            # A push killed along with us could leave a lock in a remote on this machine.
            start_new_session=arguments[0] == "push",
        )  # fmt: skip
    return Reply(status == 0, data, errors)


def git(folder: Path, *arguments: str, stdin: bytes = b"") -> Reply:
    reply = attempt(folder, *arguments, stdin=stdin)
    if not reply.ok:
        raise Undecided(
            f"git {arguments[0]} failed in {folder}: {reply.complaint}; check the disk and permissions"
        )
    return reply


def ensure_repository(folder: Path, *options: str) -> None:
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
            git(Path(draft), "init", "--quiet", "--template=", *options, "new")
            try:
                (Path(draft) / "new").rename(folder)
            except OSError:
                if not folder.exists():  # else another process was first
                    raise
