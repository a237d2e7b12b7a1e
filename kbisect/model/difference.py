"""Holds the records of comparing a function in the emulator."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from kbisect.model.capture import CapturedCall

# Nothing but a disagreement about the calling convention gives these kinds of difference.
BADLY_EXTENDED = "a wrongly extended value"
CHANGED_REGISTER, LOST_REGISTER = "a changed register", "a register lost across a call"


@dataclass(frozen=True)
class Plan:
    """Which inputs a function gets."""

    seed: int = 0
    effort: float = 1  # scales how many are made up
    calls: Sequence[CapturedCall] = ()  # from a real run, in place of made-up ones
    values: Mapping[str, int] = field(default_factory=dict)  # an input to try first, by name


class Difference(msgspec.Struct, frozen=True, omit_defaults=True):
    """The first thing that a function does otherwise with the candidate than with every sound build."""

    words: str
    file: str = ""  # where the oracle's code does it
    line: int = 0
    source: str = ""  # the text of that line
    # The few instructions of each build that led to it.
    candidate_code: list[str] = []
    oracle_code: list[str] = []
    stray_callee: str = ""  # what the candidate calls, if the sound builds have no such call anywhere
    through: list[str] = []  # the other functions of the unit that the candidate's run had entered
    kind: str = ""  # such as "a wrong result"
    values: dict[str, int] = {}  # the input, by the names that C has for its parts

    def __str__(self) -> str:
        return f"{self.words} ({self.file}:{self.line})" if self.line else self.words

    @property
    def traits(self) -> list[str]:
        """What differences of one bug tend to share: the kind, the instructions, and the source's words."""
        found = {
            f"kind {self.kind}",
            *(f"source {word}" for word in re.findall(r"\w+(?=\()|[<>=!]=|<<|>>|[/%?]", self.source)),
        }
        for who, code in (("candidate", self.candidate_code), ("oracle", self.oracle_code)):
            found |= {f"{who} {word}" for row in code for word in row.split()[:1]}
        return sorted(found)

    def details(self) -> list[str]:
        """Give the source line and both builds' instructions, as rows of text."""
        rows = [f"{self.file}:{self.line}: {self.source}"] if self.source else []
        for who, code in (("candidate", self.candidate_code), ("oracle", self.oracle_code)):
            rows += (
                [
                    f"The {who}'s instructions that led to it, without mere copies:",
                    *(f"  {row}" for row in code),
                ]
                if code
                else []
            )
        return rows


class Compared(msgspec.Struct, frozen=True, omit_defaults=True):
    """What came of comparing one function."""

    function: str
    difference: Difference | None = None
    why_not: str = ""  # the reason, if the sound builds agreed on no input
    entered: list[str] = []  # the functions of the unit whose code the candidate's runs used
    lacked: str = ""  # the name of an instruction that Unicorn lacks, if one stopped a run
    inputs: int = 0
    was_recompiled: bool = (
        False  # it holds for the candidate's standalone build, which has every static whole
    )
