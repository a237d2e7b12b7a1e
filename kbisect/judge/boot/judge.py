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
from kbisect.judge.boot.compare import Boot, compare_boots, first_sign
from kbisect.judge.boot.console import Console
from kbisect.judge.boot.evidence import functions_run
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
        from kbisect.judge.boot.qemu import boot  # slow to import, and a finished run boots nothing

        console, layout = Console(self.machine.success, None), Layout(baseline.symbols, baseline.link_map)
        ending = boot(
            self.machine, baseline.image, console, BASELINE_BUDGET, baseline.scratch, calibrate=True
        )
        if sign := first_sign(console, ending):
            log = self.cache.path("notes", f"{digest(self.key, console.text)}.console")
            write_atomically(log, console.text)
            raise BaselineFails(
                f"the baseline does not boot ({sign.headline}); mend the config or workload; see {log}"
            )
        return Reference(
            usage=msgspec.structs.asdict(ending.usage),
            complaints=dict(console.complaints),
            passed=console.passed,
            functions=functions_run(layout, self._trace(baseline, layout)),
        )

    def observe(self, artifact: Artifact, effort: Effort, reference: Reference) -> Boot:
        from kbisect.judge.boot.qemu import boot

        machine, load_address = self.machine, self.machine.arch.load_address
        console, layout = Console(machine.success, reference), Layout(artifact.symbols, artifact.link_map)
        log = layout.symbol("__log_buf")
        peek = (log[0] - layout.image.start + load_address, log[1]) if log and effort == FULL else None
        budget = Usage.of(reference).times(effort)
        ending = boot(machine, artifact.image, console, budget, artifact.scratch, peek=peek)
        ending = replace(ending, pcs=[virtual(pc, layout.image, load_address) for pc in ending.pcs])
        return Boot(artifact.units, bytes(console.raw), ending, layout, self._trace(artifact, layout))

    def compare(self, seen: Boot, reference: Reference) -> Verdict:
        return compare_boots(seen, reference, self.machine.success)

    def _trace(self, artifact: Artifact, layout: Layout) -> list[int]:
        if not artifact.link_map:
            return []
        return read_trace(artifact.scratch / "trace", layout.image, self.machine.arch.load_address)


def machine_key(machine: Machine, cache: Cache) -> str:
    # QEMU's own file stands for the emulator: its hundred shared libraries do not change what a guest does.
    qemu = Path(shutil.which(machine.arch.qemu[0]) or machine.arch.qemu[0])
    named = [Path(part) for word in machine.qemu_args for part in word.replace("=", ",").split(",")]
    files = [qemu, machine.initramfs, *(path for path in named if path.is_absolute() and path.is_file())]
    argv = replace(machine, initramfs=Path("initramfs")).argv(Path("image"))
    return digest(
        RULES_VERSION, machine.arch, argv, machine.success, [cache.file_digest(path) for path in files]
    )
