"""Finds a finding's functions, a slice around them, and the switches that cure it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from kbisect.base.files import digest
from kbisect.base.pool import Pool
from kbisect.binary.disassembly import has_code_for_all
from kbisect.engine.objects import Objects, all_compiled
from kbisect.explain.capture import Capturer
from kbisect.explain.case import Case
from kbisect.explain.cures import Cures, Switcher
from kbisect.explain.differences import Behaviour, Differences
from kbisect.explain.evidence.experiment import Experiment
from kbisect.explain.evidence.rules import evidence_from_narrowing, is_hidden_from_emulator
from kbisect.explain.inlined import Inlined, inlined_functions
from kbisect.explain.liberties import broken_rule, liberty_switches
from kbisect.explain.narrow import Narrowing, narrow
from kbisect.explain.object_tools import ObjectTools
from kbisect.explain.repair.confirm import Repairs
from kbisect.explain.reproduce.slicing import CannotSlice, Slice
from kbisect.model.finding import OUTDATED, Evidence, Explanation, Finding
from kbisect.model.program import Budget, Made
from kbisect.model.repair import Repair
from kbisect.model.sighting import LINUX
from kbisect.model.unit import Mix, Switch


@dataclass(frozen=True)
class Diagnosis:
    """All that the experiments on one finding showed."""

    narrowing: Narrowing
    slices: Mapping[str, Slice] = field(default_factory=dict)  # by unit
    why_no_slice: str = ""
    cures: Cures = Cures()  # noqa: RUF009
    evidence: Sequence[Evidence] = ()
    projects_bug: str = ""  # the reason why the bug is probably the project's
    behaviour: Behaviour = Behaviour()  # noqa: RUF009
    made: Made = Made()  # noqa: RUF009
    repair: Repair | None = None
    instructions: Sequence[str] = ()  # the mnemonics in its functions
    inlined: Inlined = field(default_factory=Inlined)

    def applied_to(self, finding: Finding) -> Finding:
        """Give the finding with this diagnosis as its explanation."""
        explanation = Explanation(
            examined=finding.signature,
            from_objects=finding.links.from_objects,
            from_narrowing=list(self.evidence),
            functions=self.narrowing.names,
            narrowed=self.narrowing.narrowed,
            difference=self.behaviour.line or finding.difference * finding.is_mismatch,
            traits=self.behaviour.difference.traits if self.behaviour.difference else [],
            test_case=self.made.standing,
            program=self.made.program,
            why_no_test_case=self.made.why_not,
            repair=self.repair,
            projects_bug=self.projects_bug,
            instructions=[] if self.repair or self.made.program else [*self.instructions],
            cures=[switch.name for switch in self.cures.curing],
            curing_pass=self.cures.only_pass,
        )
        return finding.with_explanation(explanation)


@dataclass(frozen=True)
class Diagnoser:
    """Runs the experiments that suit each kind of finding."""

    objects: Objects
    object_tools: ObjectTools
    pool: Pool
    max_probes: int
    capturer: Capturer
    budget: Budget
    repairs: Repairs

    def diagnose(self, case: Case) -> Diagnosis:
        finding = case.finding
        if finding.nature == "cumulative":
            return Diagnosis(Narrowing("unit", "it takes many units"))
        if finding.kind != "compile" and not all_compiled(case.compiled):
            return Diagnosis(Narrowing("unit", "it no longer compiles"))
        if finding.is_mismatch:
            return self._diagnose_mismatch(case)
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
        ways, comparer = self.object_tools.splitter.ways, self.object_tools.comparer
        differences = Differences(case, comparer, comparer.candidate)
        narrowing = narrow(case.probe, case.seen, ways, case.prober, self.max_probes, differences.suspects)
        slices, problem = self._slices(case, narrowing)
        cures = self._cures(case, narrowing.functions, slices)
        inlined, complaint = Inlined(), ""
        if finding.subject != LINUX:
            inlined = inlined_functions(case, narrowing, self.object_tools.splitter)
            complaint = self._projects_bug(case, narrowing, inlined, cures)
        case.prober.require_control(case.probe)
        evidence = evidence_from_narrowing(Experiment(case, self.object_tools.examiner, narrowing))
        behaviour, made, repair = Behaviour(), Made(), None
        if (proven := finding.links.from_objects) and is_hidden_from_emulator(proven):
            made = Made(why_not="the emulator cannot show what its evidence does, only some other bug")
        else:
            behaviour = differences.behaviour(narrowing, self.capturer)
            made = self._test_case(case, narrowing, behaviour)
            repair = self._repair(case, behaviour, made)
        instructions = self.object_tools.examiner.mnemonics_in(case.mix, narrowing.functions)
        return Diagnosis(
            narrowing,
            slices,
            problem,
            cures,
            evidence,
            complaint,
            behaviour,
            made,
            repair,
            instructions,
            inlined,
        )

    def _projects_bug(self, case: Case, narrowing: Narrowing, inlined: Inlined, cures: Cures) -> str:
        """Give the rule that the project seems to break, the line, and the flag or sanitizer for it."""
        tools, signs = self.object_tools, []
        if broken := broken_rule(cures.curing):
            (cure, rule), unit = broken, next(iter(narrowing.functions or case.mix))
            line = tools.examiner.line_changed_by(cure, unit, narrowing.functions.get(unit, ()))
            signs += [rule, f"{cure.name} cures it", *[f"likely at {line.rstrip(';')}"] * bool(line)]
        if tools.sanitizer and narrowing.functions:
            report = tools.sanitizer.complaint(case, narrowing.functions, inlined.places)
            signs += [f"the oracle's code trips {report}"] * bool(report)
        return "; ".join(signs)

    def _repair(self, case: Case, behaviour: Behaviour, made: Made) -> Repair | None:
        """Give the best repair: a confirmed one before any other, and then one that can join findings."""
        known = [one for one in (case.finding.repair, made.program and made.program.repair) if one]
        known = [one for one in known if one.name == known[0].name or not known[0].confirmed_by]
        if known or behaviour.is_guess or not behaviour.difference:
            return max(known, key=lambda one: (bool(one.confirmed_by), bool(one.expression)), default=None)
        unit, function = behaviour.unit, behaviour.function
        return self.repairs.unconfirmed(unit, case.mix[unit], function, behaviour.difference)

    def _diagnose_mismatch(self, case: Case) -> Diagnosis:
        """Explain a finding that its test case shows. That takes no probe."""
        finding, tools, [(unit, content)] = case.finding, self.object_tools, case.mix.items()
        narrowing, function = Narrowing("function", functions={unit: finding.functions}), finding.functions[0]
        values = finding.program.values if finding.program else {}
        difference = tools.comparer.compare_suspect(unit, content, function, values).difference
        behaviour = Behaviour(unit, function, difference)
        made = self._test_case(case, narrowing, behaviour)
        if made.standing != "runs":  # a mismatch cannot be without one
            made = Made(finding.program, finding.test_case)
        cures = tools.maker.cures(made.program) if made.program else Cures()
        slices, repair = self._slices(case, narrowing), made.program.repair if made.program else None
        return Diagnosis(narrowing, *slices, cures, behaviour=behaviour, made=made, repair=repair)

    def _test_case(self, case: Case, narrowing: Narrowing, behaviour: Behaviour) -> Made:
        """Give a test case for a function at fault: the finding's own if it still fails, or a new one."""
        maker, kept = self.object_tools.maker, case.finding.program
        is_in_place = kept and kept.function in narrowing.functions.get(kept.unit, ())
        passed = maker.check(kept).passed if kept and is_in_place else None
        kept = kept if passed is False else None
        if kept and (kept.is_finished or not self.budget.goes_on):
            return Made(kept, case.finding.test_case)
        unit, function, difference = behaviour.unit, behaviour.function, behaviour.difference
        if not difference or function not in narrowing.functions.get(unit, ()):
            made = Made(why_not="no function that is proven to be at fault differs in the emulator")
        else:
            made = maker.make(unit, case.mix[unit], function, difference, self.budget)
        if passed and not made.program:
            made = made.but(why_not=f"{OUTDATED}, and {made.why_not}")
        is_no_better = kept and (not made.program or made.program.lines > kept.lines)
        return Made(kept, case.finding.test_case) if is_no_better else made

    def _slices_of_error(self, case: Case) -> tuple[dict[str, Slice], str]:
        """Give the slice of a compile or link error by unit, and the reason if there is none."""
        if len(case.compiled) > 1:
            return {}, "it takes several units"
        [(unit, compiled)] = case.compiled.items()
        try:
            return {unit: self.object_tools.slicer.of_error(unit, compiled, case.finding)}, ""
        except CannotSlice as error:
            return {}, str(error)

    def _slices(self, case: Case, narrowing: Narrowing) -> tuple[dict[str, Slice], str]:
        """Give a slice around each unit's functions at fault, and the reason if one could not be made."""
        slices, problem = {}, ""
        for unit, functions in narrowing.functions.items():
            try:
                slices[unit] = self.object_tools.slicer.around(unit, case.mix[unit], functions)
            except CannotSlice as error:
                problem = str(error)
        return slices, problem

    def _cures(
        self, case: Case, functions: Mapping[str, Sequence[str]], slices: Mapping[str, Slice]
    ) -> Cures:
        """Try the candidate's switches, and then bisect its passes if it can stop after any of them."""
        examiner, slicer = self.object_tools.examiner, self.object_tools.slicer
        is_sliced = bool(functions) and all(unit in slices and slices[unit].is_verified for unit in functions)

        unswitched = cache(lambda unit: slicer.code_of(unit, slices[unit]))

        def may_change(switch: Switch) -> bool:
            return not is_sliced or any(
                slicer.code_of(unit, made, switch) != unswitched(unit) for unit, made in slices.items()
            )

        shapes = cache(lambda unit, content: examiner.shapes(content, functions[unit]))

        def code(mix: Mix) -> str | None:
            found = {unit: shapes(unit, mix[unit]) for unit in functions}
            return digest(found) if has_code_for_all(found, functions) else None

        switcher = Switcher(case, self.objects, self.pool, may_change, code)
        results = switcher.try_switches()
        if case.finding.subject != LINUX and not case.finding.is_build_error:  # the kernel sets these itself
            results += switcher.try_each(
                liberty_switches(examiner.subject.command(next(iter(case.mix))).flags)
            )
        if len(case.mix) == 1 and functions:
            passes = examiner.list_passes(next(iter(case.mix)))
            results += switcher.first_bad_pass(passes, examiner.stopping_after)
        return Cures(results)
