"""The project's own build, in a lane, with the wrapper handing it the mix's objects."""

import os
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided
from kbisect.base.redaction import redacted_output
from kbisect.base.trouble import raise_if_machine_fault
from kbisect.compiler.runtime import Runtime
from kbisect.compiler.watch import loaded_files
from kbisect.model.artifact import Artifact, BuildFailure, ProjectTree, do_nothing
from kbisect.model.unit import Mix
from kbisect.subject.project.baseline import Baseline
from kbisect.subject.project.build_tree import BuildTree, stamps
from kbisect.subject.project.lane import Lane
from kbisect.subject.project.wrapper.files import TREE
from kbisect.subject.project.wrapper.stamps import ORACLE, stamp

PATIENCE = 30  # times the baseline's build
CLOCK_TICK_NS = 20_000_000  # files are dated by a coarser clock
_SANITIZERS = {b"__asan_init": "-fsanitize=address", b"__ubsan_handle_": "-fsanitize=undefined"}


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
            lane = Lane(baseline.site.recipe, baseline.key, seconds, self.cache)
            held.callback(lane.release)
            site, link_flags = lane.site, self._sanitizers(mix)
            failed = self._build_mix(mix, link_flags, lane)
            # With a sanitizer other programs are linked to it too, and must not stay so.
            if is_kept := not (failed or link_flags):
                lane.save(mix)
            else:
                held.callback(lane.discard)
            if failed and (said := _linkers_words(site)):
                return BuildFailure(said)
            marks = {unit: stamp(records[unit].key, content) for unit, content in mix.items()}
            ran = {mark for file in loaded_files(site.reports, site.tree) for mark in file.stamps}
            built = ProjectTree(
                compiler=site.compiler,
                defined_in=self._defined_in,
                stamps=marks,
                loaded_by_build=[unit for unit in mix if marks[unit] in ran],
                failed_step=failed and _redacted(failed, site),
                require_intact=partial(self._require_intact, site, mix, time.time_ns()),
                reset=lane.restore if is_kept else do_nothing,
            )
            return Artifact(mix, scratch, site.tree, project=built, release=held.pop_all().close)

    def _build_mix(self, mix: Mix, link_flags: list[str], lane: Lane) -> process.Result | None:
        """Bring the lane from its last mix to this one. Gives the command that failed, if one did."""
        site, before = lane.site, lane.restore()
        if before is not None:
            self._instruct(site, mix, link_flags)
            changed = [unit for unit in {*before, *mix} if before.get(unit) != mix.get(unit)]
            if not changed:
                return None
            site.clear_reports()
            stale: list[str] = []
            for _ in range(2):  # the second time for a makefile that does not know what depends on what
                self._outdate(site, changed, stale)
                if not (result := site.run(site.recipe.build)).ok:
                    return result
                if not (stale := self._stale_products(site, mix)) and not self._unserved(site, changed):
                    return None
        site.start_afresh()
        site.clear_reports()
        self._instruct(site, mix, link_flags)
        for command in filter(None, (site.recipe.configure, site.recipe.build)):
            if not (result := site.run(command)).ok:
                return result
        # The mix may be why, as when a check decides what is built. If not, the oracle's objects fail too.
        if missed := self._stale_products(site, mix) or self._unserved(site, mix):
            return process.Result(
                1, f"error: the build did not make {missed[0]} through the wrapper this time"
            )
        return None

    def _require_intact(self, site: BuildTree, mix: Mix, since: int) -> None:
        """A test may build again, and must do that through the wrapper."""
        index = self.baseline.index
        wanted = {index.records[unit].key: content for unit, content in mix.items()}
        for name, keys in index.products.items():
            path = site.tree / name
            if name not in self.tools and path.exists() and path.stat().st_ctime_ns > since - CLOCK_TICK_NS:
                held = dict(stamps(path))
                if not held or any(held.get(key, wanted[key]) != wanted[key] for key in wanted.keys() & keys):
                    raise Undecided(
                        f"the test builds {name} again without the mix; have it use CC={{cc}}, or not build"
                    )

    def _instruct(self, site: BuildTree, mix: Mix, link_flags: list[str]) -> None:
        index = self.baseline.index
        units: dict[tuple[str, str], list[tuple[str, tuple[str, ...], dict[str, str]]]] = {}
        for one in (record.compile for record in index.records.values()):
            place = f"{TREE}/{one.output}", os.path.join(TREE, one.source)
            units.setdefault(place, []).append((one.key, tuple(one.flags), one.texts))
        first = self.baseline.site
        site.instruct(
            records=str(self.baseline.records),
            first_tree=str(first.tree),
            views={index.records[unit].key: [str(first.home / index.records[unit].place)] for unit in mix},
            units=units,
            mix={
                index.records[unit].key: (str(self.cache.object_path(made)), made)
                for unit, made in mix.items()
            },
            tools={name: str(self.baseline.site.tree / name) for name in self.tools},
            products=set(index.products),
            link_flags=link_flags,
        )

    def _outdate(self, site: BuildTree, units: Iterable[str], products: Iterable[str]) -> None:
        """The source is touched too: what make knows of may be another file, as libtool's .lo is."""
        records = [self.baseline.index.records[unit].compile for unit in units]
        for name in (*products, *(record.output for record in records)):
            (site.tree / name).unlink(missing_ok=True)
        for source in (site.tree / record.source for record in records):
            if source.is_relative_to(site.tree) and source.exists():
                source.touch()

    def _unserved(self, site: BuildTree, units: Iterable[str]) -> list[str]:
        served = set((site.home / "served").read_text().split())
        return [unit for unit in units if self.baseline.index.records[unit].key not in served]

    def _stale_products(self, site: BuildTree, mix: Mix) -> list[str]:
        """Those that are gone, or hold an object that this mix does not have."""
        index = self.baseline.index
        wanted = {index.records[unit].key: content for unit, content in mix.items()}
        return [
            name
            for name in index.products
            if name not in self.tools
            and (
                not (site.tree / name).exists()
                or any(wanted.get(key, ORACLE) != content for key, content in stamps(site.tree / name))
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
        found: dict[str, list[str]] = {}
        for unit, record in self.baseline.index.records.items():
            for function in record.functions:
                found.setdefault(function.partition(".")[0], []).append(unit)
        return found


def _linkers_words(site: BuildTree) -> str:
    """Give what a failed link said; nothing if it was another step, such as a check that the build runs.

    Only the linker's words are read for trouble with the machine. A miscompiled check may say anything.
    """
    said = (site.home / "said").read_text(errors="replace")
    if said:
        raise_if_machine_fault(process.Result(1, said), site.home, "building a mix")
    return said.replace(f"{site.tree}/", "")


def _redacted(failed: process.Result, site: BuildTree) -> process.Result:
    return replace(failed, output=redacted_output(failed.output, (site.recipe.configure, site.recipe.build)))
