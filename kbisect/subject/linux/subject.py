"""Presents a kernel's baseline to the engine as a Subject."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kbisect.base.cache import RULES_VERSION, Cache
from kbisect.base.files import digest, load_or_make
from kbisect.binary.flaws import Table, flaws, learn_tables
from kbisect.model.protocols import Builder, Compiler
from kbisect.model.unit import Command, Diagnostic, Mix, Unit
from kbisect.subject.linux.baseline import Baseline
from kbisect.subject.linux.kbuild_link import KbuildLink
from kbisect.subject.linux.short_link import ShortLink


@dataclass(frozen=True)
class Linux:
    """Linux as a Subject. Its units are the objects that Kbuild compiled for the baseline."""

    baseline: Baseline
    cache: Cache
    candidate: Compiler

    @property
    def key(self) -> str:
        return self.baseline.key

    @property
    def units(self) -> Mapping[str, Unit]:
        return self.baseline.units

    @property
    def source(self) -> Path:
        return self.baseline.kbuild.source

    def builders(self, units: Collection[str]) -> Sequence[Builder]:
        own = KbuildLink(self.baseline, self.cache, self.candidate)
        if all(self.units[unit].fast for unit in units):
            return [ShortLink(self.baseline, self.cache), own]
        return [own]

    def command(self, unit: str) -> Command:
        return self.baseline.command(unit)

    def oracle_objects(self, units: Collection[str]) -> Mix:
        tree = self.baseline.tree
        return {unit: self.cache.keep_copy(tree / unit, self.units[unit].oracle_digest) for unit in units}

    def flaws(self, unit: str, content: str) -> list[Diagnostic]:
        path, oracle = self.cache.object_path(content), self.baseline.tree / unit
        return flaws(self.baseline.kbuild.arch, path, oracle, self._tables)

    @cached_property
    def _tables(self) -> dict[str, Table]:
        """What the baseline's objects show of the kernel's tables, for the object checks."""
        path = self.cache.path("notes", digest("tables", RULES_VERSION, self.key))
        objects = (self.baseline.tree / unit for unit in self.units)
        return load_or_make(path, dict[str, Table], lambda: learn_tables(objects))
