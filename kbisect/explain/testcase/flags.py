"""Chooses a test case's flags. While it is reduced, they stand in a comment on its first line."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from kbisect.reduce.tokens import Edit, Splice

if TYPE_CHECKING:
    from kbisect.reduce.tree import Tree

# The flags that a test case may have. None names a file or a program, so they may come from a board.
_ALLOWED = re.compile(
    r"""-O[0-3szg]? | -std=\w+ | -nostdinc | -g
    | -m(32|64|arm|thumb|general-regs-only|strict-align|soft-float|no-[a-z0-9.-]+|s?sse[0-9.]*|avx2?|bmi2?
        |(arch|abi|cmodel|cpu|tune|fpu|fpmath|float-abi|regparm|preferred-stack-boundary)=[\w.+-]+)
    | -f(no-)?(strict-aliasing|strict-overflow|wrapv|(un)?signed-char|short-wchar|short-enums|builtin|common
        |delete-null-pointer-checks|omit-frame-pointer|optimize-sibling-calls|jump-tables|pic|PIC|pie|PIE
        |freestanding|reg-struct-return|pcc-struct-return|ms-extensions|gnu89-inline|conserve-stack
        |inline(-functions)?|unroll-loops|tree-vectorize|strict-flex-arrays=\d|trivial-auto-var-init=zero)""",
    re.X | re.A,
)
# Made-up objects may be reached through several types. Without this flag, that could be what fails.
NO_ALIASING = "-fno-strict-aliasing"
_LINE = re.compile(r"/\* flags:(.*?)\*/")


def is_allowed(flag: str) -> bool:
    return bool(_ALLOWED.fullmatch(flag))


def with_flags(text: str, unit_flags: Sequence[str]) -> str:
    """Put those of a unit's flags that a test case may have before a text."""
    allowed = [flag for flag in unit_flags if is_allowed(flag) and not flag.endswith("strict-aliasing")]
    level = [flag for flag in allowed if flag.startswith("-O")][-1:]
    others = [flag for flag in allowed if not flag.startswith("-O")]
    return f"/* flags: {' '.join([*level, *others, NO_ALIASING])} */\n{text}"


def split_flags(text: str) -> tuple[list[str], str]:
    """Give the flags on a text's first line, and the C after it."""
    found = _LINE.match(text)
    assert found
    return found[1].split(), text[found.end() :]


def drop_flags(tree: "Tree") -> Iterator[list[Edit]]:
    """Propose to drop each flag but the level and the standard. This is a pass for the reducer."""
    flags = re.finditer(r"-\S+", tree.text.partition("*/")[0])
    yield [(Splice(*one.span()),) for one in flags if not one[0].startswith(("-O", "-std=", NO_ALIASING))]
