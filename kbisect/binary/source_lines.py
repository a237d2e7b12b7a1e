"""The lines of source that ran, each with both compilers' code for it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from pathlib import PurePosixPath

from kbisect.base.text import one_line
from kbisect.binary.disassembly import Instruction
from kbisect.binary.executed_path import TracedInstruction

COLUMN = 44
ALIKE = 0.8  # below this share of equal mnemonics, -g has changed the code
WINDOW = 200  # instructions; difflib takes minutes over a function with tens of thousands

Line = tuple[str, int]


def with_lines(steps: Sequence[TracedInstruction], lined: Sequence[Instruction]) -> list[TracedInstruction]:
    """`lined` is the same function compiled with -g. Linking and patching change a few instructions."""
    pairs = _aligned([step.instruction.mnemonic for step in steps], [one.mnemonic for one in lined])
    lines = {ours: lined[theirs].line for ours, theirs in pairs}
    if 2 * len(lines) < ALIKE * (len(steps) + len(lined)):
        return list(steps)
    found, line = [], None
    for index, step in enumerate(steps):
        line = lines.get(index, line)
        found.append(replace(step, instruction=replace(step.instruction, line=line)))
    return found


def _aligned(ours: Sequence[str], theirs: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The places at which they agree. Where they part, the next window shows where they meet again."""
    here = there = 0
    while here < len(ours) and there < len(theirs):
        if ours[here] == theirs[there]:
            yield here, there
            here, there = here + 1, there + 1
        else:
            windows = ours[here : here + WINDOW], theirs[there : there + WINDOW]
            meeting = SequenceMatcher(None, *windows, autojunk=False).get_matching_blocks()[0]
            here, there = here + meeting.a, there + meeting.b


def beside(
    steps: Sequence[TracedInstruction],
    oracle: Sequence[Instruction],
    stop: int | None,
    text_of: Callable[[Line], str],
) -> list[str]:
    """In the order in which they last ran new code, up to `stop`."""
    ran = sorted((step for step in steps if step.block), key=lambda step: (step.block, step.address))
    if ends := [index for index, step in enumerate(ran) if step.address == stop]:
        ran = [step for index, step in enumerate(ran) if index <= ends[0] or step.block != ran[-1].block]
    ours: dict[Line | None, list[str]] = {}
    for step in ran:
        line = _short(step.instruction.line)
        ours[line] = [*ours.pop(line, []), _row(step, stop)]
    if not any(one.line and _short(one.line) in ours for one in oracle):
        return _columns(_annotated(oracle, text_of), [_row(step, stop) for step in ran])
    paths = {_short(step.instruction.line): step.instruction.line for step in ran}
    rows = []
    for line, code in ours.items():
        if line and (path := paths[line]):
            rows.append(f"{line[0]}:{line[1]}: {text_of(path).strip()}")
        rows += _columns([str(one) for one in oracle if _short(one.line) == line], code)
    return rows


def _annotated(oracle: Sequence[Instruction], text_of: Callable[[Line], str]) -> list[str]:
    """For a candidate that gives no lines. Then it is not known which of the oracle's would have run."""
    rows = []
    for line, code in groupby(oracle, key=lambda one: one.line):
        rows += [f"// {one_line(text_of(line), COLUMN - 3)}"] if line else []
        rows += map(str, code)
    return rows


def _row(step: TracedInstruction, stop: int | None) -> str:
    return f"{'=>' if step.address == stop else '':2} {step}"


def _columns(left: Sequence[str], right: Sequence[str]) -> list[str]:
    return [f"  {a:<{COLUMN}} |{b}".rstrip() for a, b in zip_longest(left, right, fillvalue="")]


def _short(line: Line | None) -> Line | None:
    """Compilers spell one path in several ways."""
    return line and (PurePosixPath(line[0]).name, line[1])
