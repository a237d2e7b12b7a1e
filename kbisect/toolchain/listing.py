"""The oracle's object beside the candidate's."""

import re
from collections.abc import Sequence
from difflib import unified_diff
from itertools import zip_longest
from pathlib import Path

from kbisect.base import process
from kbisect.base.text import printable
from kbisect.model.arch import Architecture
from kbisect.toolchain.flaws import ORDINARY_SECTIONS
from kbisect.toolchain.objfile import OBJECT, Object

COLUMN = 60
MAX_LISTING = 64 << 20


def _objdump(arch: Architecture, *arguments: str | Path) -> str:
    argv = [arch.tool("objdump"), "-d", "--no-show-raw-insn", *arguments]
    return printable(process.run(argv, timeout=300, limit=MAX_LISTING).output)


def _functions(arch: Architecture, path: Path) -> dict[str, list[str]]:
    functions: dict[str, list[str]] = {}
    body: list[str] = []
    for line in _objdump(arch, "-r", path).splitlines():
        if label := re.match(r"[0-9a-f]+ <([^.$].*)>:", line):
            body = functions.setdefault(label[1].partition(".")[0], [])
        elif re.match(r"\s+[0-9a-f]+:", line) and not re.search(
            r"R_RISCV_(RELAX|ALIGN|(RVC_)?(BRANCH|JUMP))", line
        ):
            body.append(re.sub(r"\s+", " ", line).strip())
    return functions


def side_by_side(arch: Architecture, oracle: Path, candidate: Path, first: Sequence[str]) -> str:
    """Function by function, starting with those named in `first`."""
    left, right = _functions(arch, oracle), _functions(arch, candidate)
    lines = []
    for name in dict.fromkeys([*(name.partition(".")[0] for name in first), *right, *left]):
        if name in left or name in right:
            lines.append(f"{f'== {name}: oracle':<{COLUMN}} | candidate")
            columns = (side.get(name, ["(inlined or absent)"]) for side in (left, right))
            lines += [f"{a:<{COLUMN}} | {b}".rstrip() for a, b in zip_longest(*columns, fillvalue="")]
            lines.append("")
    return "\n".join(lines)


def instruction_diff(arch: Architecture, failing: Path, cured: Path, first: Sequence[str]) -> list[str]:
    """What a curing switch changed. With the oracle's assembler that is often just the wrong instruction."""
    before, after = _functions(arch, failing), _functions(arch, cured)

    def is_a_call(relocation: str) -> bool:
        return relocation.split()[-1] in before and bool(re.search(r" R_\w*(CALL|JUMP|JAL|PLT)", relocation))

    def instructions(lines: Sequence[str]) -> list[str]:
        # Assemblers name data in relocations as they like, but must agree on calls.
        telling = (line for line in lines if " R_" not in line or is_a_call(line))
        return [re.sub(r"^\w+: |\b[0-9a-f]+ <.*>| //.*", "", line) for line in telling]

    lines = []
    for name in dict.fromkeys([*(name.partition(".")[0] for name in first), *before]):
        if name in before and name in after:
            diff = unified_diff(instructions(before[name]), instructions(after[name]), lineterm="", n=2)
            lines += [f"@@ {name}" if line.startswith("@@") else line for line in list(diff)[2:]]
    return lines


def _differences(what: str, ours: dict[str, str], theirs: dict[str, str]) -> list[str]:
    return [
        f"{what} {name}: oracle {ours.get(name, 'none')}; candidate {theirs.get(name, 'none')}"
        for name in sorted(ours.keys() | theirs.keys())
        if ours.get(name) != theirs.get(name)
    ]


def elf_differences(oracle: Path, candidate: Path) -> list[str]:
    """Most telling first: what other units can see, then sections, relocations and local symbols."""
    from kbisect.toolchain.elf import outline

    try:
        left, right = outline(oracle), outline(candidate)
    except Exception as error:  # pyelftools raises almost anything on a malformed table
        return [f"pyelftools cannot read the candidate's object: {error!r}"]

    symbols = _differences("symbol", left.symbols, right.symbols)
    symbols.sort(key=lambda line: "SHN_UNDEF" in line)  # mostly a matter of inlining
    return [
        *(line for line in symbols if "STB_LOCAL" not in line),
        *_differences("section", left.sections, right.sections),
        *_differences("relocations of", left.relocations, right.relocations),
        *(line for line in symbols if "STB_LOCAL" in line),
    ]


def telling_differences(oracle: Path, candidate: Path) -> list[str]:
    """Only those that no two sound compilers have."""
    from kbisect.toolchain.elf import outline

    try:
        left, right = outline(oracle), outline(candidate)
        variables = _variables(Object.read(oracle)), _variables(Object.read(candidate))
    except Exception as error:  # pyelftools raises almost anything on a malformed table
        return [f"the candidate's object cannot be read: {error!r}"]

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
    """With zeros for pointers. Names with a dot are the compiler's own."""
    found = {}
    for symbol in source.symbols:
        if symbol.kind == OBJECT and symbol.section and "." not in symbol.name:
            content = symbol.section.data[symbol.value : symbol.value + symbol.size].ljust(symbol.size, b"\0")
            for offset in (entry.offset - symbol.value for entry in symbol.section.relocations):
                if 0 <= offset <= symbol.size - 4:
                    content[offset : offset + 4] = bytes(4)
            found[symbol.name] = bytes(content)
    return found


def _first_difference(ours: bytes, theirs: bytes) -> str:
    if len(ours) != len(theirs):
        return f"oracle {len(ours)} bytes; candidate {len(theirs)} bytes"
    at = next(index for index, byte in enumerate(ours) if byte != theirs[index])
    return f"from byte {at}, oracle {ours[at : at + 8].hex(' ')}; candidate {theirs[at : at + 8].hex(' ')}"
