"""Linux as a Subject."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.model.protocols import Builder, Compiler
from kbisect.model.unit import Command, Mix, Unit
from kbisect.subject.linux.baseline import Baseline
from kbisect.subject.linux.kbuild_link import KbuildLink
from kbisect.subject.linux.short_link import ShortLink


@dataclass(frozen=True)
class Linux:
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
        mix = {unit: self.units[unit].oracle_digest for unit in units}
        for unit, content in mix.items():
            self.cache.keep_copy(self.baseline.tree / unit, content)
        return mix

    def preprocessed(self, unit: str) -> str:
        command = self.command(unit)
        argv = [*self.baseline.kbuild.oracle, *command.flags, "-w", "-E", command.source]
        return process.output_of(argv, cwd=command.folder)
