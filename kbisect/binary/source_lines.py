"""Shows the lines of source that ran, each with both compilers' code for it."""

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


def with_lines(steps: Sequence[TracedInstruction], debug: Sequence[Instruction]) -> list[TracedInstruction]:
    """Give `steps` with source lines copied from `debug`, the same function compiled with -g.

    Linking and patching change a few instructions, so the two are aligned first. If they differ too much,
    no lines are added.
    """
    pairs = _aligned([step.instruction.mnemonic for step in steps], [one.mnemonic for one in debug])
    lines = {index: debug[debug_index].line for index, debug_index in pairs}
    if 2 * len(lines) < ALIKE * (len(steps) + len(debug)):
        return list(steps)
    found, line = [], None
    for index, step in enumerate(steps):
        line = lines.get(index, line)
        found.append(replace(step, instruction=replace(step.instruction, line=line)))
    return found


def _aligned(left: Sequence[str], right: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the pairs of indexes at which two lists of mnemonics agree.

    After a mismatch, only the next `WINDOW` of each is searched for the place where they agree again.
    """
    here = there = 0
    while here < len(left) and there < len(right):
        if left[here] == right[there]:
            yield here, there
            here, there = here + 1, there + 1
        else:
            windows = left[here : here + WINDOW], right[there : there + WINDOW]
            meeting = SequenceMatcher(None, *windows, autojunk=False).get_matching_blocks()[0]
            here, there = here + meeting.a, there + meeting.b


def beside(
    steps: Sequence[TracedInstruction],
    oracle: Sequence[Instruction],
    stop: int | None,
    text_of: Callable[[Line], str],
) -> list[str]:
    """Give rows with each source line that ran, above the oracle's code and the candidate's in two columns.

    Lines come in the order in which they last ran new code, up to the address `stop`.
    """
    ran = sorted((step for step in steps if step.block), key=lambda step: (step.block, step.address))
    if ends := [index for index, step in enumerate(ran) if step.address == stop]:
        ran = [step for index, step in enumerate(ran) if index <= ends[0] or step.block != ran[-1].block]
    candidate_rows: dict[Line | None, list[str]] = {}
    for step in ran:
        line = _short(step.instruction.line)
        candidate_rows[line] = [*candidate_rows.pop(line, []), _row(step, stop)]
    if not any(one.line and _short(one.line) in candidate_rows for one in oracle):
        return _columns(_annotated(oracle, text_of), [_row(step, stop) for step in ran])
    paths = {_short(step.instruction.line): step.instruction.line for step in ran}
    rows = []
    for line, code in candidate_rows.items():
        if line and (path := paths[line]):
            rows.append(f"{line[0]}:{line[1]}: {text_of(path).strip()}")
        rows += _columns([str(one) for one in oracle if _short(one.line) == line], code)
    return rows


def _annotated(oracle: Sequence[Instruction], text_of: Callable[[Line], str]) -> list[str]:
    """Give all of the oracle's code, with its source lines as comments.

    This is for a candidate that gives no lines, where it is not known which of that code would have run.
    """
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
    """Reduce a line's path to the file's name, because compilers spell one path in several ways."""
    return line and (PurePosixPath(line[0]).name, line[1])
