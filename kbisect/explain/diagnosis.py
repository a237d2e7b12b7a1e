"""A finding -> its functions, a slice around them, and the switches that cure it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from kbisect.base.files import digest
from kbisect.base.pool import Pool
from kbisect.base.text import some
from kbisect.engine.objects import Objects
from kbisect.explain.case import Case
from kbisect.explain.cures import Cures, Switcher
from kbisect.explain.instruments import Instruments
from kbisect.explain.narrow import Narrowing, narrow
from kbisect.explain.slicing import CannotSlice, Slice
from kbisect.model.finding import Explanation, Finding, Mark
from kbisect.model.unit import Mix, Switch, Unit
from kbisect.toolchain.code import stem


@dataclass(frozen=True)
class Diagnosis:
    narrowing: Narrowing
    slices: Mapping[str, Slice] = field(default_factory=dict)  # by unit
    why_no_slice: str = ""
    cures: Cures = Cures()  # noqa: RUF009
    same_code: Mark | None = None
    same_function: Mark | None = None
    sanitizer: str = ""  # what one says of the oracle's build of those functions

    def applied_to(self, finding: Finding) -> Finding:
        explanation = Explanation(
            examined=finding.signature,
            early=finding.kin.early,
            late=self.same_code,
            same_function=self.same_function,
            functions=self.narrowing.names,
            narrowed=self.narrowing.narrowed,
            cures=[switch.name for switch in self.cures.curing],
            curing_pass=self.cures.only_pass,
        )
        return finding.with_explanation(explanation)


@dataclass(frozen=True)
class Diagnoser:
    objects: Objects
    instruments: Instruments
    pool: Pool
    max_probes: int
    units: Mapping[str, Unit]

    def diagnose(self, case: Case) -> Diagnosis:
        finding = case.finding
        if finding.nature == "cumulative":
            return Diagnosis(Narrowing("unit", "it takes many units"))
        if finding.kind != "compile" and not case.is_built:
            return Diagnosis(Narrowing("unit", "it no longer compiles"))
        if finding.is_flaw:
            return Diagnosis(
                Narrowing("unit", "it is in the object as a whole"), cures=self._cures(case, {}, {})
            )
        if finding.is_build_error:
            slices, problem = self._slices_of_error(case)
            functions = {unit: made.functions for unit, made in slices.items() if made.functions}
            reason = problem or "no one function gives the error"
            narrowing = Narrowing("function", functions=functions) if functions else Narrowing("unit", reason)
            return Diagnosis(narrowing, slices, problem, self._cures(case, {}, {}))
        ways = self.instruments.splitter.ways
        narrowing = narrow(case.probe, case.seen, ways, case.prober, self.max_probes)
        slices, problem = self._slices(case, narrowing)
        cures = self._cures(case, narrowing.functions, slices)
        sanitizer = self.instruments.sanitizer
        complaint = (
            sanitizer.complaint(case, narrowing.functions) if sanitizer and narrowing.functions else ""
        )
        case.prober.require_control(case.probe)
        marks = same_code(case, narrowing, self.instruments), same_function(case, narrowing, self.units)
        return Diagnosis(narrowing, slices, problem, cures, *marks, complaint)

    def _slices_of_error(self, case: Case) -> tuple[dict[str, Slice], str]:
        if len(case.compiled) > 1:
            return {}, "it takes several units"
        [(unit, compiled)] = case.compiled.items()
        try:
            return {unit: self.instruments.slicer.of_error(unit, compiled, case.finding)}, ""
        except CannotSlice as error:
            return {}, str(error)

    def _slices(self, case: Case, narrowing: Narrowing) -> tuple[dict[str, Slice], str]:
        slices, problem = {}, ""
        for unit, functions in narrowing.functions.items():
            try:
                slices[unit] = self.instruments.slicer.around(unit, case.mix[unit], functions)
            except CannotSlice as error:
                problem = str(error)
        return slices, problem

    def _cures(
        self, case: Case, functions: Mapping[str, Sequence[str]], slices: Mapping[str, Slice]
    ) -> Cures:
        examiner, slicer = self.instruments.examiner, self.instruments.slicer
        is_sliced = bool(functions) and all(unit in slices and slices[unit].is_verified for unit in functions)

        unswitched = cache(lambda unit: slicer.code_of(unit, slices[unit]))

        def may_change(switch: Switch) -> bool:
            return not is_sliced or any(
                slicer.code_of(unit, made, switch) != unswitched(unit) for unit, made in slices.items()
            )

        shapes = cache(lambda unit, content: examiner.shapes(content, functions[unit]))

        def code(mix: Mix) -> str | None:
            found = {unit: shapes(unit, mix[unit]) for unit in functions}
            return digest(found) if _has_all(found, functions) else None

        switcher = Switcher(case, self.objects, self.pool, may_change, code)
        results = switcher.try_switches()
        if len(case.mix) == 1 and functions:
            passes = examiner.passes_on(next(iter(case.mix)))
            results += switcher.first_bad_pass(passes, examiner.stopping_after)
        return Cures(results)


def same_code(case: Case, narrowing: Narrowing, instruments: Instruments) -> Mark | None:
    """A function from a header can fail in many units."""
    if not narrowing.is_exact:
        return None
    functions = narrowing.functions
    shapes = {unit: instruments.examiner.shapes(case.mix[unit], names) for unit, names in functions.items()}
    if not _has_all(shapes, functions):
        return None
    key = digest(case.finding.arch, case.seen.symptom, list(shapes.values()))[:16]
    return Mark(f"code {key}", f"this very code for {some(narrowing.names, 3)} fails, and in this way")


def same_function(case: Case, narrowing: Narrowing, units: Mapping[str, Unit]) -> Mark | None:
    """Give evidence that joins the findings of a file that is built twice, whose two objects differ."""
    places = sorted((units[unit].source, sorted(names)) for unit, names in narrowing.functions.items())
    sources = {source for source, _ in places}
    if not narrowing.is_exact or sum(unit.source in sources for unit in units.values()) == len(places):
        return None
    key = digest(case.finding.arch, case.seen.symptom, places)[:16]
    where = f"{some(narrowing.names, 3)} of {some(sorted(sources), 2)}"
    return Mark(f"function {key}", f"{where} fails in this way, and the file is built more than once")


def _has_all(shapes: Mapping[str, Mapping[str, object]], functions: Mapping[str, Sequence[str]]) -> bool:
    """A function that was inlined has no code of its own to compare."""
    return bool(functions) and all(
        {*map(stem, shapes[unit])} >= {*names} for unit, names in functions.items()
    )
