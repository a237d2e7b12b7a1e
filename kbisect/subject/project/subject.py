"""A C project as a Subject."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.files import write_atomically
from kbisect.model.protocols import Builder
from kbisect.model.unit import Command, Mix, Unit
from kbisect.subject.project.baseline import Baseline
from kbisect.subject.project.builder import ProjectBuild
from kbisect.subject.project.wrapper import TREE


@dataclass(frozen=True)
class Project:
    baseline: Baseline
    cache: Cache
    tested: Collection[str]  # the programs that the test was seen to run

    @property
    def key(self) -> str:
        return self.baseline.key

    @property
    def source(self) -> Path:
        return self.baseline.site.tree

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
                can_run = not self.tested or any(one in self.tested or _is_library(one) for one in products)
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
            if not self.cache.object_path(content).exists():
                write_atomically(self.cache.object_path(content), self._oracle_object(unit).read_bytes())
        return mix

    def preprocessed(self, unit: str) -> str:
        command = self.command(unit)
        argv = [*self.baseline.site.recipe.oracle, *command.flags, "-w", "-E", command.source]
        return process.output_of(argv, cwd=command.folder)

    def _oracle_object(self, unit: str) -> Path:
        return self.baseline.records / self.baseline.index.records[unit].key / "object"


def _is_library(product: str) -> bool:
    return bool(re.search(r"\.so(\.|$)", product))
