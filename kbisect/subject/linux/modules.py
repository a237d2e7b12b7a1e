"""Reads how Kbuild linked each loadable module, and which functions each holds."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter
from pathlib import Path, PurePosixPath

import msgspec

from kbisect.binary.objfile import FUNC, Object, Unreadable
from kbisect.model.arch import Architecture
from kbisect.model.artifact import Module, ModuleFunction


class ModuleRecipe(msgspec.Struct, frozen=True):
    """How one module is linked, and which modules must be loaded before it."""

    name: str  # as the kernel spells it
    file: str
    units: list[str]
    needs: list[str]  # in the order of loading
    ld: list[str]  # makes the file straight from its units, once it is given `-o`


def read_modules(tree: Path) -> list[ModuleRecipe]:
    stems = [posixpath.splitext(line)[0] for line in (tree / "modules.order").read_text().split()]
    depends = {_name(stem): _depends(tree / f"{stem}.mod.c") for stem in stems}
    order = list(TopologicalSorter(depends).static_order())

    def needs(name: str) -> set[str]:
        return set(depends[name]).union(*map(needs, depends[name]))

    return [_recipe(tree, stem, sorted(needs(_name(stem)), key=order.index)) for stem in stems]


def _name(stem: str) -> str:
    return posixpath.basename(stem).replace("-", "_")


def _depends(mod_c: Path) -> list[str]:
    listed = "".join(re.findall(r'MODULE_INFO\(depends, "(.*)"\)', mod_c.read_text()))
    return [_name(name) for name in listed.split(",") if name]


def _recipe(tree: Path, stem: str, needs: list[str]) -> ModuleRecipe:
    file = PurePosixPath(f"{stem}.ko")
    units = [posixpath.normpath(name) for name in (tree / f"{stem}.mod").read_text().split()]
    saved = (tree / file.with_name(f".{file.name}.cmd")).read_text()
    words = shlex.split(re.split(r" := |[;\n]", saved)[1])
    del words[words.index("-o") : words.index("-o") + 2]
    ld = [part for word in words for part in (units if word == f"{stem}.o" else [word])]
    return ModuleRecipe(_name(stem), str(file), units, needs, ld)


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
