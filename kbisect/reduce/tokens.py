"""Splits preprocessed C into tokens, and changes its text."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

TOKEN = re.compile(
    r"""(?m:^[ \t]*\#.*) | /\*[\s\S]*?\*/ | //.*
    | (?:u8|[uUL])?(?:"(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)*')
    | \.?\d(?:[eEpP][+-]|[\w.])* | [\w$\x80-\xff]+
    | \.\.\. | <<= | >>= | -> | \+\+ | -- | << | >> | && | \|\| | [-+*/%&|^<>=!]= | \S""",
    re.X | re.A,
)
_JOINABLE = re.compile(r'"(?:[^\\]|\\[nt"])*"')  # a string that no digit of the next one can change
ASSEMBLY = ("asm", "__asm", "__asm__")
_TAGS = ("struct", "union", "enum")


class Splice(NamedTuple):
    """A range of a text, and what is to stand in its place."""

    start: int
    end: int
    new: str = ""


Edit = tuple[Splice, ...]  # one change, which may touch several places


def spliced(text: str, splices: Iterable[Splice]) -> str:
    """Apply splices that do not overlap."""
    parts, done = [], 0
    for start, end, new in sorted(splices, key=lambda splice: splice[:2]):
        parts += [text[done:start], new]
        done = end
    return " ".join([*parts, text[done:]])


def respaced(text: str) -> str:
    """Give the same code with standard spacing, and with about one statement on each line."""
    tokens: list[str] = []
    for token in TOKEN.findall(text):
        if token[0] == '"' and tokens and _JOINABLE.fullmatch(tokens[-1]):
            token = tokens.pop()[:-1] + token[1:]
        tokens.append(token)
    return "".join(
        f"\n{token.strip()}\n"
        if token.lstrip().startswith(("#", "//"))
        else token + ("\n" if token in ";{}" or token.startswith("/*") else " ")
        for token in tokens
    )


def is_name(token: str) -> bool:
    return token.isidentifier()


def names_in(text: str) -> Iterator[str]:
    """Yield the names that a text mentions, other than members after `.` or `->`. A tag has its keyword."""
    before = ""
    for token in TOKEN.findall(text):
        if is_name(token) and before not in (".", "->"):
            yield f"{before} {token}" if before in _TAGS else token
        before = token


def calls_of(keywords: Collection[str], text: str) -> Iterator[tuple[str, int, int]]:
    """Yield the keyword, start and end of each outermost `keyword qualifiers (...)`."""
    keyword, start, depth = "", 0, 0
    for found in TOKEN.finditer(text):
        token = found[0]
        if not keyword:
            keyword, start = token if token in keywords else "", found.start()
        elif token in "()":
            depth += 1 if token == "(" else -1
            if depth <= 0:
                yield keyword, start, found.end()
                keyword, depth = "", 0
        elif not depth and not is_name(token):
            keyword = ""


def renamed(text: str, names: dict[str, str]) -> str:
    """Replace each of these names, except where it names a member or a tag."""
    splices, before = [], ""
    for found in TOKEN.finditer(text):
        if found[0] in names and before not in (".", "->", *_TAGS):
            splices.append(Splice(*found.span(), names[found[0]]))
        before = found[0]
    return spliced(text, splices)


def unused_name(wanted: str, taken: Collection[str]) -> str:
    """Give the wanted name, with a number after it if it is taken."""
    return next(
        name for name in (f"{wanted}{number or ''}" for number in (0, *range(2, 9999))) if name not in taken
    )
