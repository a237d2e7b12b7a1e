"""Groups and filters compiler flags, and finds those that a compiler refuses on an empty file."""

import os
from collections.abc import Callable, Sequence
from functools import cache

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.trouble import raise_if_machine_fault
from kbisect.compiler.messages import crashed

Flag = tuple[str, ...]  # with its argument, if that is a word of its own

TIMEOUT_SECONDS = 60


def without_includes(flags: Sequence[str]) -> list[str]:
    """Drop the -include flags, for source that is preprocessed already.

    It holds those files, and not every compiler knows to skip them.
    """
    return [word for flag in grouped(flags) if flag[0] != "-include" for word in flag]


def without_preprocessing(flags: Sequence[str]) -> list[str]:
    """Drop the preprocessor's flags and -Werror, to compile a self-contained file in another folder."""
    unused = ("-I", "-D", "-include", "-isystem", "-iquote", "-idirafter", "-fmacro-prefix-map", "-Werror")
    return [word for flag in grouped(flags) if not flag[0].startswith(unused) for word in flag]


def grouped(words: Sequence[str]) -> list[Flag]:
    """Group the words of a command into flags, each with its arguments."""
    flags: list[Flag] = []
    for word in words:
        if flags and (not word.startswith("-") or flags[-1] in (("-Xclang",), ("-mllvm",))):
            flags[-1] += (word,)
        else:
            flags.append((word,))
    return flags


@cache
def takes_an_empty_file(argv: tuple[str, ...], suffix: str, identity: str, store: Cache) -> bool:
    """Say whether a command accepts an empty file. A crash counts as accepting: it is a bug, not a refusal.

    `identity` only keeps the cached answers for different builds of a compiler apart.
    """
    with store.scratch() as scratch:
        (scratch / f"empty{suffix}").touch()
        env = os.environ | {"TMPDIR": str(scratch)}
        words = [*argv, "-o", str(scratch / "out.o"), str(scratch / f"empty{suffix}")]
        result = process.run(words, cwd=scratch, env=env, timeout=TIMEOUT_SECONDS)
        if not result.ok:
            raise_if_machine_fault(result, scratch, "compiling an empty file")
        return result.ok or bool(result.signal) or crashed(result.output)


def refused(flags: Sequence[Flag], accepts: Callable[[list[Flag]], bool]) -> list[Flag]:
    """Give the flags that must be dropped for an empty file to compile.

    The list is empty if the file does not compile even with no flags.
    """
    if accepts(list(flags)) or not accepts([]):
        return []
    kept: set[Flag] = set()
    for _ in range(2):  # a flag may need one that comes after it
        for flag in flags:
            if flag not in kept and accepts([other for other in flags if other in kept or other == flag]):
                kept.add(flag)
    return [flag for flag in dict.fromkeys(flags) if flag not in kept]
