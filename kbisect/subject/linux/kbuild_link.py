"""Links a mix with the kernel's own build: make, in a lane that is first made equal to the baseline."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided
from kbisect.base.files import file_digest
from kbisect.binary.symbols import list_symbols
from kbisect.compiler.identity import require_unchanged
from kbisect.model.artifact import Artifact, BuildFailure, KernelFiles
from kbisect.model.protocols import Compiler
from kbisect.model.unit import Mix
from kbisect.subject.lanes import mirror, take_lane
from kbisect.subject.linux.baseline import Baseline
from kbisect.subject.linux.kbuild import relocate
from kbisect.subject.linux.link import describe_modules, refusal
from kbisect.subject.linux.recipe import read_modules

ROUNDS = 4
MAKE_SECONDS = 3600


@dataclass(frozen=True)
class KbuildLink:
    """The slow Builder, which runs make. It takes every unit, and confirms what the short link finds."""

    baseline: Baseline
    cache: Cache
    candidate: Compiler  # for a unit whose generated headers the mix changes
    name: str = "Kbuild"

    def build(self, mix: Mix, scratch: Path) -> Artifact | BuildFailure:
        if not mix:
            return self._build_in(self.baseline.tree, mix, scratch)
        with ExitStack() as held:
            lane, release = take_lane(self.baseline.key, self.cache)
            held.callback(release)
            if not lane.exists():  # `mirror` would take several times as long, and mends what this misses
                process.run(
                    ["cp", "-RP", "--preserve=mode,timestamps", "--reflink=auto", self.baseline.tree, lane]
                )
            mirror(self.baseline.tree, lane)
            # objtool's build records absolute paths. If it were rebuilt, every object would follow.
            relocate(lane / "tools", {self.baseline.tree: lane})
            built = self._build_in(lane, mix, scratch)
            if isinstance(built, BuildFailure):
                return BuildFailure(built.output.replace(f"{lane}/", ""))
            return replace(built, release=held.pop_all().close)

    def _build_in(self, tree: Path, mix: Mix, scratch: Path) -> Artifact | BuildFailure:
        """Put the mix's objects in a tree and run make, repeating until make leaves them all in place."""
        kbuild, has_modules = self.baseline.kbuild, bool(self.baseline.recipe.modules)
        (scratch / "tree").symlink_to(tree)  # messages leave `scratch` out, and must not name a lane
        image, elf = scratch / "tree" / kbuild.arch.image, scratch / "tree/vmlinux"
        objects, stale = {unit: self.cache.object_path(content) for unit, content in mix.items()}, list(mix)
        for _ in range(ROUNDS):
            if not stale:
                break
            for unit in stale:  # with a fresh mtime, or make would rebuild it
                (tree / unit).write_bytes(objects[unit].read_bytes())
            if not (result := self._make(tree, mix)).ok:
                return refusal("make", result, objects, scratch)
            # Make recompiles a unit with the oracle when the mix changes a header that it includes, as
            # x86's decompressor includes vmlinux's offsets.
            stale = [unit for unit in mix if not _has_same_content(tree / unit, objects[unit])]
            for unit in stale:
                compiled = self.candidate.compile(replace(self.baseline.command(unit), folder=tree))
                require_unchanged(self.candidate)
                if not compiled.object:
                    return BuildFailure(
                        f"{unit} does not compile with this mix's headers: {compiled.errors[0].text}"
                    )
                objects[unit] = self.cache.object_path(compiled.object)
        if stale:
            raise Undecided(f"Kbuild keeps recompiling {stale[0]} with the oracle; add it to `pinned`")
        symbols = list_symbols(kbuild.arch, elf)
        if not symbols.ok:
            return refusal("nm", symbols, objects, scratch)
        # A sound compiler may keep a call into another module where the oracle dropped it.
        recipes = read_modules(tree) if has_modules else []
        modules = describe_modules(kbuild.arch, recipes, scratch / "tree", {})
        return Artifact(mix, scratch, image, KernelFiles(elf, symbols.output, modules=modules))

    def _make(self, tree: Path, mix: Mix) -> process.Result:
        """Run make, without its visit to each folder if the mix's units all go into vmlinux or its libraries.

        For such units the visit only rewrites thin archives, which hold names and no code. A library has an
        index of symbols too, so it is made first. If make fails or does not link, the whole build follows.
        """
        kbuild, archives = self.baseline.kbuild, self.baseline.recipe.archives
        make = partial(kbuild.make, tree, "-s", timeout=MAKE_SECONDS, remembers=True)
        goals = kbuild.goals(bool(self.baseline.recipe.modules))
        libraries = [name for name in archives if name != "vmlinux.a" and mix.keys() & archives[name]]
        if mix.keys() <= {*chain(*archives.values())} and (not libraries or make(*libraries).ok):
            (tree / "built-in.a").touch()
            result, archive, elf = make(*goals, "build-dir="), tree / "built-in.a", tree / "vmlinux"
            if result.ok and elf.stat().st_mtime_ns > archive.stat().st_mtime_ns:
                return result
        return make(*goals)


def _has_same_content(built: Path, wanted: Path) -> bool:
    return built.exists() and file_digest(built) == file_digest(wanted)
