"""Links a mix quickly, by replaying Kbuild's first `ld` line with the mix's objects."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.binary.symbols import list_symbols
from kbisect.model.artifact import Artifact, BuildFailure, KernelFiles
from kbisect.model.unit import Mix
from kbisect.subject.linux.baseline import Baseline
from kbisect.subject.linux.link import LINK_SECONDS, OUTPUT_LIMIT, describe_modules, refusal


@dataclass(frozen=True)
class ShortLink:
    """The fast Builder, which runs the linker without make. It takes only the units that are `fast`."""

    baseline: Baseline
    cache: Cache
    name: str = "the short link"

    def build(self, mix: Mix, scratch: Path) -> Artifact | BuildFailure:
        tree, recipe, arch = self.baseline.tree, self.baseline.recipe, self.baseline.kbuild.arch
        # Each object keeps its name, for linker scripts that match on it and for the map.
        objects = {unit: self.cache.object_path(content) for unit, content in mix.items()}
        paths = {unit: str(scratch / "mix" / unit) for unit in mix}
        for unit, path in paths.items():
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(objects[unit], path)
        elf, link_map, listing = scratch / "vmlinux", scratch / "vmlinux.map", scratch / "vmlinux.nm"
        result = self._link(paths, ["-o", str(elf), f"-Map={link_map}"], scratch)
        if not result.ok:
            return refusal("the linker", result, objects, scratch)
        symbols = list_symbols(arch, elf)
        if not symbols.ok:
            return refusal("nm", symbols, objects, scratch)
        if recipe.sorttable:
            listing.write_text(symbols.output)
            options = [word if word.startswith("-") else str(listing) for word in recipe.sorttable[1:-1]]
            result = process.run([tree / recipe.sorttable[0], *options, elf], timeout=LINK_SECONDS)
            if not result.ok:
                return refusal("sorttable", result, objects, scratch)
        env = os.environ | {"CROSS": arch.tool("")}
        result = process.run(["/bin/sh", "-c", arch.pack], cwd=scratch, env=env, timeout=LINK_SECONDS)
        if not result.ok:
            return refusal("objcopy", result, objects, scratch)
        for module in recipe.modules:
            if not paths.keys().isdisjoint(module.units):
                paths[module.file] = str(scratch / f"{module.name}.ko")
                argv = [*(paths.get(word, word) for word in module.ld), "-o", paths[module.file]]
                result = process.run(argv, cwd=tree, env=env, timeout=LINK_SECONDS, limit=OUTPUT_LIMIT)
                if not result.ok:
                    return refusal("the linker", result, objects, scratch)
        modules = describe_modules(arch, recipe.modules, tree, paths)
        map_text = link_map.read_text(errors="replace").replace(f"{scratch}/mix/", "").replace(f"{tree}/", "")
        return Artifact(mix, scratch, scratch / "image", KernelFiles(elf, symbols.output, map_text, modules))

    def _link(self, paths: Mapping[str, str], outputs: list[str], scratch: Path) -> process.Result:
        """Link vmlinux, with the objects at `paths` in place of the baseline's."""
        tree, recipe, arch = self.baseline.tree, self.baseline.recipe, self.baseline.kbuild.arch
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
                located = [paths.get(member) or str(tree / member) for member in members]
                made = process.run([arch.tool("ar"), "cDPrsT", words[-1], *located])
                if not made.ok:
                    return made
        (scratch / "ld.args").write_text("\n".join(words))
        argv = [recipe.ld[0], *outputs, f"@{scratch}/ld.args"]
        return process.run(argv, cwd=tree, timeout=LINK_SECONDS, limit=OUTPUT_LIMIT)
