"""What a probe showed, and what the baseline showed before it."""

import re

import msgspec

KEPT_OUTPUT = 64 << 10


class Verdict(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: str  # "pass", a finding's kind, or "skip" where --test could not tell
    # Equal for two mixes that fail in the same way.
    signature: str = ""
    title: str = ""
    detail: str = ""
    stage: str = ""  # the part of the judge's work in which it failed, if that can be done alone
    in_newer_check: bool = False  # an earlier release does not run that stage
    output: str = ""  # the console, or what the linker or --test printed
    errors: dict[str, str] = {}  # of a link: each normalized message with its text, from the whole output
    # A tool turned the mix down before it ran. Only a second try beside the oracle shows the mix is why.
    refused: bool = False
    log_buffer: str = ""
    sanitizer: str = ""  # what UBSan or ASan reported, even in a pass
    # Of a project's pass: the mix's units that the test did not load, and those that the build ran.
    unloaded: list[str] = []
    loaded_by_build: list[str] = []
    changed_output: str = ""  # of a pass: how it differs from what the baseline always prints
    backtrace: list[str] = []
    addresses: list[int] = []  # of the backtrace, or of the CPU in a hang
    # The rest comes from the execution trace, which needs a link map.
    suspects: dict[str, float] = {}
    # For each unit of the mix, how many of its functions ran and how many it has.
    coverage: dict[str, tuple[int, int]] = {}
    # For a small mix: its functions that ran, likeliest culprit first, and its blocks in the order they ran.
    functions: list[str] = []
    blocks: list[int] = []
    live_code: dict[int, bytes] = {}  # its code as memory held it, by address: kernels patch their code
    # It came near to being cut off by the least effort, and then went on.
    slow: bool = False
    dismissed: str = ""  # of a pass: the signature of a failure that was put down to timing
    # Under a judge that can be flaky.
    failures: int = 0
    trials: int = 0

    def but(self, **changes: object) -> "Verdict":
        return msgspec.structs.replace(self, **changes)

    @property
    def failed(self) -> bool:
        return self.kind not in ("pass", "skip")

    @property
    def symptom(self) -> str | None:
        """What the search follows. The function that crashes depends on inlining, so it is left out."""
        signature = re.sub(r" in \w+$", "", self.signature) if self.kind == "crash" else self.signature
        return f"{self.kind}: {signature}" if self.failed else None


class Function(msgspec.Struct, frozen=True, array_like=True):
    name: str
    unit: str
    ran: bool


class Reference(msgspec.Struct, frozen=True, kw_only=True):
    """What a judge learnt from the baseline. Mixes are measured against it."""

    usage: dict[str, float] = {}  # the work that it took, in the judge's own measures
    complaints: dict[str, int] = {}  # never held against a mix
    passed: list[str] = []  # its checks
    state: str = ""  # what a mix must show of itself, as the judge words it
    stages: list[str] = []  # in order
    only_stage: str = ""  # the judge is to leave out the others
    loads_elf: bool = False  # its ELF file can be started as it is, though the image is another
    functions: list[Function] = []  # empty without a link map

    def for_stage(self, stage: str) -> "Reference":
        left_out = set(self.stages) - {stage}
        passed = [name for name in self.passed if name not in left_out]
        return msgspec.structs.replace(self, only_stage=stage, passed=passed)
