"""Formats reduced C with clang-format."""

import os
from tempfile import TemporaryFile

from kbisect.base import process
from kbisect.base.errors import Undecided
from kbisect.compiler import packages
from kbisect.compiler.references import find_newest

_STYLE = "{BasedOnStyle: LLVM, ColumnLimit: 100, MaxEmptyLinesToKeep: 0, ReflowComments: false}"


def require_formatter() -> str:
    """Give the name of the newest clang-format. Raise if there is none."""
    name = find_newest("clang-format", tuple(os.get_exec_path()))
    packages.require_all({} if name else {"clang-format": "clang-format"})
    return name


def formatted(text: str) -> str:
    """Format C. Its characters are kept as they are, up to Latin-1."""
    with TemporaryFile() as file:
        file.write(text.encode())
        file.seek(0)
        result = process.run(
            [require_formatter(), f"--style={_STYLE}"], stdin=file, timeout=600, limit=256 << 20
        )
    if not result.ok:
        raise Undecided(f"clang-format failed: {result.last_line}; install another version of it")
    return result.output.strip() + "\n"
