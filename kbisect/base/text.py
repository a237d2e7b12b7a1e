"""Formats text from compilers, consoles and boards so that it is safe to show."""

import os
import re
import shlex
from collections.abc import Sequence

from kbisect.base.errors import UsageError

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\r")
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Strip escape sequences and replace control characters, but keep tabs and line ends.

    The result cannot reorder text on screen, and is safe on a terminal and in XML.
    """
    return _UNPRINTABLE.sub("\ufffd", _ESCAPE_SEQUENCE.sub("", text))


def escaped_name(name: str) -> str:
    """Spell a file's name as valid text: each byte that is not UTF-8 becomes an escape, such as `\\xe9`."""
    return os.fsencode(name).decode(errors="backslashreplace")


def one_line(text: str, width: int = 200) -> str:
    line = " ".join(printable(text).split())
    return line if len(line) <= width else line[: width - 3] + "..."


def code_span(text: str, width: int = 200) -> str:
    """Quote text as one line of code, which Markdown shows as it is."""
    line = one_line(text, width)
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"`{line}`" if len(fence) == 1 else f"{fence} {line} {fence}"


def code_block(text: str) -> list[str]:
    """Indent text as a Markdown code block, so that it cannot pass for kbisect's own words."""
    return [f"    {line}" for line in printable(text).splitlines()]


def count(number: int, noun: str) -> str:
    """Give a number with its noun, such as "1 unit" or "3 units"."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def some(items: Sequence[str], most: int) -> str:
    """List the first `most` items, and say how many more there are."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return one_line(", ".join(items[:most]), 400) + more


def split_words(text: str, what: str) -> list[str]:
    """Split text into words as a shell would. `what` names the text in the error message."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"cannot read {what} {text!r}: {error}; quote it as for a shell") from None
