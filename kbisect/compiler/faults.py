"""Finds the faults that can be planted in a compiler's assembly, for the demo compiler and selftest.

It imports nothing from kbisect, so that the demo compiler starts fast.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

Rules = Mapping[str, Sequence[Sequence[str]]]  # an arch's `faults` table


class Fault(NamedTuple):
    """A change to one line of assembly that makes a function wrong."""

    kind: str
    function: str
    line: int
    replacement: str


def possible_faults(assembly: Sequence[str], rules: Rules) -> Iterator[Fault]:
    compiled = [(kind, re.compile(old), new) for kind, pairs in rules.items() for old, new in pairs]
    function, inline_asm = "", False
    for number, line in enumerate(assembly):
        if start := re.match(r"\t\.type\t([\w.]+), ?[@%]function", line):
            function = start[1]
        elif line.startswith("\t.size\t"):
            function = ""
        elif marker := re.match(r' ?(?:#|//|@) (\d+) ".*" [12]', line):
            inline_asm = marker[1] != "0"  # the kernel's own text, which no compiler would change
        elif function and not inline_asm:
            for kind, pattern, replacement in compiled:
                if pattern.search(line):
                    yield Fault(kind, function, number, pattern.sub(replacement, line, count=1))
