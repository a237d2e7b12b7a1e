"""Disassembly: the oracle's object beside the candidate's, and the path that a probe took."""

import re
from collections.abc import Collection, Mapping, Sequence
from difflib import unified_diff
from itertools import zip_longest
from pathlib import Path

from kbisect.base import process
from kbisect.base.text import printable
from kbisect.model.arch import Architecture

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

    def instructions(lines: Sequence[str]) -> list[str]:
        # Assemblers name data in relocations as they like, but must agree on calls.
        telling = (line for line in lines if " R_" not in line or line.split()[-1] in before)
        return [re.sub(r"^\w+: |\b[0-9a-f]+ <.*>| //.*", "", line) for line in telling]

    lines = []
    for name in dict.fromkeys([*(name.partition(".")[0] for name in first), *before]):
        if name in before and name in after:
            diff = unified_diff(instructions(before[name]), instructions(after[name]), lineterm="", n=2)
            lines += [f"@@ {name}" if line.startswith("@@") else line for line in list(diff)[2:]]
    return lines


def path_taken(
    arch: Architecture,
    elf: Path,
    functions: Sequence[range],
    blocks: Sequence[int],
    frames: Collection[int],
    live_code: Mapping[int, bytes],
) -> str:
    """The code as it was in memory, with the order in which its blocks first ran. It changes `elf`."""
    from kbisect.toolchain.elf import overwrite

    def listing() -> list[str]:
        spans = ((f"--start-address={span.start}", f"--stop-address={span.stop}") for span in functions)
        return [line for span in spans for line in _objdump(arch, *span, elf).splitlines()]

    as_linked = dict(line.lstrip().partition(":\t")[::2] for line in listing())
    overwrite(elf, live_code)
    order = {address: number for number, address in enumerate(blocks, 1)}
    lines = [
        "Numbers give the order in which blocks first ran. => marks the backtrace, or where the CPU hung."
    ]
    for line in listing():
        if instruction := re.match(r"\s*([0-9a-f]+):\t", line):
            address = int(instruction[1], 16)
            linked = as_linked.get(instruction[1], "the middle of another instruction")
            patched = (
                "" if line.endswith(f":\t{linked}") else f"  (patched in by the kernel; linked as {linked})"
            )
            lines.append(
                f"{'=>' if address in frames else '':2} {order.get(address, ''):>5}  {line.strip()}{patched}"
            )
        elif line.endswith(">:"):
            lines += ["", line]
    return "\n".join(lines) + "\n"


def elf_differences(oracle: Path, candidate: Path) -> list[str]:
    """Most telling first: what other units can see, then sections, relocations and local symbols."""
    from kbisect.toolchain.elf import outline

    try:
        left, right = outline(oracle), outline(candidate)
    except Exception as error:  # pyelftools raises almost anything on a malformed table
        return [f"pyelftools cannot read the candidate's object: {error!r}"]

    def differences(what: str, ours: dict[str, str], theirs: dict[str, str]) -> list[str]:
        return [
            f"{what} {name}: oracle {ours.get(name, 'none')}; candidate {theirs.get(name, 'none')}"
            for name in sorted(ours.keys() | theirs.keys())
            if ours.get(name) != theirs.get(name)
        ]

    symbols = differences("symbol", left.symbols, right.symbols)
    symbols.sort(key=lambda line: "SHN_UNDEF" in line)  # mostly a matter of inlining
    return [
        *(line for line in symbols if "STB_LOCAL" not in line),
        *differences("section", left.sections, right.sections),
        *differences("relocations of", left.relocations, right.relocations),
        *(line for line in symbols if "STB_LOCAL" in line),
    ]
