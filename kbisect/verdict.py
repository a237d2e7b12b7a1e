"""What a probe showed."""

import re

import msgspec

from kbisect.guest.budget import Usage
from kbisect.guest.console import Habits


class Verdict(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: str  # "pass", a finding's kind, or "skip" where --test could not tell
    # Equal for two mixes that fail in the same way.
    signature: str = ""
    title: str = ""
    detail: str = ""
    output: str = ""  # the console, or what the linker or --test printed
    log_buffer: str = ""
    backtrace: list[str] = []
    addresses: list[int] = []  # of the backtrace, or of the CPU in a hang
    # The rest comes from the execution trace, which needs the short link's map.
    suspects: dict[str, float] = {}
    # For each unit of the mix, how many of its functions ran and how many it has.
    coverage: dict[str, tuple[int, int]] = {}
    # For a small mix: its functions that ran, likeliest culprit first, and its blocks in the order they ran.
    functions: list[str] = []
    blocks: list[int] = []
    # It was silent for about as long as the provisional budget allows, and then went on.
    slow: bool = False
    # Under --test.
    failures: int = 0
    trials: int = 0

    @property
    def failed(self) -> bool:
        return self.kind not in ("pass", "skip")

    @property
    def symptom(self) -> str | None:
        """What the search follows. The function that crashes depends on inlining, so it is left out."""
        signature = re.sub(r" in \w+$", "", self.signature) if self.kind == "crash" else self.signature
        return f"{self.kind}: {signature}" if self.failed else None


class Reference(msgspec.Struct, frozen=True):
    """The baseline's own boot, which mixes are measured against."""

    usage: Usage = Usage()
    habits: Habits = Habits()


class Function(msgspec.Struct, frozen=True, array_like=True):
    name: str
    unit: str
    ran: bool
