"""Lists the instructions of functions as memory held them, and marks those that ran."""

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
    """An instruction as memory held it, with when it ran and whether it was patched."""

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
    """Give the instructions of these functions, each marked with the block in which it ran.

    `blocks` are the addresses of the blocks that ran, in order. `live_code` is what memory held; it is
    written into `elf`, so that file is changed.
    """

    def listing(span: range) -> list[Instruction]:
        limits = (f"--start-address={span.start}", f"--stop-address={span.stop}")
        return [one for _, one in disassemble(arch, elf, *limits)]

    linked = {one.address: one.text for span in functions.values() for one in listing(span)}
    overwrite(elf, live_code)
    order = {address: number for number, address in enumerate(blocks, 1)}
    executed: dict[str, list[TracedInstruction]] = {}
    for name, span in functions.items():
        block, steps = 0, executed.setdefault(name, [])
        for one in listing(span):
            block, was = order.get(one.address, block), linked.get(one.address, MISALIGNED)
            steps.append(TracedInstruction(one, "" if was == one.text else was, block, one.address in order))
            block = 0 if re.match(arch.branch, one.text) else block
    return executed


def render(executed: ExecutedPath, frames: Collection[int]) -> str:
    """Give the executed path as a listing, with an arrow at each address in `frames`."""
    lines = [
        "Numbers give the order in which blocks first ran. => marks the backtrace, or where the CPU hung."
    ]
    for name, steps in executed.items():
        lines += ["", f"<{name}>:"]
        for step in steps:
            arrow, number = "=>" if step.address in frames else "", step.block if step.starts_block else ""
            lines.append(f"{arrow:2} {number:>5}  {step.address:x}:\t{step}")
    return "\n".join(lines) + "\n"
