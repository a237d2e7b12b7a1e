"""Faults that an assembler can leave in an object, each with its repair.

A repair changes relocations and moves nothing. So if the failure goes with it, that fault was the cause.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from pathlib import Path

from kbisect.base.text import some
from kbisect.model.arch import Architecture
from kbisect.model.finding import Mark
from kbisect.toolchain.code import Instruction, disassemble
from kbisect.toolchain.flaws import unrelocated_weak_calls
from kbisect.toolchain.objfile import ALLOC, Object, Relocation
from kbisect.toolchain.splice import relocate_call

# Changes the candidate's object in place, given its path and the oracle's. None if it has no such fault.
Repair = Callable[[Architecture, Object, Path, Path], Mark | None]
_PROOF = "; mending that ends this failure"


def weak_calls(arch: Architecture, ours: Object, path: Path, oracle: Path) -> Mark | None:
    sections, has_addends, callees = (
        {section.name: section for section in ours.sections},
        ours.has_addends,
        [],
    )
    for caller, end, callee in unrelocated_weak_calls(arch, ours, path):
        relocate_call(arch, sections[caller.section], end, callee, has_addends)
        callees.append(callee.name)
    if not callees:
        return None
    return Mark("weak calls", f"calls to the weak {some(sorted({*callees}), 3)} have no relocation{_PROOF}")


def patch_sites(arch: Architecture, ours: Object, path: Path, oracle: Path) -> Mark | None:
    """Some tables point at an operand, which is patched at run time. The oracle's show at which."""
    places: dict[str, set[tuple[str, int]]] = {}
    for table, _, instruction, before_end in _Code(arch, oracle).entries(Object.read(oracle)):
        places.setdefault(table, set()).add((instruction.mnemonic, before_end))
    operands = {table: min(seen) for table, seen in places.items() if len(seen) == 1 and min(seen)[1]}
    errors = []
    for table, entry, instruction, before_end in _Code(arch, path).entries(ours) if operands else ():
        mnemonic, wanted = operands.get(table, ("", 0))
        if instruction.mnemonic == mnemonic and before_end != wanted and entry.addend is not None:
            entry.addend += before_end - wanted
            errors.append((table, mnemonic, before_end, wanted))
    if not errors:
        return None
    table, mnemonic, before_end, wanted = errors[0]
    evidence = f"entries of {table} miss the operand of a {mnemonic} by {wanted - before_end} bytes{_PROOF}"
    return Mark(f"patch sites {sorted({error[2] for error in errors})}", evidence, section=table)


REPAIRS: tuple[Repair, ...] = (patch_sites, weak_calls)


class _Code:
    def __init__(self, arch: Architecture, path: Path) -> None:
        self._sections: dict[str, list[Instruction]] = {}
        for section, instruction in disassemble(arch, path):
            self._sections.setdefault(section, []).append(instruction)

    def entries(self, source: Object) -> Iterator[tuple[str, Relocation, Instruction, int]]:
        """Each with its table, the instruction that it points into or just past, and how far from its end."""
        for table, entry in source.relocations():
            home = entry.symbol.section
            if (
                home
                and home.is_code
                and table.flags & ALLOC
                and not table.is_code
                and entry.addend is not None
            ):
                code, aim = self._sections.get(home.name, []), entry.symbol.value + entry.addend
                after = bisect_right(code, aim - 1, key=lambda one: one.address)
                if after:
                    end = code[after].address if after < len(code) else home.size
                    yield table.name, entry, code[after - 1], end - aim
