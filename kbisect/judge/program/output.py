"""Compares what a test prints with what the baseline's test always prints."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import zip_longest

import msgspec

MOST_LINES = 100_000  # all later lines are kept as one digest
LONGEST_LINE = 300  # a longer line is cut here, and gets a digest of the whole
LONGEST_PENDING = 1 << 20

_DURATION = re.compile(rb"\b\d+(?:\.\d+)? ?(?=(?:[mun]?s|secs?|seconds?)\b)")


class Transcript:
    """Collects a test's output as lines, without what differs from one run to the next by design.

    `placeholders` has a word to put in the place of each of this run's folders and its port.
    """

    def __init__(self, placeholders: Mapping[str, str]) -> None:
        self._words = {text.encode(): word.encode() for text, word in placeholders.items()}
        self._varying = re.compile(b"|".join(rb"(?<!\d)%s(?!\d)" % re.escape(text) for text in self._words))
        self._lines: list[str] = []
        self._pending, self._rest = b"", hashlib.sha256()
        self._has_rest = False

    def feed(self, chunk: bytes) -> None:
        whole, newline, self._pending = (self._pending + chunk).rpartition(b"\n")
        self._add(whole + newline)
        if len(self._pending) > LONGEST_PENDING:  # cut at a fixed place, however the chunks came
            self._add(self._pending[:LONGEST_PENDING])
            self._pending = self._pending[LONGEST_PENDING:]

    def finish(self) -> list[str]:
        self._add(self._pending)
        return [*self._lines, *([f"(more lines, {self._rest.hexdigest()[:12]})"] if self._has_rest else [])]

    def _add(self, text: bytes) -> None:
        text = _DURATION.sub(b"{time}", self._varying.sub(lambda found: self._words[found[0]], text))
        room = MOST_LINES - len(self._lines)
        *lines, rest = text.split(b"\n", room)
        if rest and len(lines) < room:
            lines, rest = [*lines, rest], b""
        self._lines += map(_shortened, lines)
        self._rest.update(rest)
        self._has_rest |= bool(rest)


def _shortened(line: bytes) -> str:
    more = f"... ({hashlib.sha256(line).hexdigest()[:12]})" if len(line) > LONGEST_LINE else ""
    return line[:LONGEST_LINE].decode(errors="backslashreplace") + more


class ExpectedOutput(msgspec.Struct, frozen=True):
    """What the baseline's test has printed in each of its runs."""

    lines: list[str]
    is_whole: bool = True  # it never printed anything else, or in another order

    def intersected_with(self, printed: Sequence[str]) -> "ExpectedOutput":
        """Give what this output has in common with one more run of the baseline."""
        if self.lines == printed:
            return self
        return ExpectedOutput(list((Counter(self.lines) & Counter(printed)).elements()), is_whole=False)

    def difference(self, printed: Sequence[str]) -> str:
        """Say in a few words how a run's output differs; "" if it does not."""
        if not self.is_whole:
            missing = Counter(self.lines) - Counter(printed)
            return next((f'it does not print "{line}"' for line in missing), "")
        for wanted, line in zip_longest(self.lines, printed):
            if line is None:
                return f'it does not print "{wanted}"'
            if line != wanted:
                return f'it prints "{line}"' + ("" if wanted is None else f' in place of "{wanted}"')
        return ""
