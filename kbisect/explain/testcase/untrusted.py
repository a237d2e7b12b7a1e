"""Says whether a test case is safe to compile. It may come from a board, where anyone can have written it.

C can make a compiler read a file through the preprocessor, or through any string that reaches the assembler.
So a test case has no directive, and its strings name only those of the assembler's that are listed here.
"""

import codecs
import re
from itertools import groupby, takewhile

from kbisect.explain.testcase.flags import is_allowed
from kbisect.model.program import Program
from kbisect.reduce.tokens import ASSEMBLY, TOKEN

MOST_CHARACTERS = 64 << 10
MOST_FLAGS = 64
_FILE_NAME = re.compile(r"[\w.+-]{1,100}\.c", re.A)
# What compilers read differently before they see tokens: digit separators, trigraphs, joined lines
# and other characters.
_UNCLEAR = re.compile(r"\b\d[\w.]*'|\?\?|\\[ \t]*\n|[^\n\t -~]")
_PACK = re.compile(r"[ \t]*#[ \t]*pragma pack[ \t]*\([\w, ]*\)[ \t]*")
_PREPROCESSOR = re.compile(r"_Pragma|__pragma|__has_(include|embed)\w*|(u8|[uUL])?R|[#\\\"']")
_DIRECTIVE = re.compile(r"(?<![\w.])\.[A-Za-z_0-9]\w*")
_READS_A_FILE = re.compile(r"\.(incbin|include)", re.I)
_HARMLESS = re.compile(
    r"""\.(L\w*|\d+|[248]?byte|short|half|[hxd]?word|long|quad|inst|insn|[bp]?2?align|ascii|asciz|string
    |option|arch|arch_extension|syntax|(push|pop|sub)?section|previous|text|data|rodata|bss|init|discard|org
    |if|else|endif)""",
    re.X,
)
_OPERAND = re.compile(r"%[A-Za-z]?\d+|\{.*?\}")
_SYMBOL = re.compile(r'"(\w+|%\w+)?"')
_UNFINISHED = re.compile(r"\0|\.(?:[%{|}\\]|\Z)")  # an operand or a dialect could complete this dot


def why_unsafe(program: Program) -> str:
    """Give the reason why a test case must not be compiled, or "" if it may be."""
    if len(program.source) + len(program.main) > MOST_CHARACTERS or len(program.flags) > MOST_FLAGS:
        return f"it has more than {MOST_CHARACTERS >> 10} KiB of C or {MOST_FLAGS} flags"
    if not _FILE_NAME.fullmatch(program.file_name):
        return "its file's name is not a plain one"
    if flag := next((flag for flag in program.flags if not is_allowed(flag)), None):
        return f"its flag {flag!r} is not among those that a test case may have"
    return _why_unsafe(program.source) or _why_unsafe(program.main)


def _why_unsafe(text: str) -> str:
    if found := _UNCLEAR.search(text):
        return f"it has {found[0]!r}, which compilers read in different ways"
    tokens = [one for one in TOKEN.findall(text) if not (one.startswith("/*") or _PACK.fullmatch(one))]
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        is_digraph = token[-1] == "%" and following == ":"
        if token.lstrip().startswith(("#", "//")) or is_digraph or _PREPROCESSOR.fullmatch(token):
            return f"it uses the preprocessor, at {token.strip()[:40]!r}"
    has_assembly = not set(ASSEMBLY).isdisjoint(tokens)
    for at in (
        at for at, token in enumerate(tokens) if token in ASSEMBLY and tokens[at + 1 : at + 2] == ["("]
    ):
        # This may be a symbol's name, which an operand would paste into other assembly.
        strings = [*takewhile(lambda token: token[-1] == '"', tokens[at + 2 :])]
        is_statement = tokens[at - 1] in ";{}:" or tokens[at + 2 + len(strings) :][:1] != [")"]
        if not is_statement and not all(_SYMBOL.fullmatch(string) for string in strings):
            return "it gives a symbol a name that is no identifier"
    before: list[str] = []
    for is_string, group in groupby(tokens, lambda token: token[-1] == '"'):
        parts = [*group]
        string = "".join(map(_decoded, parts)) if is_string else ""
        is_printed = before[-2:] == ["printf", "("]  # such a string is data, and may name members
        is_unclear = not all(map(_HARMLESS.fullmatch, _DIRECTIVE.findall(_OPERAND.sub(" ", string)))) or (
            has_assembly and _UNFINISHED.search(string)
        )
        if _READS_A_FILE.search(string) or not string.isascii() or (is_unclear and not is_printed):
            return f"its string {string[:40]!r} could make the assembler read a file"
        before = parts
    return ""


def _decoded(literal: str) -> str:
    """Give a string literal's value. An escape that Python and C read differently gives a non-ASCII mark."""
    inner = literal[literal.index('"') + 1 : -1]
    plain = re.sub(r"""\\([ntr"'\\]|[0-3]?[0-7]{1,2}(?![0-7])|[0-3][0-7]{2})""", "", inner)
    if "\\" in plain:
        return "\N{REPLACEMENT CHARACTER}"
    return codecs.decode(inner, "unicode_escape")
