"""Words the result of `compare`."""

from collections.abc import Iterator

import msgspec

from kbisect.base.text import count, one_line, some
from kbisect.commands.compare import CompareResult
from kbisect.model.difference import Difference


def difference_line(source: str, function: str, difference: Difference) -> str:
    place = f"{difference.file}:{difference.line}" if difference.line else source
    return f"{place} {function}: {one_line(difference.words, 400)}"


def compare_total(result: CompareResult) -> str:
    differing, functions = len(result.differences), count(len(result.functions), "function")
    if not result.compared:
        return f"nothing was compared of {functions}: {next(iter(result.reasons))}"
    found = f"{count(differing, 'difference')}, not looked into," if differing else "no difference"
    return f"{found} in {result.compared} compared of {functions} in {count(len(result.results), 'unit')}"


def compare_notices(result: CompareResult) -> Iterator[str]:
    if result.left_out:
        yield f"no object to run for {some(list(result.left_out), 3)}; `kbisect run` says why"
    if lacked := [one.lacked for one in result.functions if one.lacked]:
        names = some(sorted(set(lacked)), 4)
        yield f"in {count(len(lacked), 'function')}, some runs stopped at what the emulator lacks: {names}"


def compare_document(result: CompareResult) -> dict[str, object]:
    return {
        "sample": result.sample,
        "functions": len(result.functions),
        "compared": result.compared,
        "not_compared": result.reasons,
        "lacking_an_instruction": sum(bool(one.lacked) for one in result.functions),
        "left_out": result.left_out,
        "inputs": sum(one.inputs for one in result.functions),
        "differences": [
            {"unit": unit, "function": function, "difference": str(difference), "finding": None}
            | {
                name: value
                for name, value in msgspec.structs.asdict(difference).items()
                if name not in ("words", "stray_callee")
            }
            for unit, function, difference in result.differences
        ],
        "findings": [],
        "causes": 0,
    }
