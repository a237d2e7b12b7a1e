"""Rule: a table misses the operand that is patched at run time, and correcting that ends the failure."""

from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path

from kbisect.binary.disassembly import Instruction, code_by_section
from kbisect.binary.objfile import ALLOC, Object, Relocation
from kbisect.explain.evidence.experiment import Experiment
from kbisect.model.arch import Architecture
from kbisect.model.finding import Evidence

Site = tuple[str, Relocation, Instruction, int]


def find(experiment: Experiment) -> Evidence | None:
    return experiment.proven_by_repair(repair) if experiment.is_boot_failure else None


def repair(arch: Architecture, candidate: Object, path: Path, oracle: Path) -> Evidence | None:
    """Correct the candidate's table entries that miss their operand, and give evidence if there were any.

    Some tables point at an operand that is patched at run time. The oracle's object shows which operand.
    """
    places: dict[str, set[tuple[str, int]]] = {}
    for table, _, instruction, before_end in _entries(arch, Object.read(oracle), oracle):
        places.setdefault(table, set()).add((instruction.mnemonic, before_end))
    operands = {table: min(seen) for table, seen in places.items() if len(seen) == 1 and min(seen)[1]}
    errors = []
    for table, entry, instruction, before_end in _entries(arch, candidate, path) if operands else ():
        mnemonic, wanted = operands.get(table, ("", 0))
        if instruction.mnemonic == mnemonic and before_end != wanted and entry.addend is not None:
            entry.addend += before_end - wanted
            errors.append((table, mnemonic, before_end, wanted))
    if not errors:
        return None
    table, mnemonic, before_end, wanted = errors[0]
    evidence = f"entries of {table} miss the operand of a {mnemonic} by {wanted - before_end} bytes"
    return Evidence(f"patch sites {sorted({error[2] for error in errors})}", evidence, section=table)


def _entries(arch: Architecture, source: Object, path: Path) -> Iterator[Site]:
    """Give each table entry that points at code, as (table, entry, instruction, distance).

    The entry points into the instruction or just past it. The distance is in bytes before its end.
    """
    listing = code_by_section(arch, path)
    for table, entry in source.relocations():
        section, is_table = entry.symbol.section, table.flags & ALLOC and not table.is_code
        if is_table and section and section.is_code and entry.addend is not None:
            code, address = listing.get(section.name, []), entry.symbol.value + entry.addend
            after = bisect_right(code, address - 1, key=lambda one: one.address)
            if after:
                end = code[after].address if after < len(code) else section.size
                yield table.name, entry, code[after - 1], end - address
