"""Presents a C project's baseline to the engine as a Subject."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.binary.flaws import flaws
from kbisect.compiler.runtime import Runtime
from kbisect.compiler.standard import C23, standard_of
from kbisect.model.protocols import Builder
from kbisect.model.unit import Command, Diagnostic, Mix, Unit
from kbisect.subject.project.baseline import Baseline
from kbisect.subject.project.builder import ProjectBuild
from kbisect.subject.project.coverage import Coverage


@dataclass(frozen=True)
class Project:
    """A C project as a Subject. Its units are the baseline's compiles that the candidate can repeat."""

    baseline: Baseline
    cache: Cache
    coverage: Coverage
    runtime: Runtime

    @property
    def key(self) -> str:
        return self.baseline.key

    @property
    def source(self) -> Path:
        return self.baseline.build_tree.tree

    @cached_property
    def _builder(self) -> ProjectBuild:
        return ProjectBuild(self.baseline, self.cache, self.runtime, self.coverage.tools)

    @cached_property
    def units(self) -> Mapping[str, Unit]:
        """The units by name, without those of the build's own tools and its trial programs."""
        loaded, source = self.coverage.loaded_keys, self.baseline.build_tree.recipe.source
        return {
            name: Unit(
                name,
                record.compile.source_name,
                record.oracle_digest,
                True,
                record.key in loaded,
                sum(record.functions.values()),
            )
            for name, record in self.baseline.index.records.items()
            if record.place and name not in self.coverage.units_of_tools
            if not record.compile.is_part or record.key in loaded or (source / record.compile.source).exists()
        }

    def builders(self, units: Collection[str]) -> Sequence[Builder]:
        return [self._builder]

    def command(self, unit: str) -> Command:
        build_tree, index = self.baseline.build_tree, self.baseline.index
        record = index.records[unit]
        command = record.compile.command(unit, build_tree.home / record.place, build_tree, index.precompiled)
        has_pic = any(re.fullmatch(r"-f(no-)?(pic|pie)", flag, re.I) for flag in command.flags)
        implied = [] if has_pic else [*index.implied_flags]
        has_standard = any(flag.startswith(("-std=", "-ansi")) for flag in command.flags)
        if not has_standard and standard_of(build_tree.recipe.oracle, self.cache) == C23:
            implied.append(C23)  # another compiler may not read C23 unasked
        return replace(command, flags=[*implied, *command.flags])

    def oracle_objects(self, units: Collection[str]) -> Mix:
        paths = {unit: self.command(unit).oracle_object for unit in units}
        return {unit: self.cache.keep_copy(paths[unit], self.units[unit].oracle_digest) for unit in units}

    def flaws(self, unit: str, content: str) -> list[Diagnostic]:
        """Give the object's flaws. Each must also show beside the oracle's object for the very same text.

        A project may choose other code for each compiler, as with `#ifdef __GNUC__`.
        """
        candidate, command, path = self.runtime.candidate, self.command(unit), self.cache.object_path(content)
        if not (found := flaws(candidate.arch, path, command.oracle_object, {})):
            return []
        with self.cache.scratch() as scratch:
            (scratch / "unit.i").write_bytes(next(candidate.preprocessed_texts(command), b""))
            argv = [
                *candidate.oracle_argv(command),
                "-c",
                "-o",
                str(scratch / "unit.o"),
                str(scratch / "unit.i"),
            ]
            if not process.run(
                argv, cwd=command.folder, env=command.environment, timeout=candidate.timeout
            ).ok:
                return []
            again = {one.message for one in flaws(candidate.arch, path, scratch / "unit.o", {})}
        return [one for one in found if one.message in again]
