"""Describes the virtual machine, which has the same instructions, clock and random numbers on every boot."""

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
# Report a stuck CPU as a hang: RCU's stall warning blames the other CPU, and slow code can set it off.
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
    memory: dict[range, bytes] = field(default_factory=dict)  # for any failure: the ranges in `peek`
    refused: bool = False  # QEMU itself gave up
    cpus: int = 1  # the number of CPUs that `pcs` come from


@dataclass(frozen=True)
class Machine:
    """The settings of a virtual machine, from which QEMU's command is made."""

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
        """Give a machine whose initramfs also holds the artifact's modules and these files.

        That initramfs, and a spare CPU's device tree, are written to the artifact's scratch folder.
        """
        machine, files = self, {**files, **_module_files(artifact.kernel.modules)}
        if files:
            machine = replace(machine, initramfs=artifact.scratch / "initramfs")
            machine.initramfs.write_bytes(extended(self.initramfs.read_bytes(), files))
        if self.cpus > 1 and self.arch.needs_spare_cpu:
            more = arguments_for_spare_cpu(self._base_argv, self.cpus, artifact.scratch)
            machine = replace(machine, qemu_args=(*self.qemu_args, *more))
        return machine

    def at_other_speeds(self) -> list["Machine"]:
        """Give a faster and a slower machine, on which the CPUs interleave differently; none for one CPU."""
        steps = (-1, 1) if self.cpus > 1 else ()
        return [replace(self, icount_shift=self.icount_shift + step) for step in steps]

    def argv(self, image: Path) -> list[str]:
        kernel = ["-kernel", str(image), "-initrd", str(self.initramfs), "-append", self.command_line]
        return self._base_argv + kernel

    @property
    def _base_argv(self) -> list[str]:
        """QEMU's command, without the kernel, the initramfs and the kernel's command line."""
        cpus = ["-smp", self.arch.smp.format(cpus=self.cpus)] if self.cpus > 1 else []
        if cpus and self.arch.needs_spare_cpu:
            cpus += OFFBEAT_TIMER
        return [
            *self.arch.qemu, "-icount", f"shift={self.icount_shift},sleep=off", "-seed", str(self.seed),
            "-m", str(self.megabytes), *cpus, *_DETERMINISTIC, *self.qemu_args,
        ]  # fmt: skip


def _module_files(modules: Sequence[Module]) -> dict[str, bytes]:
    """Give the modules' files and their load order, by path, as workload/modules.c reads them."""
    order = "".join(" ".join([*module.needs, module.name]) + "\n" for module in modules)
    files = {f"modules/{module.name}.ko": module.path.read_bytes() for module in modules}
    return files and files | {"modules/order": order.encode()}
