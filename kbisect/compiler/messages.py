"""Finds the errors in a tool's output, and reduces each to what two files with one cause have in common."""

import re

from kbisect.base.process import Result
from kbisect.base.text import one_line, printable
from kbisect.model.unit import Diagnostic

CRASHED = "the compiler crashed"
TIMED_OUT = "the compiler timed out"
FLOODED = "the compiler flooded its output"
BAD_OBJECT = "the compiler gave a bad object"
SILENT = "failed without a message"
# These say nothing of the cause, so they neither relate findings nor show progress past an error.
VAGUE = (CRASHED, TIMED_OUT, FLOODED, BAD_OBJECT, SILENT)

MAX_LINE = 2000

CRASH_WORDS = r"internal compiler error|panicked at|PLEASE submit a bug report|^Traceback \(most"

_CRASH = re.compile(CRASH_WORDS, re.M)
_ERROR = re.compile(r"^(?P<where>.*?)\b(?:fatal )?error(?:\[\w+\])?: *(?P<text>.+)", re.I | re.M)
# What comes before "error:" in a warning, or in a line of source that one quotes.
_NOT_AN_ERROR = re.compile(r'[|"]|\b(warning|note):')
_POSITION = re.compile(r"([^\s:]+):(\d+)(?::\d+)?: *$")
_COMPLAINT = re.compile(
    r"^.{0,200}(: (fatal )?error\b|: not found|\*\*\* "
    r"|undefined reference|multiple definition|ld: cannot ).*",
    re.M | re.I,
)
_LINKER_NOISE = re.compile(
    r"in function .*:$|\b(warning|note|info):|^make(\[\d+\])?:|more undefined references|^>>>|^\s|^$"
    r"|^collect2:.*returned|linker command failed",
    re.I,
)


def _readable(output: str) -> str:
    """Give the output as printable text, with long lines cut short.

    Several patterns here take quadratic time in the length of a word.
    """
    return "\n".join(line[:MAX_LINE] for line in printable(output).splitlines())


def normalize(text: str) -> str:
    """Strip paths, addresses and numbers from a message, so that one error reads the same in any file."""
    text = re.sub(r"\(\.?[\w.]+\+0x[0-9a-f]+\):?|\b0x[0-9a-f]+", "", text)
    text = re.sub(r"[\w.+@-]*(?:/[\w.+@-]+)*/[\w+@-][\w.+@-]*\.\w+|(?<!\w)(?:/[\w.+@-]+){2,}", "", text)
    # Not .s and .i: `fmv.s` and `fence.i` are instructions.
    text = re.sub(r"(?<![\w.])[\w-]+\.[chSoa]\b(?![.\w])", "", text)
    text = re.sub(r"(:\d+)+:?|\d+", "", text)
    return one_line(text.replace("‘", "'").replace("’", "'")).strip(" :") or SILENT  # noqa: RUF001


def crashed(output: str) -> bool:
    return bool(_CRASH.search(output))


def compile_errors(output: str) -> list[Diagnostic]:
    """Give the errors in a compiler's output; there is always at least one.

    If no line says "error:", the first line that is not a warning is taken as the error.
    """
    output = _readable(output)
    errors = []
    for error in _ERROR.finditer(output):
        if _NOT_AN_ERROR.search(error["where"]):
            continue
        where = _POSITION.search(error["where"]) or re.match(r"([^\s:]+):(\d+)(?::\d+)?: ", error["text"])
        file, line = (where[1], int(where[2][:9])) if where else ("", 0)
        errors.append(Diagnostic(normalize(error["text"]), one_line(error["text"]), file, line))
    first = next((line for line in output.splitlines() if line.strip() and "warning" not in line), "")
    return errors or [Diagnostic(normalize(first), one_line(first) or SILENT)]


def link_errors(output: str) -> list[Diagnostic]:
    """Give the errors in a linker's output; there is always at least one."""
    errors = []
    for line in _readable(output).splitlines():
        if not _LINKER_NOISE.search(line):
            text = re.sub(r"^\S*\bld(\.\w+)?: (error: )?|^ERROR: ", "", line)
            text = re.sub(r"^\S*:?\(\S+\+0x[0-9a-f]+\): |^\S+:\d+: ", "", text)
            errors.append(Diagnostic(normalize(text), one_line(text)))
    return errors or [Diagnostic(SILENT, SILENT)]


def first_complaint(result: Result) -> str:
    """Give the line of a failed build's output that is most likely to say why it failed."""
    complaint = _COMPLAINT.search(result.output)
    return complaint[0].strip()[:200] if complaint else result.last_line
