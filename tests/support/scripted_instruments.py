"""What `explain` would read from real objects, for the scripted subject's."""

import json
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from kbisect.base.files import digest, write_atomically
from kbisect.explain.compare.comparer import Task
from kbisect.explain.cures import Cures
from kbisect.explain.object_tools import ObjectTools
from kbisect.explain.repair.repairer import Site
from kbisect.explain.reproduce.slicing import Slice
from kbisect.model.difference import Compared, Difference
from kbisect.model.finding import Evidence
from kbisect.model.program import Made, Program, Ran
from kbisect.model.repair import Edit, Patch
from kbisect.model.unit import Switch

FUNCTIONS = [f"f{number}" for number in range(12)]


def scripted_instruments(world, subject, cache, candidate):
    reader = Reader(world, subject, cache)
    maker = ScriptedMaker(reader, ScriptedChecker(world, candidate))
    return ObjectTools(reader, reader, reader, reader, reader, maker, ScriptedRepairer(reader))


@dataclass(frozen=True)
class ScriptedChecker:
    """A test case's source is the name of a bug, and it fails while the candidate has that bug."""

    world: object
    candidate: object

    def check(self, programs):
        self.world.step("check", *(program.source for program in programs))
        bugs = json.loads(Path(self.candidate.words[0]).read_text())
        if "refuses_test_cases" in bugs:
            return [Ran(None, "no object") for _ in programs]
        return [Ran(program.source not in bugs, f"it shows {program.source}") for program in programs]


@dataclass(frozen=True)
class ScriptedMaker:
    """A bug's `test_case` says what holds of its test case, and `tests` may name another bug for that."""

    reader: object
    checker: ScriptedChecker

    def require_tools(self):
        pass

    def earlier(self, *_):
        return None

    def make(self, unit, content, function, difference, budget):
        self.reader.world.step("make", function)
        one = [one for one in self.reader.bugs(content) if function in one.get("differs", ())][-1]
        if "test_case" not in one:
            return Made(why_not="GCC does not pass it")
        source = one.get("tests", one["name"])
        program = Program(unit=unit, function=function, file_name="a.c", flags=[], source=source)
        return Made(program.but(form=one.get("form", ""), features=one.get("features", [])), one["test_case"])

    def check(self, program):
        return self.checker.check([program])[0]

    def cures(self, program):
        return Cures()

    def save(self, program, standing, finding_id, folder):
        (folder / "test.c").write_text(program.source)


@dataclass(frozen=True)
class ScriptedRepairer:
    """A bug's `repair` names the edit that ends it, unless it is `by_chance`. `expression` is its kind."""

    reader: object
    content: str = ""

    def patches(self, unit, content, inputs, use_cache):
        return [
            Patch(name, one["repair"], one.get("is_specific", True), [], [Edit(name, 0, one["name"], "")])
            for name in inputs
            for one in self.reader.bugs(content)
            if name in one.get("differs", ()) and "repair" in one
        ]

    def file(self, unit, content):
        return ScriptedRepairer(self.reader, content)

    def sites(self, patches):
        kinds = {one["name"]: one.get("expression", "an int") for one in self.reader.bugs(self.content)}
        return [
            Site(one, edit, kinds[edit.pattern], "op", "op => po") for one in patches for edit in one.edits
        ]

    def with_edits(self, edits):
        mended = {edit.pattern for edit in edits}
        bugs = self.reader.bugs(self.content)
        return self.reader.keep([one for one in bugs if one["name"] not in mended or one.get("by_chance")])


def functions_of(bug):
    return set(bug.get("functions", ["f3"]))


@dataclass(frozen=True)
class Reader:
    world: object
    subject: object
    cache: object

    def bugs(self, content):
        bugs = json.loads(self.cache.object_path(content).read_text())
        return bugs if isinstance(bugs, list) else []

    def keep(self, bugs, *more):
        write_atomically(self.cache.object_path(digest(bugs, more)), json.dumps(bugs))
        return digest(bugs, more)

    def add_unit(self, name, compiled, folder, data):
        self.world.step("exhibit", name)
        (folder / "source.i").write_text(name)

    def source_of(self, unit, functions):
        return [f"void {name}(void) {{}}" for name in functions]

    def instruction_diff(self, failing, cured, first):
        return [f"-{failing}", f"+{cured}"]

    def planted_evidence(self, case):
        self.world.step("examine", *case.mix)
        marks = (one["mark"] for content in case.mix.values() for one in self.bugs(content) if "mark" in one)
        return next((Evidence(name, f"it shows {name}", instruction=name) for name in marks), None)

    def shows(self, content, mark):
        return any(one.get("mark") == mark.instruction for one in self.bugs(content))

    def shapes(self, content, functions):
        bugs = [one for one in self.bugs(content) if functions_of(one) & set(functions)]
        return {name: [one["name"] if one.get("inline") else content for one in bugs] for name in functions}

    def mnemonics_in(self, mix, functions):
        return [name for content in mix.values() for one in self.bugs(content) for name in one.get("has", ())]

    def changes_since(self, earlier, content, functions):
        return sorted(
            one.get("change", one["name"]) for one in self.bugs(content) if one not in self.bugs(earlier)
        )

    candidate = None

    def require_tools(self):
        pass

    def functions_in(self, content):
        return FUNCTIONS

    def compare(self, tasks, *_, **__):
        """A bug's `differs` names the functions in which the emulator sees it, rightly or not."""
        results = []
        for task in tasks:
            self.world.step("compare", task.unit)
            found = {
                name: Difference(f"it shows {bug}", "a.c", 7, "x = y;", [bug], [bug], kind=kind)
                for one in self.bugs(task.content)
                for bug, kind in [(one["name"], one.get("difference", "a wrong result"))]
                for name in one.get("differs", ())
            }
            results.append([Compared(name, found.get(name), inputs=9) for name in task.functions])
        return results

    def compare_suspect(self, unit, content, function, values):
        return self.compare([Task(unit, content, None, [function])])[0][0]

    def list_passes(self, unit):
        return self.world.passes

    def stopping_after(self, passes):
        return Switch("", add=self.world.passes[passes:])

    @property
    def ways(self):
        return [lambda unit, content: ScriptedSplit(self, self.bugs(content))]

    def around(self, unit, content, functions):
        self.world.step("slice", unit)
        return Slice("int f3;\n", "exit 1\n", False, functions)

    def of_error(self, unit, compiled, finding):
        self.world.step("slice", unit)
        return Slice("int f3;\n", "exit 1\n", True, ["f3"])


@dataclass(frozen=True)
class ScriptedSplit:
    reader: Reader
    bugs: list
    calls = MappingProxyType(dict.fromkeys(FUNCTIONS, ()))
    function_of = MappingProxyType({name: name for name in FUNCTIONS})
    from_twin = FUNCTIONS
    helpers = ()

    @property
    def without_twin(self):
        return [name for one in self.bugs for name in one.get("without_twin", ())]

    def object(self, kept):
        return self.reader.keep([one for one in self.bugs if functions_of(one) <= set(kept)], sorted(kept))

    def control_object(self):
        return self.reader.keep([one for one in self.bugs if one.get("breaks_the_switching")])
