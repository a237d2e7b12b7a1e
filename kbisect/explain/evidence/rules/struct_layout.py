"""Rule: the two compilers lay out a struct differently, and that layout decides the failure.

A wrong layout is often harmless, so that takes proof. Padding can only make a struct larger. So either the
candidate's is padded to the oracle's and the finding must go, or the oracle's is padded to the candidate's
and it must come.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kbisect.compiler.candidate import Candidate
from kbisect.compiler.compile import attempt
from kbisect.compiler.structs import Numbers, Struct, Structs
from kbisect.explain.evidence.experiment import Experiment
from kbisect.explain.reproduce import check_script
from kbisect.model.finding import Evidence
from kbisect.model.unit import Command

MOST_UNITS = 3
MOST_FORMS = 4  # for each unit


@dataclass(frozen=True)
class LayoutDifference:
    struct: Struct
    ours: Numbers
    theirs: Numbers

    @property
    def places(self) -> list[int]:
        return [at for at, number in enumerate(self.ours) if number != self.theirs[at]]

    @property
    def is_too_small(self) -> bool:
        return self.ours[self.places[0]] < self.theirs[self.places[0]]

    @property
    def form(self) -> str:
        """Of the declaration at which it first goes wrong. One bug has one form, in any struct."""
        members, first = self.struct.members, self.places[0]
        if first < len(members) and members[first].form:
            return members[first].form
        # An attribute that raises the struct's alignment shows only at its end.
        return next((member.form for member in members if member.form and not self._moves_a_member), "")

    @property
    def kind(self) -> tuple[str, bool]:
        """With no form, nothing ties one struct's fault to another's."""
        return self.form or self.struct.name, self.is_too_small

    @property
    def _moves_a_member(self) -> bool:
        return self.places[0] < len(self.struct.members) - 1

    def __str__(self) -> str:
        first = self.places[0]
        *members, _ = (f"has {member.name} at" for member in self.struct.members)
        what = [*members, "has the size", "is aligned to"][first]
        return f"{self.struct.name}, which {what} {self.ours[first]}, not {self.theirs[first]}"


class CompilerView:
    """One compiler's view of a unit."""

    def __init__(self, compiler: Candidate, command: Command, folder: Path) -> None:
        self._compiler, self._file = compiler, folder / check_script.source_name(command)
        alone = check_script.on_its_own(command, str(self._file))
        self._command = replace(alone, flags=[*alone.flags, "-w"])
        self.structs = Structs(next(compiler.preprocessings(command), b""), compiler.arch.triple, folder)

    def layouts(self, padded_to: Mapping[str, Numbers]) -> dict[str, Numbers]:
        path = self._compiled(self.structs.offsets_table_source(padded_to), replace(self._command, tail=""))
        return self.structs.answers(path) if path else {}

    def object(self, padded_to: Mapping[str, Numbers], is_padded: bool) -> str:
        path = self._compiled(self.structs.text(padded_to if is_padded else {}), self._command)
        return self._compiler.keep(path, self._command) if path else ""

    def _compiled(self, text: str, command: Command) -> Path | None:
        self._file.write_text(text, "latin-1")
        output = self._file.with_suffix(".o")
        return None if attempt(self._compiler, command, output)[0].errors else output


def find(experiment: Experiment) -> Evidence | None:
    for unit in list(experiment.case.mix)[:MOST_UNITS]:
        with experiment.examiner.cache.scratch() as scratch:
            is_c = not experiment.examiner.subject.units[unit].is_assembly
            if is_c and (evidence := _in_unit(experiment, unit, scratch)):
                return evidence
    return None


def _in_unit(experiment: Experiment, unit: str, scratch: Path) -> Evidence | None:
    compiler, command = experiment.examiner.candidate, experiment.examiner.subject.command(unit)
    ours = CompilerView(compiler, command, scratch)
    structs, layouts = ours.structs.by_name, ours.layouts({})
    if all(numbers == structs[name].expected for name, numbers in layouts.items()):
        return None
    theirs = CompilerView(compiler.as_the_oracle(), command, scratch)
    right = {
        name: numbers
        for name, numbers in theirs.layouts({}).items()
        if name in layouts and structs[name].questions == theirs.structs.by_name[name].questions
    }
    for alike in _by_form(_differences(structs, layouts, right))[:MOST_FORMS]:
        first, name = alike[0], alike[0].struct.name
        if first.is_too_small:
            side, goal = ours, _padding_for(ours, alike, right)
            proof = "padding such structs ends this failure"
        else:
            side, goal = theirs, {one.struct.name: one.ours for one in alike}
            proof = "padded likewise, the oracle's object fails too"
        is_padded = side.layouts(goal).get(name, ())[:-1] == goal[name][:-1]
        if is_padded and experiment.change_decides(
            unit, partial(side.object, goal), fails_unchanged=side is ours
        ):
            where = f" at {first.form}, as in" if first.form else " of"
            key = first.form or f"{name} on {experiment.arch.name}"
            return Evidence(f"layout {key}", f"a wrong layout{where} {first}; {proof}")
    return None


def _differences(
    structs: Mapping[str, Struct], ours: Mapping[str, Numbers], theirs: Mapping[str, Numbers]
) -> dict[str, LayoutDifference]:
    return {
        name: LayoutDifference(structs[name], ours[name], numbers)
        for name, numbers in theirs.items()
        if ours.get(name, numbers) != numbers
    }


def _padding_for(
    side: CompilerView, alike: list[LayoutDifference], right: Mapping[str, Numbers]
) -> dict[str, Numbers]:
    """A struct that holds one of them is padded only if it then turns out to have the same fault itself."""
    kind, goal = alike[0].kind, dict[str, Numbers]()
    while more := {one.struct.name: one.theirs for one in alike if one.struct.name not in goal}:
        goal |= more
        left = _by_form(_differences(side.structs.by_name, side.layouts(goal), right))
        alike = next((group for group in left if group[0].kind == kind), [])
    return goal


def _by_form(wrong: Mapping[str, LayoutDifference]) -> list[list[LayoutDifference]]:
    """Those that are not wrong through a struct that they hold. What moves the most members comes first."""

    def moved(alike: Iterable[LayoutDifference]) -> int:
        return sum(len(one.places) for one in _with_holders(alike, wrong))

    resized = {name for name, one in wrong.items() if one.ours[-2:] != one.theirs[-2:]}
    groups: dict[tuple[str, bool], list[LayoutDifference]] = {}
    for one in wrong.values():
        if resized.isdisjoint(one.struct.holds):
            groups.setdefault(one.kind, []).append(one)
    ordered = [sorted(alike, key=lambda one: -moved([one])) for alike in groups.values()]
    return sorted(ordered, key=lambda alike: -moved(alike))


def _with_holders(
    some: Iterable[LayoutDifference], wrong: Mapping[str, LayoutDifference]
) -> list[LayoutDifference]:
    names = {one.struct.name for one in some}
    while more := {name for name, one in wrong.items() if one.struct.holds & names} - names:
        names |= more
    return [wrong[name] for name in sorted(names)]
