"""Keeps passwords and the values of variables out of logs, messages and the board."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterable
from functools import cache

HIDDEN = "<hidden>"
SHORTEST_SECRET = 6  # a shorter one would match ordinary words

# All that a URL has before its host. A token may stand in the user's place, and a password may hold an @.
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")
# NAME=value, also inside quotes or after an option's own "=", but not the end of an option such as -DNAME=1.
_ASSIGNMENT = re.compile(
    r"""(?:(?<=')(?P<quoted>[A-Za-z_]\w*)=(?!['"])(?P<rest>[^']+)(?=')"""
    r"""|(?<![\w,./-])(?P<name>[A-Za-z_]\w*)=(?P<value>(?:"[^"]*"|'[^']*'|[^\s;&|'"])+))"""
)
_SECRET_NAME = re.compile(
    r"(?<![A-Z])KEY|KEY$|TOKEN|SECRET|PASSW|PASS$|AUTH(?!OR)|CREDENTIAL|LICEN[CS]E", re.I
)
_CHECKSUM = re.compile(r"<hidden:[0-9a-f]{6}>")


def without_credentials(text: str) -> str:
    """Take the user and the password out of each URL."""
    return _CREDENTIALS.sub("", text)


def redacted_command(command: str, *, comparable: bool = False) -> str:
    """Hide the value of each variable that a command sets, and the credentials in its URLs.

    With `comparable`, a short checksum takes each value's place, so that unlike commands stay unlike.
    """

    def hide(found: re.Match[str]) -> str:
        name, value = found["quoted"] or found["name"], found["rest"] or found["value"]
        if _CHECKSUM.match(value):
            return found[0]
        return f"{name}=<hidden:{_checksum(name, value)}>" if comparable else f"{name}={HIDDEN}"

    return _ASSIGNMENT.sub(hide, without_credentials(command))


def redacted_line(line: str) -> str:
    """Apply `redacted_command` to each word of a shell line, as each may be a command itself."""
    return shlex.join(map(redacted_command, shlex.split(line)))


def redacted_output(text: str, commands: Iterable[str]) -> str:
    """Hide what a program repeats of these commands' variables and of our environment.

    `NAME=value` is always hidden. A value that stands alone is hidden only if its name says that it is a
    secret: hiding `MODE=undefined` everywhere would change the messages by which findings are known.
    """
    assignments = [
        (found["quoted"] or found["name"], (found["rest"] or found["value"]).strip("'\""))
        for command in commands
        for found in _ASSIGNMENT.finditer(command)
    ]
    for name, value in assignments:
        if value:
            text = re.sub(rf"(?<![\w-]){name}=(['\"]?){re.escape(value)}\1(?!\w)", f"{name}={HIDDEN}", text)
    for name, value in (*assignments, *os.environ.items()):
        if len(value) >= SHORTEST_SECRET and _SECRET_NAME.search(name) and not value.startswith("/"):
            text = text.replace(value, HIDDEN)
    return without_credentials(text)


@cache
def _checksum(name: str, value: str) -> str:
    """Give a checksum of a variable's value. It is slow and short, to be of little use for guessing it."""
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), name.encode(), 100_000).hex()[:6]
