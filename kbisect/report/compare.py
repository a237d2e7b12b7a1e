"""Words the result of `compare`."""

from collections.abc import Iterator

import msgspec

from kbisect.base.text import count, one_line, some
from kbisect.board.snapshot import Board
from kbisect.commands.compare import CompareResult
from kbisect.model.difference import Difference
from kbisect.report.terminal import as_document


def difference_line(source: str, function: str, difference: Difference) -> str:
    place = f"{difference.file}:{difference.line}" if difference.line else source
    return f"{place} {function}: {one_line(difference.words, 400)}"


def compare_total(result: CompareResult) -> str:
    differing, functions = len(result.differences), count(len(result.functions), "function")
    if not result.compared:
        return f"nothing was compared of {functions}: {next(iter(result.reasons))}"
    where = f"in {result.compared} compared of {functions} in {count(len(result.results), 'unit')}"
    if not differing:
        return f"no difference {where}"
    fates = [
        count(len(result.findings), "finding"),
        f"{known} of known findings" if (known := len(result.found) - len(result.findings)) else "",
        f"{len(result.unproven)} with no test case that holds" if result.unproven else "",
        f"{result.not_looked_into} not looked into",
    ]
    return f"{count(differing, 'difference')} {where}: {', '.join(filter(None, fates))}"


def compare_notices(result: CompareResult) -> Iterator[str]:
    if result.left_out:
        yield f"no object to run for {some(list(result.left_out), 3)}; `kbisect run` says why"
    if lacked := [one.lacked for one in result.functions if one.lacked]:
        names = some(sorted(set(lacked)), 4)
        yield f"in {count(len(lacked), 'function')}, some runs stopped at what the emulator lacks: {names}"


def compare_document(result: CompareResult, before: Board, after: Board) -> dict[str, object]:
    ids = {place: finding.id for place, finding in result.found.items()}
    return {
        "sample": result.sample,
        "functions": len(result.functions),
        "compared": result.compared,
        "not_compared": result.reasons,
        "lacking_an_instruction": sum(bool(one.lacked) for one in result.functions),
        "left_out": result.left_out,
        "inputs": sum(one.inputs for one in result.functions),
        "differences": [
            {
                "unit": unit,
                "function": function,
                "difference": str(difference),
                "finding": ids.get((unit, function)),
            }
            | {"why_no_finding": result.unproven.get((unit, function), "")}
            | {
                name: value
                for name, value in msgspec.structs.asdict(difference).items()
                if name not in ("words", "stray_callee", "kind", "values")
            }
            for unit, function, difference in result.differences
        ],
        "not_looked_into": result.not_looked_into,
        "findings": [
            as_document(one, after) | {"known": one.id in before.findings} for one in result.findings
        ],
        "causes": len(after.causes(result.findings)),
    }
