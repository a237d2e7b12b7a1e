"""A C project as a Subject."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.text import some
from kbisect.model.protocols import Builder
from kbisect.model.unit import Command, Diagnostic, Mix, Unit
from kbisect.subject.project.baseline import Baseline
from kbisect.subject.project.builder import ProjectBuild
from kbisect.subject.project.wrapper import TREE


@dataclass(frozen=True)
class Project:
    baseline: Baseline
    cache: Cache
    programs: Collection[str]  # that the test was seen to run

    @property
    def key(self) -> str:
        return self.baseline.key

    @property
    def source(self) -> Path:
        return self.baseline.site.tree

    @cached_property
    def tested(self) -> set[str]:
        return self.baseline.index.products.keys() & self.programs

    @cached_property
    def _may_run_unseen(self) -> bool:
        """A static program is not seen, and one that the test links itself is no product."""
        index = self.baseline.index
        programs = [name for name in index.products if not name.endswith(".a")]
        is_own = any(
            not os.path.isabs(name) or name.startswith(str(self.cache.root)) for name in self.programs
        )
        return is_own or any(b"libc.so" not in (self.source / name).read_bytes() for name in programs)

    def notices(self) -> list[str]:
        index, found = self.baseline.index, []
        used = (
            files
            for output, files in index.in_one_step.items()
            if output in {*self.programs, *index.products}
        )
        if sources := sorted({name for files in used for name in files}):
            found.append(f"compiled and linked in one step, so only by the oracle: {some(sources, 3)}")
        if index.prebuilt:
            found.append(f"built beforehand, so not tested: {some(index.prebuilt, 3)}")
        if not any(unit.can_run for unit in self.units.values()):
            found.append("the test runs nothing that the build made, so units are only compiled and linked")
        return found

    @cached_property
    def _builder(self) -> ProjectBuild:
        # If no program was seen, as for static ones, any may be what the test runs.
        tools = set(self.baseline.index.run_by_the_build).difference(self.tested) if self.tested else ()
        return ProjectBuild(self.baseline, self.cache, tools)

    @cached_property
    def units(self) -> Mapping[str, Unit]:
        """Without those that only make the build's own tools."""
        holders: dict[str, set[str]] = {}
        for product, keys in self.baseline.index.products.items():
            for key in () if product.endswith(".a") else keys:
                holders.setdefault(key, set()).add(product)
        found = {}
        for name, record in self.baseline.index.records.items():
            products = holders.get(record.key, set())
            if not products or products.difference(self._builder.tools):
                can_run = any(one in self.tested or _is_library(one) for one in products)
                can_run |= not self.tested and self._may_run_unseen
                found[name] = Unit(name, record.source, record.oracle_digest, True, can_run)
        return found

    def builders(self, units: Collection[str]) -> Sequence[Builder]:
        return [self._builder]

    def command(self, unit: str) -> Command:
        record, tree = self.baseline.index.records[unit], self.source
        flags = [flag.replace(TREE, str(tree)) for flag in record.flags]
        if not any(re.fullmatch(r"-f(no-)?(pic|pie)", flag, re.I) for flag in flags):
            flags = [*self.baseline.index.implied_flags, *flags]
        return Command(unit, tree / record.folder, flags, record.given, kept_at=self._oracle_object(unit))

    def oracle_objects(self, units: Collection[str]) -> Mix:
        mix = {unit: self.units[unit].oracle_digest for unit in units}
        for unit, content in mix.items():
            self.cache.keep_copy(self._oracle_object(unit), content)
        return mix

    def flaws(self, unit: str, content: str) -> list[Diagnostic]:
        """The object checks have been shown sound only on kernels."""
        return []

    def preprocessed(self, unit: str) -> str:
        command = self.command(unit)
        argv = [*self.baseline.site.recipe.oracle, *command.flags, "-w", "-E", command.source]
        return process.output_of(argv, cwd=command.folder)

    def _oracle_object(self, unit: str) -> Path:
        return self.baseline.records / self.baseline.index.records[unit].key / "object"


def _is_library(product: str) -> bool:
    return bool(re.search(r"\.so(\.|$)", product))
