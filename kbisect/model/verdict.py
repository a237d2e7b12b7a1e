"""Holds the records of what a probe showed, and of what the baseline showed before it."""

import re

import msgspec

from kbisect.model.record import Record

KEPT_OUTPUT = 64 << 10


class BootDetails(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What only a kernel's boot shows. Most of it comes from the execution trace, which needs a link map."""

    log_buffer: str = ""  # of a hang: printk's records, from the guest's memory
    addresses: list[int] = []  # of the backtrace, or of the CPU in a hang
    coverage: dict[str, tuple[int, int]] = {}  # for each unit of the mix: its functions that ran, and all
    blocks: list[int] = []  # of a small mix, in the order in which they ran
    live_code: dict[int, bytes] = {}  # a small mix's code as memory held it: kernels patch their code
    dismissed: str = ""  # of a pass: the signature of a failure that was put down to timing


class ProgramDetails(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What only a project's test shows."""

    sanitizer: str = ""  # what UBSan or ASan reported, even in a pass
    unloaded: list[str] = []  # of a pass: the mix's units that the test did not load
    loaded_by_build: list[str] = []  # of a pass: those that the build ran
    changed_output: str = ""  # of a pass: how it differs from what the baseline always prints


class Verdict(Record, frozen=True, kw_only=True, omit_defaults=True):
    """What one probe showed: a pass, or a failure with a kind and a signature."""

    kind: str  # "pass", a finding's kind, or "skip" where the test could not tell
    signature: str = ""  # equal for two mixes that fail in the same way
    title: str = ""
    detail: str = ""
    output: str = ""  # the console, or what the linker or the test printed
    errors: dict[str, str] = {}  # of a link: each normalized message with its text
    # A tool rejected or stopped the mix. The machine may be why, so it is tried again beside the oracle.
    refused: bool = False
    backtrace: list[str] = []
    # These only steer the search.
    stage: str = ""  # the part of the judge's work in which it failed, if that can be done alone
    suspects: dict[str, float] = {}
    functions: list[str] = []  # those of a small mix that ran, likeliest culprit first
    slow: bool = False  # it came near to being cut off by the least effort
    # How often the mix failed and was tried, under a judge that is not deterministic.
    failures: int = 0
    trials: int = 0
    boot: BootDetails = BootDetails()
    program: ProgramDetails = ProgramDetails()

    @property
    def failed(self) -> bool:
        return self.kind not in ("pass", "skip")

    @property
    def symptom(self) -> str | None:
        """The failure that the search follows, or None if there is none.

        The function that crashes depends on inlining, so it is left out.
        """
        signature = re.sub(r" in \w+$", "", self.signature) if self.kind == "crash" else self.signature
        return f"{self.kind}: {signature}" if self.failed else None


class Function(msgspec.Struct, frozen=True, array_like=True):
    """One function of a kernel, its unit, and whether a boot ran it."""

    name: str
    unit: str
    ran: bool


class Reference(msgspec.Struct, frozen=True, kw_only=True):
    """What a judge learnt from the baseline. Mixes are measured against it."""

    usage: dict[str, float] = {}  # the work that it took, in the judge's own measures
    complaints: dict[str, int] = {}  # its own warnings, counted; never held against a mix
    passed: list[str] = []  # the checks that it passed
    state: str = ""  # what a mix must show in /sys, /proc and /dev; see judge/boot/state.py
    stages: list[str] = []  # the parts of the judge's work that can be done alone, in order
    only_stage: str = ""  # if set, the judge leaves out the other stages
    loads_elf: bool = False  # its ELF file can be started as it is, though the image is another
    functions: list[Function] = []  # empty without a link map
    prefers_one_probe: bool = False  # narrowing would take longer with several probes at once

    def for_stage(self, stage: str) -> "Reference":
        """Give a copy that has the judge run, and expect, only one stage."""
        left_out = set(self.stages) - {stage}
        passed = [name for name in self.passed if name not in left_out]
        return msgspec.structs.replace(self, only_stage=stage, passed=passed)
