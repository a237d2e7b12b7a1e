"""Two ways from a mix to an image: one `ld`, or real Kbuild."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from kbisect import process
from kbisect.errors import Undecided
from kbisect.files import blame_the_machine_first, file_digest
from kbisect.kernel.baseline import Baseline

LINK_SECONDS = 900
KBUILD_ROUNDS = 4


@dataclass(frozen=True)
class Linked:
    image: Path
    elf: Path
    symbols: str  # the output of `nm -S`
    map: Path | None  # only the short link makes one


@dataclass(frozen=True)
class LinkFailure:
    output: str


def short_link(baseline: Baseline, mix: Mapping[str, Path], scratch: Path) -> Linked | LinkFailure:
    arch, recipe = baseline.kbuild.arch, baseline.recipe
    # Each object keeps its name, for linker scripts that match on it and for the map.
    paths = {unit: str(scratch / "mix" / unit) for unit in mix}
    for unit, path in paths.items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(mix[unit], path)
    words: list[str] = []
    whole = False
    for word in recipe.ld[1:]:
        whole = word == "--whole-archive" or (whole and word != "--no-whole-archive")
        members = recipe.archives.get(word, [])
        if paths.keys().isdisjoint(members):
            words.append(paths.get(word, word))
        elif whole:
            words += [paths.get(member, member) for member in members]
        else:  # only the members that are needed get linked, so it has to stay an archive
            words.append(str(scratch / f"lib{len(words)}.a"))
            located = [paths.get(member) or str(baseline.tree / member) for member in members]
            made = process.run([arch.tool("ar"), "cDPrsT", words[-1], *located])
            if not made.ok:
                return _failure(made, scratch)
    (scratch / "ld.args").write_text("\n".join(words))
    elf, link_map, listing = scratch / "vmlinux", scratch / "vmlinux.map", scratch / "vmlinux.nm"
    argv = [recipe.ld[0], "-o", str(elf), f"-Map={link_map}", f"@{scratch}/ld.args"]
    result = process.run(argv, cwd=baseline.tree, env=os.environ | {"LC_ALL": "C"}, timeout=LINK_SECONDS)
    if not result.ok:
        return _failure(result, scratch)
    symbols = _list_symbols(baseline, elf)
    if recipe.sorttable:
        listing.write_text(symbols)
        options = [word if word.startswith("-") else str(listing) for word in recipe.sorttable[1:-1]]
        result = process.run([baseline.tree / recipe.sorttable[0], *options, elf])
    if result.ok:
        result = process.run(
            ["/bin/sh", "-c", arch.pack], cwd=scratch, env=os.environ | {"CROSS": arch.tool("")}
        )
    return Linked(scratch / "image", elf, symbols, link_map) if result.ok else _failure(result, scratch)


def kbuild_link(
    baseline: Baseline, mix: Mapping[str, Path], scratch: Path, recompile: Callable[[str, Path], Path]
) -> Linked | LinkFailure:
    """`recompile(unit, tree)` gives the candidate's object for a unit whose generated headers changed."""
    tree = _private_copy(baseline, scratch) if mix else baseline.tree
    image = tree / baseline.kbuild.arch.image
    objects, stale = dict(mix), list(mix)
    for _ in range(KBUILD_ROUNDS):
        if not stale:
            return Linked(image, tree / "vmlinux", _list_symbols(baseline, tree / "vmlinux"), None)
        for unit in stale:
            (tree / unit).write_bytes(objects[unit].read_bytes())  # a fresh mtime, or make would rebuild it
        result = baseline.kbuild.make(tree, "-s", "-j4", image.name)
        # Make gives a unit back to the oracle when the mix moves something that it includes, as
        # x86's decompressor includes vmlinux's offsets.
        stale = [unit for unit in mix if not _same(tree / unit, objects[unit])]
        if not result.ok:
            return _failure(result, scratch)
        objects |= {unit: recompile(unit, tree) for unit in stale}
    raise Undecided(f"Kbuild keeps recompiling {stale[0]} with the oracle; add it to `pinned`")


def _same(built: Path, wanted: Path) -> bool:
    return built.exists() and file_digest(built) == file_digest(wanted)


def _private_copy(baseline: Baseline, scratch: Path) -> Path:
    tree = scratch / "tree"
    copied = process.run(["cp", "-R", "--preserve=timestamps,mode", "--reflink=auto", baseline.tree, tree])
    if not copied.ok:
        blame_the_machine_first(scratch, copied.output)
        raise Undecided(f"cannot copy the baseline: {copied.last_line}; run `kbisect cache prune --all`")
    # objtool's build records absolute paths. If it were rebuilt, every object would follow.
    for path in (tree / "tools").rglob(".*"):
        if path.suffix in (".cmd", ".d"):
            before = path.stat()
            path.write_bytes(path.read_bytes().replace(bytes(baseline.tree), bytes(tree)))
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    return tree


def _list_symbols(baseline: Baseline, elf: Path) -> str:
    return process.output_of([baseline.kbuild.arch.tool("nm"), "-S", "--no-sort", elf])


def _failure(result: process.Result, scratch: Path) -> LinkFailure:
    blame_the_machine_first(scratch, result.output)
    killed = result.status in (-9, -15) and not result.flooded
    if killed or any(
        sign in result.output for sign in ("No such file or directory", "] Killed", "] Terminated")
    ):
        raise Undecided(f"the link was disturbed: {result.last_line}; run again")
    return LinkFailure(result.output.replace(f"{scratch}/mix/", "").replace(f"{scratch}/tree/", ""))
