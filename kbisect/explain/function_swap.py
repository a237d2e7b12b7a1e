"""Holds the two ways to take a real unit apart by function."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.binary.disassembly import stem
from kbisect.binary.objfile import FUNC, Object, Unreadable
from kbisect.binary.splice import CannotSplit, Splice, Twin
from kbisect.compiler.twin import TwinMaker, standalone_command, standalone_names
from kbisect.explain.narrow import Split, Way
from kbisect.explain.tool import ObjectTool


class _Spliced:
    """A Split that makes its objects with a Splice, and keeps them in the cache."""

    def __init__(self, splice: Splice, oracle_object: Path, cache: Cache) -> None:
        self._splice, self._oracle_object, self._cache = splice, oracle_object, cache
        self.calls: Mapping[str, Collection[str]] = splice.calls
        self.function_of, self.without_twin = splice.function_of, splice.without_twin
        self.from_twin = splice.from_twin

    def object(self, kept: Collection[str]) -> str:
        return self._written(self._splice, kept)

    def control_object(self) -> str:
        return self._written(self._splice.over(self._oracle_object), ())

    def _written(self, splice: Splice, kept: Collection[str]) -> str:
        with _readable(), self._cache.scratch() as scratch:
            splice.write(kept, scratch / "unit.o")
            return self._cache.keep_object(scratch / "unit.o")


class Splitter(ObjectTool):
    """Prepares units so that each function can come from either compiler."""

    @property
    def ways(self) -> Sequence[Way]:
        """The ways to split a unit. The first leaves the candidate's code as it was compiled."""
        return (self._as_compiled, self._from_source)

    def _as_compiled(self, unit: str, content: str) -> Split:
        """Split the very object that failed, beside a twin that the oracle compiles to match it."""
        with self._twin_maker(unit) as maker:
            source = Object.read(self.cache.object_path(content))
            functions = source.defined(FUNC)
            has_clones = any(name.partition(".cold")[0] != stem(name) for name in functions)
            opt_levels = [word for word in self.candidate.words if word.startswith("-O")][-1:]
            twin = maker.alike(functions, opt_levels) if has_clones else None
            twin = twin or maker.alone(standalone_names(source))[0]
            return self._split(unit, content, twin, not self.candidate.profile.changes_static_calls)

    def _from_source(self, unit: str, content: str) -> Split:
        """Split a new object, in which the candidate too compiles each function to stand alone."""
        with self._twin_maker(unit) as maker:
            twin, names = maker.alone(standalone_names(Object.read(self.cache.object_path(content))))
            compiled = self.candidate.compile(standalone_command(maker.command, names, maker.folder))
            if not compiled.object:
                raise CannotSplit(f"the candidate does not compile it ({compiled.errors[0].text})")
            return self._split(unit, compiled.object, twin, statics_too=True)

    @contextmanager
    def _twin_maker(self, unit: str) -> Iterator[TwinMaker]:
        if self.subject.units[unit].is_assembly:
            raise CannotSplit("it is written in assembly")
        with _readable(), self.cache.scratch() as scratch:
            yield TwinMaker(self.candidate, self.subject.command(unit), scratch)

    def _split(self, unit: str, content: str, twin: Twin, statics_too: bool) -> Split:
        twin = replace(twin, path=self.cache.object_path(self.cache.keep_object(twin.path)))
        splice = Splice(self.candidate.arch, self.cache.object_path(content), twin, statics_too=statics_too)
        return _Spliced(splice, self.subject.command(unit).oracle_object, self.cache)


@contextmanager
def _readable() -> Iterator[None]:
    """Turn an unreadable object's error into CannotSplit."""
    try:
        yield
    except Unreadable as error:
        raise CannotSplit(f"the candidate's object cannot be taken apart: {error}") from None
