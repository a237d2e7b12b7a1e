"""Runs a command so that it cannot write to a folder, in a mount namespace of its own."""

import os
import shutil
from functools import cache
from pathlib import Path

from kbisect.base import process

# The arguments are the folder, a folder in it that stays writable or else nothing, and the command.
_MOUNT = """
if [ -n "$2" ]; then mount --bind "$2" "$2" || exit 126; fi
mount --rbind "$1" "$1" && mount -o remount,bind,ro "$1" && cd "$PWD" || exit 126
shift 2
exec "$@"
"""


@cache
def read_only_prefix(folder: Path, writable: Path) -> tuple[str, ...]:
    """Give the words to put before a command, under which `folder` is read-only but for `writable`.

    There are no words if the host allows no such namespace, as in most containers.
    """
    folder = folder.resolve()
    mount = ("/bin/sh", "-c", _MOUNT, "sh", str(folder), str(writable) * writable.is_relative_to(folder))
    as_root = ("unshare", "--mount", *mount)
    # Only root may mount, so a user becomes root in one namespace, and itself again in a second.
    as_user = (
        *("unshare", "--map-root-user", "--mount", *mount),
        *("unshare", f"--map-user={os.geteuid()}", f"--map-group={os.getegid()}"),
    )
    ways = (as_root, as_user) if shutil.which("unshare") else ()
    return next((way for way in ways if process.run([*way, "true"], cwd=writable, timeout=60).ok), ())
