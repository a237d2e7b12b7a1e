"""Implements the Judge protocol with a boot under QEMU."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from kbisect.base.cache import RULES_VERSION, Cache
from kbisect.base.errors import BaselineFails
from kbisect.base.files import digest, write_atomically
from kbisect.base.pool import Pool
from kbisect.binary.address_map import AddressMap
from kbisect.judge.boot import state
from kbisect.judge.boot.budget import BASELINE_BUDGET, FULL, PROVISIONAL, SURVEY_BUDGET, Usage
from kbisect.judge.boot.capture import capture_calls
from kbisect.judge.boot.compare import Boot, compare_boots, first_sign, ranges_to_read
from kbisect.judge.boot.console import Console, Sign
from kbisect.judge.boot.initramfs import BARE_BOOT, chosen_check
from kbisect.judge.boot.machine import Machine
from kbisect.judge.boot.qemu import boot, load, wait_for_debugger
from kbisect.judge.boot.suspects import functions_run
from kbisect.judge.boot.trace import in_the_kernel, placed, read_blocks, translate_trace, virtual
from kbisect.model.artifact import Artifact
from kbisect.model.capture import Breakpoint, CapturedCall
from kbisect.model.protocols import Effort
from kbisect.model.verdict import Reference, Verdict


@dataclass(frozen=True)
class BootJudge:
    """Judges a kernel by booting it and comparing the boot with the baseline's."""

    machine: Machine
    cache: Cache
    key: str
    learns_state: bool = False  # whether to learn what /sys, /proc and /dev show; needs the built-in workload
    efforts: Sequence[Effort] = (PROVISIONAL, FULL)
    is_deterministic: bool = True

    def survey(self, baseline: Artifact) -> str:
        """Boot the baseline on unlike machines, and give the state that all of them show.

        Give "" if a boot does not get that far. The baseline's own boot then says why, if it matters.
        """

        def state_on(unlike: Machine) -> state.State | None:
            with self.cache.scratch() as scratch:
                machine = unlike.for_artifact(replace(baseline, scratch=scratch), {state.FILE: b""})
                console = Console(machine.success, None, machine.command_line)
                boot(machine, baseline.image, console, SURVEY_BUDGET, scratch, traced=False)
            return state.described(console.text) if state.CHECK in console.passed else None

        if not self.learns_state:
            return ""
        machines = state.unlike_machines(self.machine)
        states = [*filter(None, Pool(len(machines)).map(state_on, machines))]
        return state.stable(states) if len(states) == len(machines) else ""

    def learn(self, baseline: Artifact, stable_state: str) -> Reference:
        machine, addr_map = self.machine_for(baseline, stable_state), _address_map(baseline)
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
        check = chosen_check(machine.append)
        if console.has_started and check not in ("", BARE_BOOT, *console.passed):
            does = "fails" if console.checks else "does not run"
            raise BaselineFails(f"check {check} {does} on the baseline, so it tests nothing; choose another")
        has_another_image = machine.arch.loads_elf and not baseline.image.samefile(baseline.kernel.elf)
        return Reference(
            usage=msgspec.structs.asdict(ending.usage),
            complaints=dict(console.complaints),
            passed=console.passed,
            state=stable_state,
            stages=console.checks if len(console.checks) > 1 else [],
            loads_elf=has_another_image and not load(machine, baseline.kernel.elf, baseline.scratch),
            functions=functions_run(addr_map, self._trace(baseline, addr_map, console)),
        )

    def observe(self, artifact: Artifact, effort: Effort, reference: Reference) -> Boot:
        """Boot a mix. With several CPUs, a failure counts only if the mix also fails at another speed.

        The kernel has races of its own, and any change to its code may shift a boot into one.
        """
        machine, addr_map = self.machine_for(artifact, reference.state), _address_map(artifact)
        if stage := reference.only_stage:
            machine = replace(machine, append=f"{machine.append} kbisect_checks={stage}")
        if reference.loads_elf and (refusal := load(machine, artifact.kernel.elf, artifact.scratch)):
            return Boot(artifact.units, b"", refusal, addr_map)
        first, sign = self._boot(machine, artifact, addr_map, effort, reference)
        others = machine.at_other_speeds()
        if not (sign and others) or first.ending.refused:
            return first
        # Repeat any failure but a hang with the full budget, so that mere slowness cannot confirm it.
        effort = effort if sign.kind == "hang" else FULL
        for other in others:
            seen, sign = self._boot(other, artifact, addr_map, effort, reference)
            if sign:
                return first
        return replace(seen, dismissed=first)

    def compare(self, seen: Boot, reference: Reference) -> Verdict:
        verdict = compare_boots(seen, reference, self.machine.success, self.machine.command_line)
        if not seen.dismissed:
            return verdict
        failure = self.compare(seen.dismissed, reference)
        details = msgspec.structs.replace(verdict.boot, dismissed=failure.signature)
        return verdict.but(boot=details, title=f"at all speeds but one, which shows {failure.title}")

    def debug(self, artifact: Artifact, reference: Reference, port: int, say: Callable[[str], None]) -> None:
        """Boot a mix for a debugger on `port`, and hand each line of its console to `say`."""
        wait_for_debugger(self.machine_for(artifact, reference.state), artifact, port, say)

    def capture(self, artifact: Artifact, reference: Reference, wanted: Breakpoint) -> list[CapturedCall]:
        """Boot a mix, and give the first calls of one function."""
        return list(capture_calls(self.machine_for(artifact, reference.state), artifact, wanted))

    def machine_for(self, artifact: Artifact, stable: str) -> Machine:
        """Give the machine that boots an artifact, with `stable` as the state that the workload expects."""
        return self.machine.for_artifact(artifact, {state.FILE: stable.encode()} if stable else {})

    def _boot(
        self, machine: Machine, artifact: Artifact, addr_map: AddressMap, effort: Effort, reference: Reference
    ) -> tuple[Boot, Sign | None]:
        """Boot a mix once, and give what was seen and its first sign of failure."""
        shift = addr_map.image.start - machine.arch.load_address
        peek = [
            range(part.start - shift, part.stop - shift) for part in ranges_to_read(addr_map, artifact.units)
        ]
        console = Console(machine.success, reference, machine.command_line)
        budget, traced = Usage.of(reference).times(effort), not reference.only_stage
        ending = boot(machine, artifact.image, console, budget, artifact.scratch, peek=peek, traced=traced)
        pcs = (virtual(pc, addr_map.image, machine.arch.load_address) for pc in ending.pcs)
        ending = replace(
            ending,
            pcs=placed(pcs, console.loads, addr_map),
            memory={
                range(part.start + shift, part.stop + shift): data for part, data in ending.memory.items()
            },
        )
        trace = self._trace(artifact, addr_map, console)
        seen = Boot(artifact.units, bytes(console.raw), ending, addr_map, trace)
        return seen, first_sign(console, ending)

    def _trace(self, artifact: Artifact, addr_map: AddressMap, console: Console) -> list[int]:
        """Give the addresses of the blocks that the last boot ran, or none without a link map or a trace."""
        if not artifact.kernel.link_map or not (artifact.scratch / "trace").exists():
            return []
        blocks = read_blocks(artifact.scratch / "trace")
        if console.loads:
            blocks = translate_trace(
                blocks, console.loads, addr_map, bool(console.sign or not console.finished)
            )
        return in_the_kernel(blocks, addr_map.image, self.machine.arch.load_address)


def _address_map(artifact: Artifact) -> AddressMap:
    return AddressMap(artifact.kernel.symbols, artifact.kernel.link_map, artifact.kernel.modules)


def machine_key(machine: Machine, cache: Cache) -> str:
    """Give a cache key for all that a boot depends on, besides the kernel."""
    # QEMU's own file stands for the emulator: its hundred shared libraries do not change what a guest does.
    qemu = Path(shutil.which(machine.arch.qemu[0]) or machine.arch.qemu[0])
    named = [Path(part) for word in machine.qemu_args for part in word.replace("=", ",").split(",")]
    files = [qemu, machine.initramfs, *(path for path in named if path.is_absolute() and path.is_file())]
    machine = replace(machine, initramfs=Path("initramfs"))
    argv = [word for one in (machine, *machine.at_other_speeds()) for word in one.argv(Path("image"))]
    arch = machine.arch
    facts = (arch.pack, arch.load_address, arch.loads_elf, arch.pc_pattern)
    return digest(RULES_VERSION, facts, argv, machine.success, [cache.file_digest(path) for path in files])
