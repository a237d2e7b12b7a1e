"""A boot as a Judge."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from kbisect.base.cache import RULES_VERSION, Cache
from kbisect.base.errors import BaselineFails
from kbisect.base.files import digest, write_atomically
from kbisect.judge.boot.budget import BASELINE_BUDGET, FULL, PROVISIONAL, Usage
from kbisect.judge.boot.compare import Boot, compare_boots, first_sign, worth_reading
from kbisect.judge.boot.console import Console
from kbisect.judge.boot.evidence import functions_run
from kbisect.judge.boot.initramfs import chosen_check
from kbisect.judge.boot.machine import Machine
from kbisect.judge.boot.trace import read_trace, virtual
from kbisect.model.protocols import Artifact, Effort
from kbisect.model.verdict import Reference, Verdict
from kbisect.toolchain.layout import Layout


@dataclass(frozen=True)
class BootJudge:
    machine: Machine
    cache: Cache
    key: str
    efforts: Sequence[Effort] = (PROVISIONAL, FULL)
    is_deterministic: bool = True

    def learn(self, baseline: Artifact) -> Reference:
        from kbisect.judge.boot.qemu import boot, load  # slow to import, and a finished run boots nothing

        machine, layout = self.machine, Layout(baseline.symbols, baseline.link_map)
        console = Console(machine.success, None, machine.command_line)
        ending = boot(machine, baseline.image, console, BASELINE_BUDGET, baseline.scratch, calibrate=True)
        if sign := first_sign(console, ending):
            if ending.refused:
                raise BaselineFails(
                    f"QEMU ended without a verdict: {sign.detail}; check qemu_args and run `kbisect doctor`"
                )
            log = self.cache.path("notes", f"{digest(self.key, console.text)}.console")
            write_atomically(log, console.text)
            raise BaselineFails(
                f"the baseline does not boot ({sign.headline}); mend the config or workload; see {log}"
            )
        if (check := chosen_check(machine.append)) and console.stage == check and check not in console.passed:
            raise BaselineFails(f"check {check} fails on the baseline, so it tests nothing; choose another")
        has_another_image = machine.arch.loads_elf and not baseline.image.samefile(baseline.elf)
        return Reference(
            usage=msgspec.structs.asdict(ending.usage),
            complaints=dict(console.complaints),
            passed=console.passed,
            stages=console.checks if len(console.checks) > 1 else [],
            loads_elf=has_another_image and not load(machine, baseline.elf, baseline.scratch),
            functions=functions_run(layout, self._trace(baseline, layout)),
        )

    def observe(self, artifact: Artifact, effort: Effort, reference: Reference) -> Boot:
        from kbisect.judge.boot.qemu import boot, load

        machine, layout = self.machine, Layout(artifact.symbols, artifact.link_map)
        if stage := reference.only_stage:
            machine = replace(machine, append=f"{machine.append} kbisect_checks={stage}")
        if reference.loads_elf and (refusal := load(machine, artifact.elf, artifact.scratch)):
            return Boot(artifact.units, b"", refusal, layout)
        shift = layout.image.start - machine.arch.load_address
        peek = [
            range(part.start - shift, part.stop - shift) for part in worth_reading(layout, artifact.units)
        ]
        console = Console(machine.success, reference, machine.command_line)
        budget = Usage.of(reference).times(effort)
        ending = boot(machine, artifact.image, console, budget, artifact.scratch, peek=peek, traced=not stage)
        ending = replace(
            ending,
            pcs=[virtual(pc, layout.image, machine.arch.load_address) for pc in ending.pcs],
            memory={
                range(part.start + shift, part.stop + shift): data for part, data in ending.memory.items()
            },
        )
        return Boot(artifact.units, bytes(console.raw), ending, layout, self._trace(artifact, layout))

    def compare(self, seen: Boot, reference: Reference) -> Verdict:
        return compare_boots(seen, reference, self.machine.success, self.machine.command_line)

    def _trace(self, artifact: Artifact, layout: Layout) -> list[int]:
        if not artifact.link_map or not (artifact.scratch / "trace").exists():
            return []
        return read_trace(artifact.scratch / "trace", layout.image, self.machine.arch.load_address)


def machine_key(machine: Machine, cache: Cache) -> str:
    # QEMU's own file stands for the emulator: its hundred shared libraries do not change what a guest does.
    qemu = Path(shutil.which(machine.arch.qemu[0]) or machine.arch.qemu[0])
    named = [Path(part) for word in machine.qemu_args for part in word.replace("=", ",").split(",")]
    files = [qemu, machine.initramfs, *(path for path in named if path.is_absolute() and path.is_file())]
    argv = replace(machine, initramfs=Path("initramfs")).argv(Path("image"))
    arch = machine.arch
    facts = (arch.pack, arch.load_address, arch.loads_elf, arch.pc_pattern)
    return digest(RULES_VERSION, facts, argv, machine.success, [cache.file_digest(path) for path in files])
