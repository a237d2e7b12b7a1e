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
    # For a hang: where the CPU was, and the memory that was asked for.
    pcs: list[int] = field(default_factory=list)
    memory: bytes = b""


@dataclass(frozen=True)
class Machine:
    arch: Architecture
    initramfs: Path
    success: str  # a pattern for the console line that ends a good boot
    qemu_args: tuple[str, ...] = ()
    append: str = ""

    def argv(self, image: Path) -> list[str]:
        command_line = f"{self.arch.command_line} {_COMMAND_LINE} {self.append}".strip()
        return [
            *self.arch.qemu, *_DETERMINISTIC, *self.qemu_args,
            "-kernel", str(image), "-initrd", str(self.initramfs), "-append", command_line,
        ]  # fmt: skip
