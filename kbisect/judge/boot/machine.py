"""The virtual machine: the same instructions, clock and random numbers on every boot."""

from dataclasses import dataclass, field
from pathlib import Path

from kbisect.judge.boot.budget import Usage
from kbisect.judge.boot.console import Sign
from kbisect.model.arch import Architecture

ICOUNT_SHIFT = 5
SECONDS_PER_INSTRUCTION = (1 << ICOUNT_SHIFT) / 1e9

_DETERMINISTIC = (
    "-icount", f"shift={ICOUNT_SHIFT},sleep=off", "-rtc", "base=2020-01-01,clock=vm", "-seed", "1",
    "-accel", "tcg", "-m", "128", "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
    "-serial", "stdio",
)  # fmt: skip
_COMMAND_LINE = "panic=-1 nokaslr printk.time=1"


@dataclass(frozen=True)
class Clock:
    """Guest time, as two bounds: the host's own clock is read before and after asking."""

    earliest: float
    latest: float


@dataclass(frozen=True)
class Ending:
    """How a boot ended, apart from what the console says."""

    usage: Usage = field(default_factory=Usage)
    sign: Sign | None = None
    pcs: list[int] = field(default_factory=list)  # for a hang: where the CPU was
    memory: dict[range, bytes] = field(default_factory=dict)  # for any failure: what was asked for
    refused: bool = False  # QEMU itself gave up


@dataclass(frozen=True)
class Machine:
    arch: Architecture
    initramfs: Path
    success: str  # a pattern for the console line that ends a good boot
    qemu_args: tuple[str, ...] = ()
    append: str = ""

    @property
    def command_line(self) -> str:
        return f"{self.arch.command_line} {_COMMAND_LINE} {self.append}".strip()

    def argv(self, image: Path) -> list[str]:
        return [
            *self.arch.qemu, *_DETERMINISTIC, *self.qemu_args,
            "-kernel", str(image), "-initrd", str(self.initramfs), "-append", self.command_line,
        ]  # fmt: skip
