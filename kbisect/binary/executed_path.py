"""The instructions that ran, as memory held them."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kbisect.binary.disassembly import Instruction, disassemble
from kbisect.binary.elf import overwrite
from kbisect.model.arch import Architecture

MISALIGNED = "the middle of another instruction"


@dataclass(frozen=True)
class TracedInstruction:
    instruction: Instruction
    linked: str = ""  # what the linker had put there, if the program has changed that
    block: int = 0  # the place of its block among those that ran, from 1; 0 if it never ran
    starts_block: bool = False

    @property
    def address(self) -> int:
        return self.instruction.address

    def __str__(self) -> str:
        patched = f"  (patched in by the kernel; linked as {self.linked})" if self.linked else ""
        return self.instruction.text + patched


ExecutedPath = Mapping[str, Sequence[TracedInstruction]]  # by function


def follow(
    arch: Architecture,
    elf: Path,
    functions: Mapping[str, range],
    blocks: Sequence[int],
    live_code: Mapping[int, bytes],
) -> ExecutedPath:
    """It changes `elf`."""

    def listing(span: range) -> list[Instruction]:
        limits = (f"--start-address={span.start}", f"--stop-address={span.stop}")
        return [one for _, one in disassemble(arch, elf, *limits)]

    linked = {one.address: one.text for span in functions.values() for one in listing(span)}
    overwrite(elf, live_code)
    order = {address: number for number, address in enumerate(blocks, 1)}
    trail: dict[str, list[TracedInstruction]] = {}
    for name, span in functions.items():
        block, steps = 0, trail.setdefault(name, [])
        for one in listing(span):
            block, was = order.get(one.address, block), linked.get(one.address, MISALIGNED)
            steps.append(TracedInstruction(one, "" if was == one.text else was, block, one.address in order))
            block = 0 if re.match(arch.branch, one.text) else block
    return trail


def render(trail: ExecutedPath, frames: Collection[int]) -> str:
    lines = [
        "Numbers give the order in which blocks first ran. => marks the backtrace, or where the CPU hung."
    ]
    for name, steps in trail.items():
        lines += ["", f"<{name}>:"]
        for step in steps:
            mark, number = "=>" if step.address in frames else "", step.block if step.starts_block else ""
            lines.append(f"{mark:2} {number:>5}  {step.address:x}:\t{step}")
    return "\n".join(lines) + "\n"
