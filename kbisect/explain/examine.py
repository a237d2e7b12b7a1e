"""Reads a failing mix's objects and its trace, for the rules and for the bundle."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from kbisect.binary.address_map import AddressMap
from kbisect.binary.changes import kinds_of_change
from kbisect.binary.disassembly import functions_in, mnemonics, shapes, stem
from kbisect.binary.executed_path import ExecutedPath, follow
from kbisect.engine.probe import built_by
from kbisect.explain.case import Case
from kbisect.explain.liberties import changed_line
from kbisect.explain.tool import ObjectTool
from kbisect.model.artifact import Artifact
from kbisect.model.finding import STACK_OVERFLOW, Evidence
from kbisect.model.unit import Mix, Switch

TRACED_FUNCTIONS = 6
LARGE_FRAME = 512  # bytes; a smaller one is not reported


@dataclass(frozen=True)
class StackUse:
    """The size of one function's stack frame with the candidate, and with the oracle."""

    function: str
    size: int
    oracle_size: int | None  # None where the oracle inlined it

    @property
    def excess(self) -> int:
        return self.size - (self.oracle_size or 0)

    def __str__(self) -> str:
        oracle_use = (
            "the oracle inlines it" if self.oracle_size is None else f"the oracle's takes {self.oracle_size}"
        )
        return f"{self.function} takes {self.size} bytes of stack ({oracle_use})"


class Examiner(ObjectTool):
    """Inspects the candidate's objects, and what they did in a failing boot."""

    def shows(self, content: str, evidence: Evidence) -> bool:
        """Say whether an object has the section or the instruction that the evidence names."""
        path = self.cache.object_path(content)
        if evidence.section:
            return evidence.section.encode() + b"\0" in path.read_bytes()
        return evidence.instruction in mnemonics(self.candidate.arch, path)

    def shapes(self, content: str, functions: Sequence[str]) -> dict[str, list[str]]:
        """Give the code of these functions in a form that can be compared between objects."""
        return shapes(self.candidate.arch, self.cache.object_path(content), functions, named=True)

    def mnemonics_in(self, mix: Mix, functions: Mapping[str, Sequence[str]]) -> list[str]:
        """Name the instructions in these functions of each unit."""
        shaped = (code for unit, names in functions.items() for code in self._plain_shapes(mix[unit], names))
        return sorted({row.partition(" ")[0] for code in shaped for row in code})

    def changes_since(self, earlier: str, content: str, functions: Sequence[str]) -> list[str]:
        """Name the kinds of change from an earlier object's code for these functions, or for all."""
        before, after = map(self.cache.object_path, (earlier, content))
        return kinds_of_change(self.candidate.arch, before, after, functions)

    def _plain_shapes(self, content: str, functions: Sequence[str]) -> Iterable[list[str]]:
        return shapes(self.candidate.arch, self.cache.object_path(content), functions).values()

    def line_changed_by(self, cure: Switch, unit: str, functions: Sequence[str]) -> str:
        return changed_line(self.candidate, self.subject.command(unit), functions, cure)

    def list_passes(self, unit: str) -> list[str]:
        return self.candidate.list_passes(self.subject.command(unit))

    def stopping_after(self, passes: int) -> Switch:
        return self.candidate.stopping_after(passes)

    def executed_path(
        self, case: Case, first: Sequence[str] = (), most: int = TRACED_FUNCTIONS
    ) -> ExecutedPath:
        """Give the executed path of the functions in `first`, and of the `most` likeliest that ran."""
        seen = case.seen
        with built_by(self.subject.builders(case.mix)[0], case.mix, self.cache) as built:
            if not isinstance(built, Artifact):
                return {}
            address_map = AddressMap(built.kernel.symbols, built.kernel.link_map)
            ran = {
                found[0]: block - found[1]
                for block in seen.boot.blocks
                if (found := address_map.function_at(block))
            }
            ends = dict(pairwise(address for address, *_ in address_map.code))
            names = [name for name in seen.functions if name in ran]
            chosen = dict.fromkeys([*(name for name in names if stem(name) in first), *names[:most]])
            spans = {name: range(ran[name], ends.get(ran[name], ran[name])) for name in chosen}
            return follow(self.candidate.arch, built.kernel.elf, spans, seen.boot.blocks, seen.boot.live_code)

    def large_frames(self, case: Case, functions: Sequence[str]) -> list[StackUse]:
        """Give the stack frames that are far larger than the oracle's, largest excess first.

        It looks at these functions and, after a stack overflow, at those on the stack.
        """
        seen, names = case.seen, set(functions)
        if STACK_OVERFLOW.search(seen.title):
            on_the_stack = [*re.findall(r"(\S+)\+0x", "\n".join(seen.backtrace)), *seen.functions[:1]]
            names.update(map(stem, on_the_stack))
        arch, frames = self.candidate.arch, []
        for unit, content in case.mix.items() if names else ():
            oracle = functions_in(arch, self.subject.command(unit).oracle_object)
            in_oracle = {stem(name): one.frame(arch) for name, one in oracle.items() if ".cold" not in name}
            for name, code in functions_in(arch, self.cache.object_path(content)).items():
                frame = StackUse(stem(name), code.frame(arch), in_oracle.get(stem(name)))
                if frame.function in names and frame.size >= max(LARGE_FRAME, 4 * (frame.oracle_size or 0)):
                    frames.append(frame)
        return sorted(frames, key=lambda frame: -frame.excess)
