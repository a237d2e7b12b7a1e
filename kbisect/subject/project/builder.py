"""The project's own build, in a lane, with the wrapper handing it the mix's objects."""

import os
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided
from kbisect.base.trouble import blame_the_machine_first
from kbisect.model.protocols import Artifact, BuildFailure
from kbisect.model.unit import Mix
from kbisect.subject.project.baseline import Baseline
from kbisect.subject.project.lane import Lane
from kbisect.subject.project.site import Site, stamps
from kbisect.subject.project.wrapper import ORACLE, TREE
from kbisect.toolchain.messages import first_complaint

_RUNTIMES = {b"__asan_init": "-fsanitize=address", b"__ubsan_handle_": "-fsanitize=undefined"}


@dataclass(frozen=True)
class ProjectBuild:
    baseline: Baseline
    cache: Cache
    tools: Collection[str] = ()  # programs that only the build runs; they stay the baseline's
    name: str = "its own build"

    def build(self, mix: Mix, scratch: Path) -> Artifact | BuildFailure:
        with ExitStack() as held:
            lane = Lane(self.baseline.site.recipe, self.baseline.key, self.cache)
            held.callback(lane.release)
            link_flags = self._runtimes(mix)
            if failure := self._bring_about(mix, link_flags, lane):
                return failure
            if not link_flags:  # other programs are linked with them too, and must not stay so
                lane.save(mix)
            tree = lane.site.tree
            return Artifact(
                mix, scratch, tree, tree, defined_in=self._defined_in,
                reset=bool if link_flags else lane.restore, release=held.pop_all().close,
            )  # fmt: skip

    def _bring_about(self, mix: Mix, link_flags: list[str], lane: Lane) -> BuildFailure | None:
        site, before = lane.site, lane.restore()
        if before is not None:
            changed = [unit for unit in {*before, *mix} if before.get(unit) != mix.get(unit)]
            if not changed:
                return None
            self._instruct(site, mix, link_flags)
            stale: list[str] = []
            for _ in range(2):  # the second time for a makefile that does not know what depends on what
                self._outdate(site, changed, stale)
                if not (result := site.run(site.recipe.build)).ok:
                    return _failure(site, result)
                if not (stale := self._stale_products(site, mix)) and not self._unserved(site, changed):
                    return None
        site.start_afresh()
        self._instruct(site, mix, link_flags)
        for command in filter(None, (site.recipe.configure, site.recipe.build)):
            if not (result := site.run(command)).ok:
                return _failure(site, result)
        if missed := self._stale_products(site, mix) or self._unserved(site, mix):
            raise Undecided(
                f"the build did not take {missed[0]} from the wrapper this time; "
                "make it compile and link the same way each time, or add that to `pinned`"
            )
        return None

    def _instruct(self, site: Site, mix: Mix, link_flags: list[str]) -> None:
        index = self.baseline.index
        keys: dict[tuple[str, str], dict[tuple[str, ...], str]] = {}
        for one in index.records.values():
            place = f"{TREE}/{one.output}", os.path.join(TREE, one.source)
            keys.setdefault(place, {})[tuple(one.flags)] = one.key
        site.instruct(
            records=str(self.baseline.records),
            keys=keys,
            mix={
                index.records[unit].key: (str(self.cache.object_path(made)), made)
                for unit, made in mix.items()
            },
            tools={name: str(self.baseline.site.tree / name) for name in self.tools},
            products=set(index.products),
            link_flags=link_flags,
        )

    def _outdate(self, site: Site, units: Iterable[str], products: Iterable[str]) -> None:
        """The source is touched too: what make knows of may be another file, as libtool's .lo is."""
        records = [self.baseline.index.records[unit] for unit in units]
        for name in (*products, *(record.output for record in records)):
            (site.tree / name).unlink(missing_ok=True)
        for source in (site.tree / record.source for record in records):
            if source.is_relative_to(site.tree) and source.exists():
                source.touch()

    def _unserved(self, site: Site, units: Iterable[str]) -> list[str]:
        served = set((site.home / "served").read_text().split())
        return [unit for unit in units if self.baseline.index.records[unit].key not in served]

    def _stale_products(self, site: Site, mix: Mix) -> list[str]:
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

    def _runtimes(self, mix: Mix) -> list[str]:
        """The sanitizers that the mix's objects need, and that the project does not link by itself."""
        own = any(
            flag.startswith("-fsanitize=") for unit in mix for flag in self.baseline.index.records[unit].flags
        )
        objects = () if own else (self.cache.object_path(content).read_bytes() for content in mix.values())
        return sorted({flag for elf in objects for sign, flag in _RUNTIMES.items() if b"\0" + sign in elf})

    @cached_property
    def _defined_in(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for unit, record in self.baseline.index.records.items():
            for function in record.functions:
                found.setdefault(function.partition(".")[0], []).append(unit)
        return found


def _failure(site: Site, result: process.Result) -> BuildFailure:
    """Make echoes each command, so what the linker said is kept apart."""
    said = (site.home / "said").read_text(errors="replace")
    blame_the_machine_first(process.Result(1, f"{said}\n{result.output}"), site.home, "building a mix")
    problem = "the build timed out" if result.timed_out else first_complaint(result)
    return BuildFailure(f"{said}{'' if 'error' in said else problem}\n".replace(f"{site.tree}/", ""))
