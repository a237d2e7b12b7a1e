"""Holds what the two kernel builders share: their limits, a failed link's wording, and a mix's modules."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from kbisect.base import process
from kbisect.base.trouble import raise_if_machine_fault
from kbisect.binary.elf import functions_of_labels
from kbisect.binary.objfile import FUNC, Object, Unreadable
from kbisect.model.arch import Architecture
from kbisect.model.artifact import BuildFailure, Module, ModuleFunction
from kbisect.subject.linux.recipe import ModuleRecipe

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


def describe_modules(
    arch: Architecture, recipes: Sequence[ModuleRecipe], tree: Path, elsewhere: Mapping[str, str]
) -> list[Module]:
    """Give each module with its functions, and the unit that each function comes from.

    `elsewhere` has the path of each module and unit that is not the one in `tree`.
    """

    def path(name: str) -> Path:
        return Path(elsewhere.get(name, tree / name))

    def functions(recipe: ModuleRecipe) -> list[ModuleFunction]:
        units = recipe.units if len(recipe.units) > 1 else ()
        owners = {row[-1]: unit for unit in units for row in _functions(path(unit))}
        return [
            ModuleFunction(section, offset & ~arch.mode_bits, size, name, owners.get(name, recipe.units[0]))
            for section, offset, size, name in _functions(path(recipe.file))
        ]

    return [Module(one.name, path(one.file), one.needs, functions(one)) for one in recipes]


def _functions(path: Path) -> list[tuple[str, int, int, str]]:
    """Give the section, offset, size and name of each function in an object; none if it is unreadable."""
    try:
        symbols = Object.read(path, with_relocations=False).symbols
    except Unreadable:
        return []
    return [
        (one.section.name, one.value, one.size, one.name)
        for one in symbols
        if one.kind == FUNC and one.section
    ]
