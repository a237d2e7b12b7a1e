"""Has the emulator find the patches of an object, and describes and applies them."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from kbisect.base.files import data_folder, digest, file_digest, load_or_make
from kbisect.base.text import one_line
from kbisect.binary.disassembly import FunctionCode, Instruction, functions_in, stem
from kbisect.binary.patch import CannotPatch, edited_instruction, patched
from kbisect.binary.splice import CannotSplit
from kbisect.compiler.candidate import Candidate
from kbisect.emulate.errors import CannotCompare
from kbisect.emulate.native import code_digest
from kbisect.explain.bundle.files import candidate_lines
from kbisect.explain.compare.comparer import Comparer, Task
from kbisect.explain.compare.connection import Connection
from kbisect.explain.compare.messages import Request, RuntimeFor
from kbisect.explain.tool import ObjectTool
from kbisect.model.repair import Confirmer, Edit, Patch, Repair
from kbisect.model.unit import Command

if TYPE_CHECKING:
    from kbisect.compiler.csource import CSource

MOST_ROWS = 3

Inputs = Mapping[str, Mapping[str, int]]  # for each function, an input on which it should differ, by name


class Site(NamedTuple):
    """One edit of a patch, with what is known of its place."""

    patch: Patch
    edit: Edit
    expression: str  # its kind; "" unless there is just one
    instruction: str
    row: str


def repair_of(sites: Sequence[Site], confirmed_by: Confirmer = "") -> Repair:
    """Give the record for edits of one kind."""
    kinds, first = {site.expression for site in sites}, sites[0]
    rows = [site.row for site in sites[:MOST_ROWS]] + [f"and {len(sites) - MOST_ROWS} more"] * bool(
        sites[MOST_ROWS:]
    )
    return Repair(
        name=first.patch.name,
        is_specific=first.patch.is_specific,
        expression=first.expression if len(kinds) == 1 else "",
        instruction=first.instruction,
        rows=rows,
        confirmed_by=confirmed_by,
    )


@dataclass(frozen=True)
class PatchSearch:
    """A job for a worker. Each patch stays in force while the later functions are searched."""

    request: Request
    inputs: Inputs

    def run(self, runtime_for: RuntimeFor) -> list[Patch]:
        from kbisect.emulate.builds import Builds  # only a worker needs the emulator
        from kbisect.emulate.diversions import Diversions
        from kbisect.emulate.repair import find_patch
        from kbisect.explain.compare.one_unit import references_for

        candidate, found = self.request.candidate, []
        path, cache = candidate.cache.object_path(self.request.content), candidate.cache
        with cache.scratch() as scratch, suppress(CannotCompare, CannotSplit):
            runtime = runtime_for(candidate, self.request.command.flags)
            with closing(
                Builds(runtime, path, references_for(self.request, scratch), cache, scratch)
            ) as builds:
                builds.prepare([*self.inputs])
                diversions = Diversions(builds, runtime, scratch)
                for name, values in self.inputs.items():
                    with suppress(CannotCompare, CannotPatch):
                        found.append(find_patch(builds.function(name), diversions, values))
        return [*filter(None, found)]


@dataclass(frozen=True)
class PatchedFile:
    """The candidate's object for one C file, on which patches are placed and applied."""

    candidate: Candidate
    command: Command
    content: str

    def sites(self, patches: Sequence[Patch]) -> list[Site]:
        """Describe each edit of these patches. A patch that does not fit the object is left out."""
        found = []
        for patch in patches:
            with suppress(CannotPatch):
                found += [self._site(patch, edit) for edit in patch.edits]
        return found

    def with_edits(self, edits: Sequence[Edit]) -> str:
        """Give the digest of the object with these edits, or "" if they do not fit it."""
        cache = self.candidate.cache
        with cache.scratch() as scratch, suppress(CannotPatch):
            patched(self.candidate.arch, cache.object_path(self.content), edits, scratch).write(
                scratch / "unit.o"
            )
            return cache.keep_object(scratch / "unit.o")
        return ""

    def _site(self, patch: Patch, edit: Edit) -> Site:
        from kbisect.explain.repair.expressions import expression_kinds  # libclang is slow to load

        one, text = edited_instruction(self._functions, edit)
        line, function = self._line_of(edit, one), stem(edit.function)
        short = line and (PurePosixPath(line[0]).name, line[1])
        kinds = expression_kinds(self._source, function, short, patch) if patch.is_specific else set()
        if patch.otherwise and not kinds and self._source.is_known(function):
            return self._site(patch.but(name=patch.otherwise, operators=[], otherwise=""), edit)
        old, new = (Instruction.retargeted(code, "...") or "nothing" for code in (one.code, text))
        rows = self.command.lines_of(line[0]) if line else []
        place = (
            f"{short[0]}:{short[1]}: {one_line(''.join(rows[short[1] - 1 : short[1]]), 80)}" if short else ""
        )
        row = f"{old}  =>  {new}  in {function}{place and f', {place}'}"
        return Site(patch, edit, min(kinds) if len(kinds) == 1 else "", one.mnemonic, row)

    def _line_of(self, edit: Edit, instruction: Instruction) -> tuple[str, int] | None:
        with suppress(CannotPatch):
            twin, _ = edited_instruction(self._with_lines, edit)
            return twin.line if twin.mnemonic == instruction.mnemonic else None
        return None

    @cached_property
    def _functions(self) -> dict[str, FunctionCode]:
        return functions_in(self.candidate.arch, self.candidate.cache.object_path(self.content))

    @cached_property
    def _with_lines(self) -> dict[str, FunctionCode]:
        return candidate_lines(self.candidate, self.command)

    @cached_property
    def _source(self) -> "CSource":
        return self.candidate.parsed_by_oracle(self.command)


class Repairer(ObjectTool):
    """Finds and applies the patches of one target's units."""

    def patches(self, unit: str, content: str, inputs: Inputs, use_cache: bool) -> list[Patch]:
        """Give the patch of each of these functions that has one. Raise CannotCompare on a crash."""
        request = Comparer(self.subject, self.candidate).request_for(
            Task(unit, content, None, [*inputs]), use_cache
        )
        rules = file_digest(data_folder("toolchains") / "repairs.toml")
        note = self.cache.path(
            "notes", digest("patches", code_digest(), rules, request.references_key, content, inputs)
        )
        with closing(Connection(self.cache)) as connection:
            search = partial(connection.call, PatchSearch(request, inputs))
            return load_or_make(note, list[Patch], search) if use_cache else search()

    def file(self, unit: str, content: str) -> PatchedFile:
        return PatchedFile(self.candidate, self.subject.command(unit), content)
