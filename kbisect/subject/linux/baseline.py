"""The all-oracle build: made once, shared by every run, never modified."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided
from kbisect.base.files import digest, load, store
from kbisect.base.progress import Progress
from kbisect.base.trouble import blame_the_machine_first
from kbisect.model.unit import Command, Unit
from kbisect.subject.linux.config import Config
from kbisect.subject.linux.kbuild import Kbuild
from kbisect.subject.linux.recipe import LinkRecipe, read_recipe
from kbisect.subject.linux.units import list_units, read_command
from kbisect.toolchain.messages import first_complaint

# Good to about a fifth on both tiny and defconfig, which is enough for "time left".
UNITS_PER_OPTION = 1.7


class _Index(msgspec.Struct):
    units: list[Unit]
    recipe: LinkRecipe


@dataclass(frozen=True)
class Baseline:
    key: str
    tree: Path
    kbuild: Kbuild
    units: dict[str, Unit]
    recipe: LinkRecipe

    def command(self, unit: str) -> Command:
        return read_command(self.tree, unit, len(self.kbuild.oracle))


def get_baseline(
    kbuild: Kbuild,
    config: Config,
    tools_key: str,
    cache: Cache,
    before_building: Callable[[], None],
) -> Baseline:
    key = digest(tools_key, config.text, config.forced_off)
    home = cache.path("baselines", key).resolve()
    index = load(home / "index.json", _Index)
    if not index:
        before_building()
        with cache.lock(key, "baseline"):
            index = load(home / "index.json", _Index) or _build(kbuild, config, home)
    return Baseline(key, home / "tree", kbuild, {unit.name: unit for unit in index.units}, index.recipe)


def _build(kbuild: Kbuild, config: Config, home: Path) -> _Index:
    tree, log = home / "tree", home / "build.log"
    resumed = tree.exists()
    tree.mkdir(parents=True, exist_ok=True)
    if not (tree / "include/config/auto.conf").exists():
        config.install(kbuild, tree)
    (tree / "vmlinux").unlink(missing_ok=True)  # the recipe comes from this log, so the link must be in it
    expected = int(config.text.count("=y\n") * UNITS_PER_OPTION) - sum(1 for _ in tree.rglob("*.o"))
    title = f"building the {kbuild.arch.name} baseline, once"
    with log.open("wb") as file, Progress(title, max(expected, 1)) as progress:

        def follow(chunk: bytes) -> None:
            file.write(chunk)
            progress.advance(chunk.count(b" -c -o "))

        result = kbuild.make(tree, "V=1", Path(kbuild.arch.image).name, stream=follow)
        if result.ok:
            result = kbuild.make(tree, "headers", stream=follow)  # for the workload
    if not result.ok:
        if resumed:
            # A kill or a full disk can leave a cut-off file that make takes for finished.
            shutil.rmtree(tree)
            return _build(kbuild, config, home)
        blame_the_machine_first(result, tree, "building the baseline")
        raise Undecided(f"the oracle cannot build this kernel: {first_complaint(result)}; see {log}")
    recipe = read_recipe(log, tree, kbuild.arch)
    index = _Index(list_units(tree, kbuild, recipe.objects()), recipe)
    store(home / "index.json", index)
    return index
