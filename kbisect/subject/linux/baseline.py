"""Builds a kernel's baseline: the all-oracle build that is made once, shared, and never modified."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided
from kbisect.base.files import digest, file_digest, load, store
from kbisect.base.progress import Progress
from kbisect.base.trouble import raise_if_machine_fault
from kbisect.compiler.messages import first_complaint
from kbisect.model.unit import Command, Unit
from kbisect.subject.linux import head_start
from kbisect.subject.linux.config import Config
from kbisect.subject.linux.kbuild import Kbuild, start_remembering
from kbisect.subject.linux.recipe import LinkRecipe, read_recipe
from kbisect.subject.linux.units import LIST_TARGETS_FLAG, list_units, read_command

# Estimates the number of units, for "time left". It is right to about a fifth on both tiny and defconfig.
UNITS_PER_OPTION = 1.7


class _Index(msgspec.Struct):
    """What is stored about a baseline. A baseline that has an index is finished."""

    units: list[Unit]
    recipe: LinkRecipe
    headers_digest: str


@dataclass(frozen=True)
class Baseline:
    """The finished all-oracle build of a kernel."""

    key: str
    tree: Path
    kbuild: Kbuild
    units: dict[str, Unit]
    recipe: LinkRecipe
    headers_digest: str = ""  # of the headers for user space

    def command(self, unit: str) -> Command:
        return read_command(self.tree, unit, len(self.kbuild.oracle))


def get_baseline(
    kbuild: Kbuild,
    config: Config,
    tools_key: str,
    cache: Cache,
    before_building: Callable[[], None],
) -> Baseline:
    """Give the cached baseline, or build one. `before_building` is called only if there is none."""
    more_goals = kbuild.goals(config.builds_modules)[1:]
    key = digest(tools_key, kbuild.source.name, config.text, config.forced_off, *more_goals)
    home = cache.path("baselines", key).resolve()
    index = load(home / "index.json", _Index)
    if not index:
        with cache.lock(key, "baseline"):
            index = load(home / "index.json", _Index)
            if not index:
                before_building()
                index = _make(kbuild, head_start.Origin(tools_key, str(kbuild.source), config), home, cache)
    units = {unit.name: unit for unit in index.units}
    return Baseline(key, home / "tree", kbuild, units, index.recipe, index.headers_digest)


def _make(kbuild: Kbuild, origin: head_start.Origin, home: Path, cache: Cache) -> _Index:
    """Build the baseline, from an unfinished or a similar one if possible, and store its index."""
    tree, log = home / "tree", home / "build.log"
    home.mkdir(exist_ok=True)
    is_begun = tree.exists() or head_start.copy_the_nearest(origin, kbuild, tree, cache)
    result = _build(kbuild, origin.config, tree, log)
    if not result.ok and is_begun:
        # A kill or a full disk can leave a cut-off file that make takes for finished.
        shutil.rmtree(tree)
        result = _build(kbuild, origin.config, tree, log)
    if not result.ok:
        raise_if_machine_fault(result, tree, "building the baseline")
        raise Undecided(f"the oracle cannot build this kernel: {first_complaint(result)}; see {log}")
    recipe = read_recipe(log, tree, kbuild.arch, with_modules=origin.config.builds_modules)
    headers = digest([*map(file_digest, sorted((tree / "usr/include").rglob("*.h")))])
    index = _Index(list_units(tree, kbuild, log, recipe.objects()), recipe, headers)
    store(home / "index.json", index)
    head_start.record(home, origin)
    return index


def _build(kbuild: Kbuild, config: Config, tree: Path, log: Path) -> process.Result:
    """Run make in the tree, showing progress and keeping its output in `log`."""
    tree.mkdir(exist_ok=True)
    if not (tree / "include/config/auto.conf").exists():
        config.install(kbuild, tree)
    # In a tree that is built already, there is no telling how much make will do again.
    expected = 0 if (tree / "vmlinux").exists() else int(config.text.count("=y\n") * UNITS_PER_OPTION)
    expected = max(expected - sum(1 for _ in tree.rglob("*.o")), 0)
    (tree / "vmlinux").unlink(missing_ok=True)  # the recipe comes from this log, so the link must be in it
    start_remembering(tree)
    title = f"building the {kbuild.arch.name} baseline, once"
    with log.open("wb") as file, Progress(title, expected, work=expected) as progress:

        def follow(chunk: bytes) -> None:
            file.write(chunk)
            progress.advance(chunk.count(b" -c -o "))

        goals = kbuild.goals(config.builds_modules)
        result = kbuild.make(tree, "V=1", LIST_TARGETS_FLAG, *goals, stream=follow, remembers=True)
        return kbuild.make(tree, "headers", stream=follow) if result.ok else result  # for the workload
