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
from kbisect.compiler.structs import Struct, StructLayout, Structs
from kbisect.explain.evidence.experiment import Experiment
from kbisect.explain.evidence.rules import LAYOUT
from kbisect.explain.reproduce import check_script
from kbisect.model.finding import Evidence
from kbisect.model.unit import Command

MOST_UNITS = 3
MOST_FORMS = 4  # for each unit


@dataclass(frozen=True)
class LayoutDifference:
    """A struct whose member offsets, size or alignment differ between the candidate and the oracle."""

    struct: Struct
    candidate: StructLayout
    oracle: StructLayout

    @property
    def places(self) -> list[int]:
        """The indexes of the numbers that differ."""
        return [at for at, number in enumerate(self.candidate) if number != self.oracle[at]]

    @property
    def is_too_small(self) -> bool:
        """Whether the first number that differs is smaller with the candidate."""
        return self.candidate[self.places[0]] < self.oracle[self.places[0]]

    @property
    def form(self) -> str:
        """The pattern of the declaration where the layout first goes wrong; "" for an ordinary member.

        One bug has the same pattern in any struct.
        """
        members, first = self.struct.members, self.places[0]
        if first < len(members) and members[first].form:
            return members[first].form
        # An attribute that raises the struct's alignment shows only at its end.
        return next((member.form for member in members if member.form and not self._moves_a_member), "")

    @property
    def kind(self) -> tuple[str, bool]:
        """A key that is equal for differences with one fault. With no form, each struct has its own key."""
        return self.form or self.struct.name, self.is_too_small

    @property
    def _moves_a_member(self) -> bool:
        return self.places[0] < len(self.struct.members) - 1

    def __str__(self) -> str:
        first = self.places[0]
        *members, _ = (f"has {member.name} at" for member in self.struct.members)
        what = [*members, "has the size", "is aligned to"][first]
        return f"{self.struct.name}, which {what} {self.candidate[first]}, not {self.oracle[first]}"


class CompilerView:
    """Measures and pads the structs of a unit, as one compiler sees them."""

    def __init__(self, compiler: Candidate, command: Command, folder: Path) -> None:
        self._compiler, self._file = compiler, folder / check_script.source_name(command)
        alone = check_script.for_preprocessed(command, str(self._file))
        self._command = replace(alone, flags=[*alone.flags, "-w"])
        text, standard = next(compiler.preprocessed_with_standards(command), (b"", ""))
        self.structs = Structs(text, compiler.arch.triple, folder, standard)

    def layouts(self, padded_to: Mapping[str, StructLayout]) -> dict[str, StructLayout]:
        """Give each struct's layout after this padding; empty if the unit does not compile."""
        path = self._compiled(self.structs.offsets_table_source(padded_to), replace(self._command, tail=""))
        return self.structs.answers(path) if path else {}

    def object(self, padded_to: Mapping[str, StructLayout], is_padded: bool) -> str:
        """Compile the unit, padded or as an unpadded control. Give its digest, or "" on an error."""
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
    """Give evidence if padding a struct that is laid out wrongly in this unit decides the failure."""
    compiler, command = experiment.examiner.candidate, experiment.examiner.subject.command(unit)
    candidate_view = CompilerView(compiler, command, scratch)
    structs, layouts = candidate_view.structs.by_name, candidate_view.layouts({})
    if all(numbers == structs[name].expected for name, numbers in layouts.items()):
        return None
    oracle_view = CompilerView(compiler.as_the_oracle(), command, scratch)
    oracle_layouts = {
        name: numbers
        for name, numbers in oracle_view.layouts({}).items()
        if name in layouts
        and structs[name].layout_expressions == oracle_view.structs.by_name[name].layout_expressions
    }
    for alike in _by_form(_differences(structs, layouts, oracle_layouts))[:MOST_FORMS]:
        first, name = alike[0], alike[0].struct.name
        if first.is_too_small:
            view, goal = candidate_view, _padding_for(candidate_view, alike, oracle_layouts)
            proof = "padding such structs ends this failure"
        else:
            view, goal = oracle_view, {one.struct.name: one.candidate for one in alike}
            proof = "padded likewise, the oracle's object fails too"
        is_padded = view.layouts(goal).get(name, ())[:-1] == goal[name][:-1]
        if is_padded and experiment.change_flips_result(
            unit, partial(view.object, goal), fails_unchanged=view is candidate_view
        ):
            where = f" at {first.form}, as in" if first.form else " of"
            key = first.form or f"{name} on {experiment.arch.name}"
            return Evidence(f"{LAYOUT}{key}", f"a wrong layout{where} {first}; {proof}")
    return None


def _differences(
    structs: Mapping[str, Struct], candidate: Mapping[str, StructLayout], oracle: Mapping[str, StructLayout]
) -> dict[str, LayoutDifference]:
    return {
        name: LayoutDifference(structs[name], candidate[name], numbers)
        for name, numbers in oracle.items()
        if candidate.get(name, numbers) != numbers
    }


def _padding_for(
    view: CompilerView, alike: list[LayoutDifference], oracle_layouts: Mapping[str, StructLayout]
) -> dict[str, StructLayout]:
    """Give the layouts to pad the candidate's structs to, so as to correct these differences.

    A struct that holds one of them is padded only if it then turns out to have the same fault itself.
    """
    kind, goal = alike[0].kind, dict[str, StructLayout]()
    while more := {one.struct.name: one.oracle for one in alike if one.struct.name not in goal}:
        goal |= more
        left = _by_form(_differences(view.structs.by_name, view.layouts(goal), oracle_layouts))
        alike = next((group for group in left if group[0].kind == kind), [])
    return goal


def _by_form(wrong: Mapping[str, LayoutDifference]) -> list[list[LayoutDifference]]:
    """Group the differences by kind, with the group that moves the most members first.

    A struct that holds another of the wrong size or alignment is left out, as that may be its only fault.
    """

    def moved(alike: Iterable[LayoutDifference]) -> int:
        return sum(len(one.places) for one in _with_holders(alike, wrong))

    resized = {name for name, one in wrong.items() if one.candidate[-2:] != one.oracle[-2:]}
    groups: dict[tuple[str, bool], list[LayoutDifference]] = {}
    for one in wrong.values():
        if resized.isdisjoint(one.struct.holds):
            groups.setdefault(one.kind, []).append(one)
    ordered = [sorted(alike, key=lambda one: -moved([one])) for alike in groups.values()]
    return sorted(ordered, key=lambda alike: -moved(alike))


def _with_holders(
    some: Iterable[LayoutDifference], wrong: Mapping[str, LayoutDifference]
) -> list[LayoutDifference]:
    """Give these differences, and those of the structs that hold them, directly or not."""
    names = {one.struct.name for one in some}
    while more := {name for name, one in wrong.items() if one.struct.holds & names} - names:
        names |= more
    return [wrong[name] for name in sorted(names)]
