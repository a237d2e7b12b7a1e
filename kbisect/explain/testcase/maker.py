"""Makes the test case for a difference in one of a subject's units, and caches it."""

from collections.abc import Iterator
from contextlib import closing
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from kbisect.base.errors import MissingTool, Undecided
from kbisect.base.files import digest, file_digest, load, store
from kbisect.base.progress import Progress
from kbisect.compiler.standard import C23, standard_of
from kbisect.emulate.native import build_core, code_digest
from kbisect.explain.compare.connection import CRASHED, Connection
from kbisect.explain.cures import CURES, NO_CHANGE, Cures
from kbisect.explain.reproduce.check_script import source_name
from kbisect.explain.reproduce.slicing import Slicer
from kbisect.explain.testcase import script
from kbisect.explain.testcase.checker import TROUBLE, Checker
from kbisect.explain.tool import ObjectTool
from kbisect.model.difference import Difference
from kbisect.model.program import Budget, Made, Program, Ran, Standing, Start

if TYPE_CHECKING:
    from kbisect.explain.testcase.proof import Prover


class Maker(ObjectTool):
    """Makes the test cases of one target's units."""

    @cached_property
    def _prover(self) -> "Prover":
        from kbisect.explain.testcase.proof import Prover  # it loads the emulator, which most runs never need

        return Prover(self.candidate)

    def require_tools(self) -> None:
        """Raise MissingTool, with the command that installs it, if something is missing."""
        self._prover.require_tools()
        build_core(self.cache)

    def check(self, program: Program) -> Ran:
        return Checker(self.candidate).check([program])[0]

    def cures(self, program: Program) -> Cures:
        """Find the candidate's switches under which a test case passes."""
        with closing(Connection(self.cache)) as connection:
            ran = [
                (switch, Checker(self.candidate.switched(switch)).check_one(program, connection))
                for switch in self.candidate.switches
            ]
        words = {True: CURES, False: NO_CHANGE}
        return Cures([(switch, one.said if one.passed is None else words[one.passed]) for switch, one in ran])

    def save(self, program: Program, standing: Standing, finding_id: str, folder: Path) -> None:
        """Write a test case and its script. Only one that was made here gets a script that really runs it."""
        is_own = standing == "runs" and self._own_mark(program).exists()
        script.save(
            program, self._prover.script_for(program) if is_own else script.emulated(finding_id), folder
        )

    def _own_mark(self, program: Program) -> Path:
        return self.cache.path("notes", digest("own test case", program))

    def _note(self, unit: str, content: str, function: str) -> Path:
        packages = (Path(__file__).parent, Path(__file__).parents[2] / "reduce")
        code = [file_digest(path) for folder in packages for path in sorted(folder.rglob("*.py"))]
        key = digest(
            "test case", code, code_digest(), self.candidate.key, self.subject.key, unit, content, function
        )
        return self.cache.path("notes", key)

    def earlier(self, unit: str, content: str, function: str, budget: Budget) -> Made | None:
        """Give what an earlier call made of this function, if this budget would do no better."""
        may_reuse = budget.use_cache and not self.candidate.why_unknown
        made = load(self._note(unit, content, function), Made) if may_reuse else None
        return (
            made
            if made and (made.is_finished or (made.seconds >= budget.seconds and not budget.goes_on))
            else None
        )

    def make(self, unit: str, content: str, function: str, difference: Difference, budget: Budget) -> Made:
        """Make a test case for a function that differs in the object `content`."""
        if made := self.earlier(unit, content, function, budget):
            return made
        if not budget.seconds:
            return Made(why_not="test_case_time is 0")
        try:
            self.require_tools()
        except MissingTool as error:
            return Made(why_not=str(error))
        from kbisect.explain.testcase.reduction import Reduction

        note, name = self._note(unit, content, function), source_name(self.subject.command(unit))
        unfinished = load(note, Made) if budget.use_cache else None
        blank = Program(
            unit=unit, function=function, file_name=name, flags=[], source="", values=difference.values
        )
        reduction = Reduction(self._prover, blank, budget, save=partial(store, note))
        with Progress(f"making a test case of {function}"):
            made = reduction.run(self._starts(blank, content, difference, unfinished), difference.kind)
        if self.candidate.has_changed():
            raise Undecided("the candidate changed meanwhile; run it again")
        if made.program:
            store(self._own_mark(made.program), True)
        if CRASHED not in made.why_not and TROUBLE not in made.why_not:
            store(note, made)
        return made

    def _starts(
        self, blank: Program, content: str, difference: Difference, unfinished: Made | None
    ) -> Iterator[Start]:
        """Yield the texts to start from, smallest first.

        Clang's come last, for headers that choose what only GCC has, such as one of its builtins.
        """
        from kbisect.explain.testcase.prepare import prepared
        from kbisect.explain.testcase.trial import sound_compiler

        if unfinished and unfinished.reduced:
            yield Start(unfinished.reduced, unfinished.values)
        flags, seen = self.subject.command(blank.unit).flags, set[str]()
        if C23 not in flags and standard_of(self.candidate.argv(flags), self.cache) == C23:
            flags = [C23, *flags]  # the other compilers must be told
        for compiler in (self.candidate, sound_compiler(self.candidate, "clang")):
            slicer = Slicer(self.subject, compiler)
            for text in slicer.growing(blank.unit, content, blank.function, difference.through):
                if text not in seen:
                    seen.add(text)
                    yield Start(prepared(text, blank.function, flags), difference.values)
