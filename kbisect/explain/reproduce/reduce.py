"""Reduces the slice of a compile or link finding to a few lines, with C-Vise."""

import os
import shlex
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided
from kbisect.base.files import file_digest, load, store, write_atomically
from kbisect.base.progress import Progress
from kbisect.compiler.packages import install_command
from kbisect.explain.bundle.bundler import set_aside
from kbisect.explain.reproduce import check_script
from kbisect.explain.reproduce.slicing import SLICE

REDUCED = "reduced.c"
_REDUCED_DIGEST = ".reduced"  # holds the digest of reduced.c as kbisect wrote it, to notice edits


@dataclass(frozen=True)
class Reduction:
    """The reduced file, its length before and after, and whether C-Vise finished in time."""

    path: Path
    lines_before: int
    lines: int
    is_finished: bool


def require_cvise() -> None:
    if not shutil.which("cvise"):
        raise Undecided(f"reduce needs C-Vise; run: {install_command(['cvise'])}")


def reduce(folder: Path, cache: Cache, jobs: int, seconds: float) -> Reduction:
    """Reduce the slice in `folder`, against the check script beside it, for at most `seconds`.

    It goes on from an earlier result, if that still shows the error.
    """
    script, result = folder / check_script.SCRIPT, folder / REDUCED

    def shows_it(path: Path) -> bool:
        return path.exists() and check_script.run(script, path).status == check_script.STILL_THERE

    start = next(filter(shows_it, (result, folder / SLICE)), None)
    if not start:
        raise Undecided(f"{folder / SLICE} no longer gives the error; delete {folder.parent} and run again")
    lines_before = _lines(folder / SLICE)
    with cache.scratch() as scratch:
        draft = Path(shutil.copyfile(start, scratch / REDUCED))
        is_finished = _run_cvise(script, draft, jobs, seconds)
        # C-Vise may have been stopped while writing, or after a step that adds text so as to remove more.
        is_better = draft.stat().st_size <= start.stat().st_size and shows_it(draft)
        text = (draft if is_better else start).read_bytes()
    if result.exists() and file_digest(result) != load(folder / _REDUCED_DIGEST, str):
        set_aside(result)
    write_atomically(result, text)
    store(folder / _REDUCED_DIGEST, file_digest(result))
    return Reduction(result, lines_before, _lines(result), is_finished)


def _run_cvise(script: Path, draft: Path, jobs: int, seconds: float) -> bool:
    """Run C-Vise on `draft` in place, and say whether it finished in time."""
    test = draft.with_name("interesting.sh")
    test.write_text(
        f"#!/bin/sh\nsh {shlex.quote(str(script))} {draft.name}\n[ $? = {check_script.STILL_THERE} ]\n"
    )
    test.chmod(0o755)
    argv = ["cvise", "--n", str(jobs), "--tidy", str(test), draft.name]
    deadline, said = time.monotonic() + seconds, b""
    with (
        Progress("reducing"),
        TemporaryDirectory(ignore_cleanup_errors=True) as short,  # C-Vise's socket needs a short path
        process.started(argv, cwd=draft.parent, env=os.environ | {"TMPDIR": short}) as child,
    ):
        while (left := deadline - time.monotonic()) > 0:
            chunk = process.read_some(child, min(left, 1))
            said = (said + (chunk or b""))[-4096:]
            if chunk == b"":
                if child.wait():
                    last = process.Result(child.returncode, said.decode(errors="replace")).last_line
                    raise Undecided(f"C-Vise failed: {last}; check `cvise --version`")
                return True
    return False


def _lines(path: Path) -> int:
    return len(path.read_bytes().splitlines())
