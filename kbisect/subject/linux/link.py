"""Holds what the two kernel builders share: their limits, and the wording of a failed link."""

import re
from collections.abc import Mapping
from pathlib import Path

from kbisect.base import process
from kbisect.base.trouble import raise_if_machine_fault
from kbisect.binary.elf import functions_of_labels
from kbisect.model.artifact import BuildFailure

LINK_SECONDS = 900
OUTPUT_LIMIT = 64 << 20


def refusal(tool: str, result: process.Result, objects: Mapping[str, Path], scratch: Path) -> BuildFailure:
    """Turn a tool's failure on a mix into a link error, whichever tool it is. Raise on a machine fault."""
    raise_if_machine_fault(result, scratch, "linking")
    output = result.output.replace(f"{scratch}/mix/", "").replace(f"{scratch}/tree/", "")
    if result.timed_out or result.flooded:
        output += f"\n{tool} {'timed out' if result.timed_out else 'flooded its output'}\n"
    elif result.signal or not output.strip():
        output += f"\n{tool} {'crashed' if result.signal else 'failed without a message'}\n"
    return BuildFailure(_with_function_names(output, objects))


def _with_function_names(output: str, objects: Mapping[str, Path]) -> str:
    """Replace the local labels in the linker's messages with the functions that hold them.

    riscv objects keep their local labels, and ld takes the nearest of those for the function.
    """
    labels = {
        unit: functions_of_labels(objects[unit])
        for unit in set(re.findall(r"(?<!\S)(\S+): in function `\.L", output)).intersection(objects)
    }
    return re.sub(
        r"(?<!\S)(\S+): in function `(\.L[^'\n]*)'",
        lambda found: f"{found[1]}: in function `{labels.get(found[1], {}).get(found[2], found[2])}'",
        output,
    )
