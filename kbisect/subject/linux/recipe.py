"""Reads how Kbuild linked vmlinux, from the trace of its link script, and each loadable module."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from graphlib import TopologicalSorter
from pathlib import Path, PurePosixPath

import msgspec

from kbisect.base import process
from kbisect.base.errors import Undecided
from kbisect.model.arch import Architecture

_KALLSYMS = (
    "addresses", "offsets", "relative_base", "num_syms", "names", "markers", "seqs_of_names", "token_table",
    "token_index",
)  # fmt: skip


class ModuleRecipe(msgspec.Struct, frozen=True):
    """How one module is linked, and which modules must be loaded before it."""

    name: str  # as the kernel spells it
    file: str
    units: list[str]
    needs: list[str]  # in the order of loading
    ld: list[str]  # makes the file straight from its units, once it is given `-o`


class LinkRecipe(msgspec.Struct, frozen=True):
    """The commands with which Kbuild linked the baseline, for the short link to replay."""

    ld: list[str]
    archives: dict[str, list[str]]  # the members of each archive on the ld line, in order
    sorttable: list[str]  # empty if the kernel sorts its tables at boot
    modules: list[ModuleRecipe] = []

    def objects(self) -> set[str]:
        """Give every object that these commands link into vmlinux or a module."""
        loose = {word for word in self.ld if word.endswith(".o")}
        return loose.union(*self.archives.values(), *(module.units for module in self.modules))


def _empty_kallsyms(traced: Sequence[str], tree: Path) -> list[str]:
    """Assemble an empty kallsyms table, if the kernel uses kallsyms, and give the objects to link.

    Before 6.10 the first link has no table at all, and a kernel that looks for a name reads address 0.
    """
    line = next((line for line in traced if re.search(r" -c -o \S*kallsyms1\.o ", line)), None)
    if not line:
        return []
    labels = "".join(f".globl kallsyms_{name}\nkallsyms_{name}:\n" for name in _KALLSYMS)
    (tree / "no_kallsyms.S").write_text(f'.section .rodata, "a"\n.balign 8\n{labels}.fill 512\n')
    process.output_of([*shlex.split(line)[:-2], "no_kallsyms.o", "no_kallsyms.S"], cwd=tree)
    return ["no_kallsyms.o"]


def read_recipe(log: Path, tree: Path, arch: Architecture, *, with_modules: bool) -> LinkRecipe:
    with log.open(errors="replace") as file:
        traced = [line[2:] for line in file if line.startswith("+ ")]
    links = [line for line in traced if " --whole-archive " in line]
    if not links:
        raise Undecided(f"found no link of vmlinux in {log}; use a kernel from 6.1 to 7.2")
    # The first link is the one with an empty kallsyms table, or none. Any other table would
    # describe the baseline and print wrong names for a mix.
    ld = [
        posixpath.normpath(word) if word.endswith((".a", ".o")) else word
        for word in _without_output(links[0])
        if not re.match(r"--strip-debug|-Map=|--build-id", word)
    ]
    if not any("kallsyms" in word for word in ld):
        ld += _empty_kallsyms(traced, tree)
    archives = {
        word: [
            posixpath.normpath(name)
            for name in process.output_of([arch.tool("ar"), "t", word], cwd=tree).split()
        ]
        for word in ld
        if word.endswith(".a")
    }
    sorts = [shlex.split(line) for line in traced if re.match(r"\S*scripts/sorttable ", line)]
    return LinkRecipe(ld, archives, sorts[-1] if sorts else [], read_modules(tree) if with_modules else [])


def read_modules(tree: Path) -> list[ModuleRecipe]:
    stems = [posixpath.splitext(line)[0] for line in (tree / "modules.order").read_text().split()]
    depends = {_module_name(stem): _depends(tree / f"{stem}.mod.c") for stem in stems}
    order = list(TopologicalSorter(depends).static_order())

    def needs(name: str) -> set[str]:
        return set(depends[name]).union(*map(needs, depends[name]))

    return [_module_recipe(tree, stem, sorted(needs(_module_name(stem)), key=order.index)) for stem in stems]


def _module_name(stem: str) -> str:
    return posixpath.basename(stem).replace("-", "_")


def _depends(mod_c: Path) -> list[str]:
    listed = "".join(re.findall(r'MODULE_INFO\(depends, "(.*)"\)', mod_c.read_text()))
    return [_module_name(name) for name in listed.split(",") if name]


def _module_recipe(tree: Path, stem: str, needs: list[str]) -> ModuleRecipe:
    file = PurePosixPath(f"{stem}.ko")
    units = [posixpath.normpath(name) for name in (tree / f"{stem}.mod").read_text().split()]
    saved = (tree / file.with_name(f".{file.name}.cmd")).read_text()
    words = _without_output(re.split(r" := |[;\n]", saved)[1])
    ld = [part for word in words for part in (units if word == f"{stem}.o" else [word])]
    return ModuleRecipe(_module_name(stem), str(file), units, needs, ld)


def _without_output(command: str) -> list[str]:
    """Split a linker's command into words, and leave out `-o FILE`."""
    words = shlex.split(command)
    return words[: words.index("-o")] + words[words.index("-o") + 2 :]
