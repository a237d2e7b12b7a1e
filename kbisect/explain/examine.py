"""Reading a failing mix's objects and its trace for what names the bug.

One symptom is not one cause, and neither is one cure. Each rule here needs something in the candidate's
code that the oracle's lacks, and that the failure is seen to come from.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from kbisect.base.cache import Cache
from kbisect.engine.probe import built_by
from kbisect.explain.case import Case
from kbisect.explain.repairs import REPAIRS
from kbisect.model.arch import architecture
from kbisect.model.finding import Mark
from kbisect.model.protocols import Artifact, Subject
from kbisect.model.unit import Switch
from kbisect.toolchain.candidate import Candidate
from kbisect.toolchain.code import disassemble, routines, shapes, stem
from kbisect.toolchain.layout import Layout
from kbisect.toolchain.objfile import Object
from kbisect.toolchain.trail import Step, Trail, follow

RULES = 3  # raise it when a change here makes old marks wrong
TRACED_FUNCTIONS = 6
# A frame is worth a word from here; from a page on, it can be why a stack ran out.
LARGE_FRAME, FATAL_EXCESS = 512, 4096

_ILLEGAL = re.compile(r"invalid opcode|(undefined|illegal) instruction", re.I)
_EARLY_FAULT = re.compile(r"early.(fixup.)?exception")
_OVERFLOW = re.compile(r"stack (guard|overflow|space)|corrupted stack", re.I)
_TRAPS = ("ud0", "ud1", "ud2", "udf", "unimp", "brk", "ebreak", "int3", "(bad)", ".")


@dataclass(frozen=True)
class Frame:
    function: str
    size: int
    oracle_size: int | None  # None where the oracle inlined it

    @property
    def excess(self) -> int:
        return self.size - (self.oracle_size or 0)

    def __str__(self) -> str:
        theirs = (
            "the oracle inlines it" if self.oracle_size is None else f"the oracle's takes {self.oracle_size}"
        )
        return f"{self.function} takes {self.size} bytes of stack ({theirs})"


@dataclass(frozen=True)
class Examiner:
    subject: Subject
    candidate: Candidate
    cache: Cache

    def mark(self, case: Case) -> Mark | None:
        if case.finding.is_flaw or not case.prober.is_deterministic:
            return self._laid_out_wrongly(case)
        return (
            self._stack(case)
            or self._at_the_stop(case)
            or self._repaired(case)
            or self._laid_out_wrongly(case)
        )

    def shows(self, content: str, mark: Mark) -> bool:
        path = self.cache.object_path(content)
        if mark.section:
            return mark.section.encode() + b"\0" in path.read_bytes()
        return mark.instruction in _mnemonics(self.candidate.arch.name, self.candidate.arch.triple, path)

    def shapes(self, content: str, functions: Sequence[str]) -> dict[str, list[str]]:
        return shapes(self.candidate.arch, self.cache.object_path(content), functions, named=True)

    def passes_on(self, unit: str) -> list[str]:
        return self.candidate.passes_on(self.subject.command(unit))

    def stopping_after(self, passes: int) -> Switch:
        return self.candidate.stopping_after(passes)

    def trail(self, case: Case, first: Sequence[str] = (), most: int = TRACED_FUNCTIONS) -> Trail:
        """Of these functions, and of the likeliest of the others that ran."""
        seen = case.seen
        with built_by(self.subject.builders(case.mix)[0], case.mix, self.cache) as built:
            if not isinstance(built, Artifact):
                return {}
            layout = Layout(built.symbols, built.link_map)
            ran = {
                found[0]: block - found[1] for block in seen.blocks if (found := layout.function_at(block))
            }
            ends = dict(pairwise(address for address, *_ in layout.code))
            names = [name for name in seen.functions if name in ran]
            chosen = dict.fromkeys([*(name for name in names if stem(name) in first), *names[:most]])
            spans = {name: range(ran[name], ends.get(ran[name], ran[name])) for name in chosen}
            return follow(self.candidate.arch, built.elf, spans, seen.blocks, seen.live_code)

    def large_frames(self, case: Case, functions: Sequence[str]) -> list[Frame]:
        """Largest first. Of these functions, and of any that the stack ran out in."""
        names = {*functions, *(self._on_the_stack(case) if _OVERFLOW.search(case.seen.title) else ())}
        arch, frames = self.candidate.arch, []
        for unit, content in case.mix.items() if names else ():
            oracle = routines(arch, self.subject.command(unit).oracle_object)
            theirs = {stem(name): code.frame(arch) for name, code in oracle.items() if ".cold" not in name}
            for name, code in routines(arch, self.cache.object_path(content)).items():
                frame = Frame(stem(name), code.frame(arch), theirs.get(stem(name)))
                if frame.function in names and frame.size >= max(LARGE_FRAME, 4 * (frame.oracle_size or 0)):
                    frames.append(frame)
        return sorted(frames, key=lambda frame: -frame.excess)

    def _on_the_stack(self, case: Case) -> set[str]:
        seen = case.seen
        return {
            stem(name) for name in (*re.findall(r"(\S+)\+0x", "\n".join(seen.backtrace)), *seen.functions[:1])
        }

    def _stack(self, case: Case) -> Mark | None:
        frames = self.large_frames(case, ())
        if sum(frame.excess for frame in frames) < FATAL_EXCESS:
            return None
        return Mark(f"frames {self.candidate.arch.name}", f"large frames use up the stack: {frames[0]}")

    def _at_the_stop(self, case: Case) -> Mark | None:
        seen = case.seen
        if not seen.blocks or not (_ILLEGAL.search(seen.title) or _EARLY_FAULT.search(seen.title)):
            return None
        steps = [step for steps in self.trail(case, most=1).values() for step in steps]
        stop = [step for step in steps if [step.address] == seen.addresses[:1] and seen.kind == "crash"]
        if stop and _ILLEGAL.search(seen.title):
            return self._illegal(case, stop, is_certain=True)
        if _EARLY_FAULT.search(seen.title):  # too early for a report, so all that is known is the block
            return self._illegal(
                case, [step for step in steps if step.block == len(seen.blocks)], is_certain=False
            )
        return None

    def _illegal(self, case: Case, steps: Sequence[Step], *, is_certain: bool) -> Mark | None:
        arch = self.candidate.arch.name
        suspects = [
            step.instruction
            for step in steps
            if not step.linked and not step.instruction.text.startswith(_TRAPS)
        ]
        for switch in self.candidate.switches if suspects else ():
            if (
                switch.drop
                and switch.drop[0].startswith("-m")
                and (left := self._mnemonics_with(case, switch))
            ):
                for one in (one for one in suspects if one.mnemonic not in left):
                    flag = " ".join(switch.drop)
                    faults = "it faults" if is_certain else "it likely faults"
                    evidence = f"{faults} on {one.mnemonic}, which only {flag} makes the candidate emit"
                    return Mark(f"flag {arch} {flag}", evidence, instruction=one.mnemonic)
        for one in suspects if is_certain else ():
            # System registers are part of the instruction.
            operands = one.text.partition("<")[0].partition(" ")[2]
            form = " ".join([one.mnemonic, *re.findall(r"\b(?:[a-z]\w*_\w+|[a-z]{4,})\b", operands)])
            evidence = f"it faults on {form}, an instruction that the CPU does not have"
            return Mark(f"instruction {arch} {form}", evidence, instruction=one.mnemonic)
        return None

    def _mnemonics_with(self, case: Case, switch: Switch) -> set[str]:
        """Nothing, if a unit does not compile."""
        other = self.candidate.switched(switch)
        contents = [other.compile(self.subject.command(unit)).object for unit in case.mix]
        paths = map(self.cache.object_path, contents if all(contents) else ())
        return {
            name
            for path in paths
            for name in _mnemonics(self.candidate.arch.name, self.candidate.arch.triple, path)
        }

    def _laid_out_wrongly(self, case: Case) -> Mark | None:
        from kbisect.explain.layouts import Surveyor  # libclang is slow to load

        return Surveyor(self.subject, self.candidate, case).mark()

    def _repaired(self, case: Case) -> Mark | None:
        """Such faults are often harmless, so each takes a probe."""
        arch = self.candidate.arch
        for repair in REPAIRS:
            mended, marks = dict(case.mix), []
            for unit, content in case.mix.items():
                path = self.cache.object_path(content)
                ours = Object.read(path)
                if mark := repair(arch, ours, path, self.subject.command(unit).oracle_object):
                    marks.append(mark)
                    with self.cache.scratch() as scratch:
                        ours.write(scratch / "unit.o")
                        mended[unit] = self.cache.keep_object(scratch / "unit.o")
            verdict = case.with_mix(mended) if marks else case.seen
            if verdict.signature != case.seen.signature and verdict.kind != "skip" and not verdict.refused:
                return replace(marks[0], key=f"{marks[0].key} {arch.name}")
        return None


@lru_cache(maxsize=1 << 12)
def _mnemonics(arch: str, triple: str, path: Path) -> frozenset[str]:
    return frozenset(one.mnemonic for _, one in disassemble(architecture(arch).with_triple(triple), path))
