"""Builds a mix with the project's own build, in a lane, where the wrapper hands it the mix's objects.

Build trees hold their own paths, so a copy of the baseline is no second tree. Each lane is configured and
built for itself, once. That is quick, as the wrapper compiles nothing.
"""

import os
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided
from kbisect.base.files import load, remove_tree, store
from kbisect.base.trouble import raise_if_machine_fault
from kbisect.compiler.runtime import Runtime
from kbisect.compiler.watch import loaded_files
from kbisect.model.artifact import Artifact, BuildFailure, ProjectTree, do_nothing
from kbisect.model.unit import Mix
from kbisect.subject.lanes import changes_in, mirror, take_lane
from kbisect.subject.project.baseline import Baseline
from kbisect.subject.project.build_tree import BuildRecipe, BuildTree, stamps
from kbisect.subject.project.wrapper.files import TREE
from kbisect.subject.project.wrapper.serve import Dispenser, Known, Swapped
from kbisect.subject.project.wrapper.stamps import ORACLE, stamp

PATIENCE = 30  # a mix's build may take this many times as long as the baseline's
CLOCK_TICK_NS = 20_000_000  # file times come from a coarser clock than time_ns
_SANITIZERS = {b"__asan_init": "-fsanitize=address", b"__ubsan_handle_": "-fsanitize=undefined"}


class Lane:
    """A build tree that is kept between probes, with the mix that it last built.

    A new Lane locks the first free one, which one probe then has to itself until `release`.
    """

    def __init__(self, recipe: BuildRecipe, key: str, seconds: float, cache: Cache) -> None:
        # Its path is as long as the baseline's, so that the wrapper can put one in the other's place.
        home, self.release = take_lane(key, cache)
        self.build_tree = BuildTree(home, recipe, seconds)
        self._saved, self._mix = self.build_tree.home / "saved", self.build_tree.home / "mix.json"

    def save(self, mix: Mix) -> None:
        """Keep a copy of the tree as the build of this mix, for `restore`."""
        self._mix.unlink(missing_ok=True)
        self._mirror(self.build_tree.tree, self._saved)
        store(self._mix, dict(mix))

    def start_afresh(self) -> None:
        self._mix.unlink(missing_ok=True)
        remove_tree(self._saved)
        self.build_tree.start_afresh()

    def discard(self) -> None:
        """Undo a build that is not to be kept, with all that it wrote."""
        if self.restore() is None:
            remove_tree(self.build_tree.home)

    def restore(self) -> Mix | None:
        """Put the tree back as it was at `save`, and give that mix; None if nothing was saved.

        This undoes all that a test, a failed build or a kill has done since.
        """
        mix = load(self._mix, dict[str, str])
        if mix is not None:
            self._mirror(self._saved, self.build_tree.tree)
        return mix

    def _mirror(self, source: Path, copy: Path) -> None:
        """Make the tree and its saved copy equal again. They differ only where the tree has changed."""
        with changes_in(self.build_tree.tree) as paths:
            for path in paths:
                mirror(source / path, copy / path)


@dataclass(frozen=True)
class ProjectBuild:
    """Builds a mix with the project's own build command."""

    baseline: Baseline
    cache: Cache
    runtime: Runtime
    tools: Collection[str] = ()  # programs that only the build runs; they stay the baseline's
    name: str = "its own build"

    def build(self, mix: Mix, scratch: Path) -> Artifact | BuildFailure:
        baseline, records = self.baseline, self.baseline.index.records
        mix = {unit: self.runtime.linked_into(content) for unit, content in mix.items()}
        with ExitStack() as held:
            seconds = max(PATIENCE * baseline.index.seconds, 60)
            lane = Lane(baseline.build_tree.recipe, baseline.key, seconds, self.cache)
            held.callback(lane.release)
            build_tree, link_flags = lane.build_tree, self._sanitizers(mix)
            dispenser = self._dispenser(build_tree, mix, link_flags)
            require_no_failure = held.enter_context(build_tree.answered_by(dispenser))
            failed = self._build_mix(mix, dispenser.served, lane)
            require_no_failure()
            dispenser.is_testing = True
            # A build with a sanitizer is not kept: it links the sanitizer into other programs too.
            if is_kept := not (failed or link_flags):
                lane.save(mix)
            else:
                held.callback(lane.discard)
            if failed and (said := _linker_errors(build_tree, dispenser)):
                return BuildFailure(said)
            mix_stamps = {unit: stamp(records[unit].key, content) for unit, content in mix.items()}
            ran = {text for file in loaded_files(build_tree.reports, build_tree.tree) for text in file.stamps}
            built = ProjectTree(
                compiler=build_tree.compiler,
                defined_in=self._defined_in,
                stamps=mix_stamps,
                loaded_by_build=[unit for unit in mix if mix_stamps[unit] in ran],
                failed_step=failed and build_tree.redacted(failed),
                require_intact=partial(self._require_intact, build_tree, mix, time.time_ns()),
                require_no_failure=require_no_failure,
                reset=lane.restore if is_kept else do_nothing,
            )
            return Artifact(mix, scratch, build_tree.tree, project=built, release=held.pop_all().close)

    def _build_mix(self, mix: Mix, served: set[str], lane: Lane) -> process.Result | None:
        """Bring the lane from its last mix to this one. Give the result of the step that failed, if any."""
        build_tree, before = lane.build_tree, lane.restore()
        if before is not None:
            changed = [unit for unit in {*before, *mix} if before.get(unit) != mix.get(unit)]
            if not changed:
                return None
            build_tree.clear_reports()
            stale: list[str] = []
            for _ in range(2):  # the second time for a makefile that does not know what depends on what
                self._outdate(build_tree, changed, stale)
                if not (result := build_tree.run(build_tree.recipe.build)).ok:
                    return result
                stale = self._stale_products(build_tree, mix)
                if not stale and not self._unserved(served, changed):
                    return None
        lane.start_afresh()
        served.clear()
        for command in filter(None, (build_tree.recipe.configure, build_tree.recipe.build)):
            if not (result := build_tree.run(command)).ok:
                return result
        # This counts as a failed step, since the mix may cause it, as when a check decides what is built.
        # If the mix is not the cause, the oracle's objects fail in the same way.
        if missed := self._stale_products(build_tree, mix) or self._unserved(served, mix):
            return process.Result(
                1, f"error: the build did not make {missed[0]} through the wrapper this time"
            )
        return None

    def _by_key(self, mix: Mix) -> dict[str, str]:
        """Give the mix as the wrapper and the stamps know it: by each unit's key, not its name."""
        return {self.baseline.index.records[unit].key: content for unit, content in mix.items()}

    def _require_intact(self, build_tree: BuildTree, mix: Mix, since: int) -> None:
        """Raise if the test has rebuilt a product without the mix. It may build only through the wrapper."""
        wanted = self._by_key(mix)
        for name, keys in self.baseline.index.products.items():
            path = build_tree.tree / name
            if name not in self.tools and path.exists() and path.stat().st_ctime_ns > since - CLOCK_TICK_NS:
                held = dict(stamps(path))
                if not held or any(held.get(key, wanted[key]) != wanted[key] for key in wanted.keys() & keys):
                    raise Undecided(
                        f"the test builds {name} again without the mix; have it use CC={{cc}}, or not build"
                    )

    def _dispenser(self, build_tree: BuildTree, mix: Mix, link_flags: list[str]) -> Dispenser:
        """Give what hands the build each unit's object, and links for it."""
        index, first = self.baseline.index, self.baseline.build_tree.home
        swapped = {}
        for unit, made in mix.items():
            record = index.records[unit]
            swapped[record.key] = Swapped(str(self.cache.object_path(made)), made, f"{first}/{record.place}")
        return Dispenser(
            home=str(build_tree.home),
            oracle=build_tree.recipe.oracle_command,
            baseline=str(first),
            units=self._known_units,
            mix=swapped,
            tools=self.tools,
            products=index.products,
            link_flags=link_flags,
        )

    @cached_property
    def _known_units(self) -> dict[tuple[str, str], list[Known]]:
        units: dict[tuple[str, str], list[Known]] = {}
        for one in (record.compile for record in self.baseline.index.records.values()):
            place = f"{TREE}/{one.output}", os.path.join(TREE, one.source)
            units.setdefault(place, []).append(Known(one.key, tuple(one.flags), one.texts))
        return units

    def _outdate(self, build_tree: BuildTree, units: Iterable[str], products: Iterable[str]) -> None:
        """Delete these units' objects and these products, so that the build makes them again.

        The sources are touched too: make's target may be another file than the object, as libtool's .lo is.
        """
        records = [self.baseline.index.records[unit].compile for unit in units]
        for name in (*products, *(record.output for record in records)):
            (build_tree.tree / name).unlink(missing_ok=True)
        for source in (build_tree.tree / record.source for record in records):
            if source.is_relative_to(build_tree.tree) and source.exists():
                source.touch()

    def _unserved(self, served: Collection[str], units: Iterable[str]) -> list[str]:
        """Give those of the units that the build did not ask the wrapper for."""
        return [unit for unit in units if self.baseline.index.records[unit].key not in served]

    def _stale_products(self, build_tree: BuildTree, mix: Mix) -> list[str]:
        """Give the products that are gone, or that hold an object which this mix does not have."""
        wanted = self._by_key(mix)
        return [
            name
            for name in self.baseline.index.products
            if name not in self.tools
            and (
                not (build_tree.tree / name).exists()
                or any(wanted.get(key, ORACLE) != content for key, content in stamps(build_tree.tree / name))
            )
        ]

    def _sanitizers(self, mix: Mix) -> list[str]:
        """Give the flags for the sanitizers that the mix needs, unless the project links them itself."""
        own = any(
            flag.startswith("-fsanitize=")
            for unit in mix
            for flag in self.baseline.index.records[unit].compile.flags
        )
        objects = () if own else (self.cache.object_path(content).read_bytes() for content in mix.values())
        return sorted({flag for elf in objects for sign, flag in _SANITIZERS.items() if b"\0" + sign in elf})

    @cached_property
    def _defined_in(self) -> dict[str, list[str]]:
        """The units that define each function, by its name without a suffix such as `.isra.0`."""
        found: dict[str, list[str]] = {}
        for unit, record in self.baseline.index.records.items():
            for function in record.functions:
                found.setdefault(function.partition(".")[0], []).append(unit)
        return found


def _linker_errors(build_tree: BuildTree, dispenser: Dispenser) -> str:
    """Give what a failed link said; nothing if it was another step, such as a check that the build runs.

    Only the linker's words are read for trouble with the machine. A miscompiled check may say anything.
    """
    said = os.fsencode("".join(dispenser.linker_errors)).decode(errors="replace")
    if said:
        raise_if_machine_fault(process.Result(1, said), build_tree.home, "building a mix")
    return said.replace(f"{build_tree.tree}/", "")
