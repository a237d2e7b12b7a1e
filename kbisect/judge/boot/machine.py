"""The virtual machine: the same instructions, clock and random numbers on every boot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kbisect.judge.boot.budget import Usage
from kbisect.judge.boot.console import Sign
from kbisect.judge.boot.initramfs import extended
from kbisect.judge.boot.spare_cpu import OFFBEAT_TIMER, arguments_for_spare_cpu
from kbisect.model.arch import Architecture
from kbisect.model.artifact import Artifact, Module

ICOUNT_SHIFT = 5
SECONDS_PER_INSTRUCTION = (1 << ICOUNT_SHIFT) / 1e9

_DETERMINISTIC = (
    "-rtc", "base=2020-01-01,clock=vm", "-accel", "tcg", "-nodefaults", "-nic", "none", "-display", "none",
    "-no-reboot", "-serial", "stdio",
)  # fmt: skip
_COMMAND_LINE = "panic=-1 nokaslr printk.time=1"
# A stuck CPU is better told as a hang. RCU blames the other CPU, and slow code can set it off.
_WITH_MORE_CPUS = "rcupdate.rcu_cpu_stall_suppress=1"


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
    cpus: int = 1  # that `pcs` come from


@dataclass(frozen=True)
class Machine:
    arch: Architecture
    initramfs: Path
    success: str  # a pattern for the console line that ends a good boot
    qemu_args: tuple[str, ...] = ()
    append: str = ""
    cpus: int = 1
    icount_shift: int = ICOUNT_SHIFT
    megabytes: int = 128
    seed: int = 1

    @property
    def command_line(self) -> str:
        smp = (_WITH_MORE_CPUS, self.arch.smp_command_line) if self.cpus > 1 else ()
        return " ".join(filter(None, (self.arch.command_line, _COMMAND_LINE, *smp, self.append))).strip()

    def for_artifact(self, artifact: Artifact, files: Mapping[str, bytes]) -> "Machine":
        """With its modules and these files in the initramfs, which is written to its scratch folder."""
        machine, files = self, {**files, **_module_files(artifact.kernel.modules)}
        if files:
            machine = replace(machine, initramfs=artifact.scratch / "initramfs")
            machine.initramfs.write_bytes(extended(self.initramfs.read_bytes(), files))
        if self.cpus > 1 and self.arch.needs_spare_cpu:
            more = arguments_for_spare_cpu(self._board, self.cpus, artifact.scratch)
            machine = replace(machine, qemu_args=(*self.qemu_args, *more))
        return machine

    def at_other_speeds(self) -> list["Machine"]:
        """On these its CPUs meet at other moments. One CPU meets none."""
        steps = (-1, 1) if self.cpus > 1 else ()
        return [replace(self, icount_shift=self.icount_shift + step) for step in steps]

    def argv(self, image: Path) -> list[str]:
        return [
            *self._board,
            "-kernel",
            str(image),
            "-initrd",
            str(self.initramfs),
            "-append",
            self.command_line,
        ]

    @property
    def _board(self) -> list[str]:
        cpus = ["-smp", self.arch.smp.format(cpus=self.cpus)] if self.cpus > 1 else []
        if cpus and self.arch.needs_spare_cpu:
            cpus += OFFBEAT_TIMER
        return [
            *self.arch.qemu, "-icount", f"shift={self.icount_shift},sleep=off", "-seed", str(self.seed),
            "-m", str(self.megabytes), *cpus, *_DETERMINISTIC, *self.qemu_args,
        ]  # fmt: skip


def _module_files(modules: Sequence[Module]) -> dict[str, bytes]:
    """As workload/modules.c reads them."""
    order = "".join(" ".join([*module.needs, module.name]) + "\n" for module in modules)
    files = {f"modules/{module.name}.ko": module.path.read_bytes() for module in modules}
    return files and files | {"modules/order": order.encode()}
