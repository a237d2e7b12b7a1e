"""Reads how Kbuild linked vmlinux from the trace of its link script."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec

from kbisect.base import process
from kbisect.base.errors import Undecided
from kbisect.model.arch import Architecture
from kbisect.subject.linux.modules import ModuleRecipe, read_modules

_KALLSYMS = (
    "addresses", "offsets", "relative_base", "num_syms", "names", "markers", "seqs_of_names", "token_table",
    "token_index",
)  # fmt: skip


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
        for word in shlex.split(links[0])
        if not re.match(r"--strip-debug|-Map=|--build-id", word)
    ]
    del ld[ld.index("-o") : ld.index("-o") + 2]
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
