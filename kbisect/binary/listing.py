"""Compares two objects for a reader: their code side by side, and the differences in their ELF tables."""

import re
from collections.abc import Sequence
from difflib import unified_diff
from itertools import zip_longest
from pathlib import Path

from kbisect.binary.disassembly import disassemble, stem
from kbisect.binary.elf import outline
from kbisect.binary.flaws import ORDINARY_SECTIONS
from kbisect.binary.objfile import OBJECT, Object, Unreadable
from kbisect.model.arch import Architecture

COLUMN = 60
_RISCV_NOISE = re.compile(r"R_RISCV_(RELAX|ALIGN|(RVC_)?(BRANCH|JUMP))")


def _functions(arch: Architecture, path: Path) -> dict[str, list[str]]:
    """Give each function's instructions and relocations as lines of text."""
    functions: dict[str, list[str]] = {}
    for _, one in disassemble(arch, path):
        body = functions.setdefault(stem(one.function), [])
        body.append(f"{one.address:x}: {one.text}")
        if one.relocation and not _RISCV_NOISE.match(one.relocation):
            body.append(f"{one.address:x}: {one.relocation} {one.symbol}")
    return {name: body for name, body in functions.items() if name}


def side_by_side(arch: Architecture, oracle: Path, candidate: Path, first: Sequence[str]) -> str:
    """List both compilers' code in two columns, function by function, starting with those in `first`."""
    left, right = _functions(arch, oracle), _functions(arch, candidate)
    lines = []
    for name in dict.fromkeys([*(stem(name) for name in first), *right, *left]):
        if name in left or name in right:
            lines.append(f"{f'== {name}: oracle':<{COLUMN}} | candidate")
            columns = (side.get(name, ["(inlined or absent)"]) for side in (left, right))
            lines += [f"{a:<{COLUMN}} | {b}".rstrip() for a, b in zip_longest(*columns, fillvalue="")]
            lines.append("")
    return "\n".join(lines)


def instruction_diff(arch: Architecture, failing: Path, cured: Path, first: Sequence[str]) -> list[str]:
    """Give a diff of the instructions that a curing switch changed, starting with the functions in `first`.

    If the switch is to the oracle's assembler, the diff is often just the wrong instruction.
    """
    before, after = _functions(arch, failing), _functions(arch, cured)

    def is_a_call(relocation: str) -> bool:
        return relocation.split()[-1] in before and bool(re.search(r" R_\w*(CALL|JUMP|JAL|PLT)", relocation))

    def instructions(lines: Sequence[str]) -> list[str]:
        # Assemblers name data in relocations as they like, but must agree on calls.
        comparable = (line for line in lines if " R_" not in line or is_a_call(line))
        return [re.sub(r"^\w+: |\b[0-9a-f]+ <.*>| //.*", "", line) for line in comparable]

    lines = []
    for name in dict.fromkeys([*(stem(name) for name in first), *before]):
        if name in before and name in after:
            diff = unified_diff(instructions(before[name]), instructions(after[name]), lineterm="", n=2)
            lines += [f"@@ {name}" if line.startswith("@@") else line for line in list(diff)[2:]]
    return lines


def _differences(what: str, oracle: dict[str, str], candidate: dict[str, str]) -> list[str]:
    return [
        f"{what} {name}: oracle {oracle.get(name, 'none')}; candidate {candidate.get(name, 'none')}"
        for name in sorted(oracle.keys() | candidate.keys())
        if oracle.get(name) != candidate.get(name)
    ]


def elf_differences(oracle: Path, candidate: Path) -> list[str]:
    """List the differences between the outlines of two objects, the most useful first.

    Symbols that other units can see come first, then sections, relocations and local symbols.
    """
    try:
        left, right = outline(oracle), outline(candidate)
    except Unreadable as error:
        return [f"the candidate's object cannot be read: {error}"]

    symbols = _differences("symbol", left.symbols, right.symbols)
    symbols.sort(key=lambda line: "SHN_UNDEF" in line)  # mostly a matter of inlining
    return [
        *(line for line in symbols if "STB_LOCAL" not in line),
        *_differences("section", left.sections, right.sections),
        *_differences("relocations of", left.relocations, right.relocations),
        *(line for line in symbols if "STB_LOCAL" in line),
    ]


def unsound_differences(oracle: Path, candidate: Path) -> list[str]:
    """List only the differences in symbols, sections and variables that no two sound compilers have."""
    try:
        left, right = outline(oracle), outline(candidate)
        variables = _variables(Object.read(oracle)), _variables(Object.read(candidate))
    except Unreadable as error:
        return [f"the candidate's object cannot be read: {error}"]

    def public(symbols: dict[str, str]) -> dict[str, str]:
        shown = {name: text for name, text in symbols.items() if not re.search("STB_LOCAL|SHN_UNDEF", text)}
        return {name: re.sub(rf" in {ORDINARY_SECTIONS}", "", text) for name, text in shown.items()}

    def special(sections: dict[str, str]) -> dict[str, str]:
        names = (
            name for name in left.sections if name in sections and not re.fullmatch(ORDINARY_SECTIONS, name)
        )
        return {name: sections[name].partition(",")[0] for name in names}

    return [
        *_differences("symbol", public(left.symbols), public(right.symbols)),
        *_differences("section", special(left.sections), special(right.sections)),
        *(
            f"variable {name}: {_first_difference(content, variables[1][name])}"
            for name, content in sorted(variables[0].items())
            if variables[1].get(name, content) != content
        ),
    ]


def _variables(source: Object) -> dict[str, bytes]:
    """Give the initial bytes of each variable, with zeros for pointers.

    Names with a dot are left out, because the compiler made them up.
    """
    found = {}
    for symbol in source.symbols:
        if symbol.kind == OBJECT and symbol.section and "." not in symbol.name:
            content = symbol.section.data[symbol.value : symbol.value + symbol.size].ljust(symbol.size, b"\0")
            for offset in (entry.offset - symbol.value for entry in symbol.section.relocations):
                if 0 <= offset <= symbol.size - 4:
                    content[offset : offset + 4] = bytes(4)
            found[symbol.name] = bytes(content)
    return found


def _first_difference(oracle: bytes, candidate: bytes) -> str:
    if len(oracle) != len(candidate):
        return f"oracle {len(oracle)} bytes; candidate {len(candidate)} bytes"
    at = next(index for index, byte in enumerate(oracle) if byte != candidate[index])
    return (
        f"from byte {at}, oracle {oracle[at : at + 8].hex(' ')}; candidate {candidate[at : at + 8].hex(' ')}"
    )
