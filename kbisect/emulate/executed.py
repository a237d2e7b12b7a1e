"""Follows a value back through the instructions that a run executed, by objdump's text and the registers."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise

from kbisect.binary.disassembly import Instruction
from kbisect.emulate import layout
from kbisect.emulate.machine import Step
from kbisect.emulate.native import shown_registers
from kbisect.model.arch import Architecture

MOST_SHOWN = 10
MOST_STEPS_BACK = 4000
_MOVE = re.compile(r"f?mv\b|v?mov(l|q|ap[sd]|\.[nw])? |add \w+,zero,")
_ADDRESS = re.compile(r"\(.*?\)|\[.*?\]")
_TARGET = re.compile(r"\b[0-9a-f]+ (?=<)| (#|//|@) .*")


class Executed:
    """The instructions that one run executed. Each is known by its number in the run."""

    def __init__(self, arch: Architecture, listing: Mapping[int, Instruction], steps: list[Step]) -> None:
        self._table, self.listing, self._steps = arch.emulator, listing, steps
        self._registers, self.preserved = shown_registers(arch), arch.emulator.preserved
        self._patterns = [re.compile(rf"(?<![\w<])(?:{self._pattern(name)})\b") for name in self._registers]
        addresses = sorted(listing)
        self._next = dict(pairwise(addresses))

    def _pattern(self, register: str) -> str:
        family, number = re.sub(r"\d+$", "*", register), "".join(re.findall(r"\d+$", register))
        names = self._table.names
        return names.get(register) or names.get(family, "").replace("*", number) or register.lower()

    def _text(self, at: int) -> str:
        found = self.listing.get(self._steps[at].pc)
        return _TARGET.sub("", found.text) if found else ""

    def _named(self, text: str) -> list[str]:
        """Name the registers in an instruction's text, in their order there."""
        pairs = zip(self._registers, self._patterns, strict=True)
        found = [(match.start(), name) for name, pattern in pairs for match in pattern.finditer(text)]
        return [name for _, name in sorted(found)]

    def _before(self, at: int) -> dict[str, int]:
        return dict(zip(self._registers, self._steps[min(at, len(self._steps) - 1)].registers, strict=False))

    def _destination(self, at: int) -> list[str]:
        text = self._text(at)
        if re.match(self._table.sets_no_operand, text):
            return []
        operands = _ADDRESS.sub("", text).partition(" ")[2].split(",")
        return self._named(operands[-1 if self._table.destination_is_last else 0])

    def results(self, at: int) -> dict[str, int]:
        """Give the registers that an instruction set. For a call, that includes what the callee set."""
        before, after, flags = self._before(at), self._before(at + 1), self._table.flags
        changed = {name: value for name, value in after.items() if value != before[name] and name != flags}
        if at + 1 == len(self._steps):  # the glue ran next, and is not recorded
            return {}
        return changed | {name: after[name] for name in self._destination(at)}

    def float_addresses(self) -> set[int]:
        """Give the addresses that instructions with a floating-point register loaded or stored."""
        accesses = (at for at, step in enumerate(self._steps) if step.loaded or step.stored)
        with_floats = (
            at for at in accesses if not {*self._table.floats}.isdisjoint(self._named(self._text(at)))
        )
        return {self._steps[at].loaded or self._steps[at].stored for at in with_floats}

    def works_out(self, at: int) -> bool:
        """Say whether an instruction computes a value, and does not only fetch or store one."""
        step = self._steps[at]
        return bool(self._destination(at) and self._sources(at)) and not (step.loaded or step.stored)

    def is_conditional(self, at: int) -> bool:
        found = self.listing.get(self._steps[at].pc)
        return bool(found and found.target and re.match(self._table.conditional, found.text))

    def is_taken(self, at: int) -> bool:
        return self._steps[at + 1].pc != self._next.get(self._steps[at].pc)

    def other_way(self, at: int) -> int:
        pc = self._steps[at].pc
        return (self._next.get(pc) if self.is_taken(at) else self.listing[pc].target) or 0

    def _sources(self, at: int) -> set[str]:
        """Name the registers that an instruction read, less those that address the stack or a store."""
        text, step = self._text(at), self._steps[at]
        is_spill = _is_on_stack(step.loaded)
        named = self._named(_ADDRESS.sub("", text) if step.stored or is_spill else text)
        # With three operands, or for a load or a move, the destination's old value does not count.
        keeps_old = self._table.destination_is_last and not re.match(r"mov|lea|pop|set|cvt", text)
        for name in () if keeps_old or text.startswith("movk") else self._destination(at):
            named.remove(name)
        return {
            *named,
            *([self._table.flags] if self._table.flags and re.match(self._table.uses_flags, text) else []),
        }

    def origins(self, start: int, agreed: Collection[int]) -> Iterator[int]:
        """Yield an instruction and those that made its operands, latest first. Copies are left out.

        A value that is among the `agreed` ones is right, and is followed no further.
        """
        wanted, count, flags = set[str](), 0, self._table.flags
        is_branch = self.is_conditional(start)
        reloads: dict[int, int] = {}  # the steps that load from the stack, by address
        for at in reversed(range(max(start - MOST_STEPS_BACK, 0), start + 1)):
            step, text, results = self._steps[at], self._text(at), self.results(at)
            made = {*results, *([flags] if flags and re.match(self._table.sets_flags, text) else [])}
            reload = reloads.pop(step.stored, None)
            if at != start and reload is None and not made & wanted:
                continue
            sources = self._sources(at)
            used = {self._before(at)[name] for name in sources}
            if reload is not None:  # a spill and its reload count only if they change the value
                found = [] if used & {*self.results(reload).values()} else [reload, at]
            elif _is_on_stack(step.loaded) and not step.stored:
                reloads[step.loaded], found = at, [at] if sources else []
            else:
                is_copy = _MOVE.match(text) and not step.loaded and used and used == {*results.values()}
                # Simple compilers pass a truth value through many instructions, which say nothing.
                is_truth = is_branch and results and not step.loaded and {*used, *results.values()} <= {0, 1}
                found = [] if is_copy or is_truth or not text else [at]
            is_right = (
                at != start and found and results and all(value in agreed for value in results.values())
            )
            wanted = wanted - made | (set() if is_right else sources)
            yield from found
            count += len(found) if sources else 0
            if count >= MOST_SHOWN or not (wanted or reloads):
                return
        yield from reloads.values()  # nothing in this run stored what they load

    def row(self, at: int, note: str) -> str:
        """Give an instruction's text, with the value that it made."""
        results = self.results(at)
        names = [name for name in self._destination(at) if name in results]
        said = note or ", ".join(f"{name.lower()} = {results[name]:#x}" for name in names)
        return f"{self._text(at):<36} # {said}" if said else self._text(at)


def _is_on_stack(address: int) -> bool:
    return layout.STACK <= address < layout.STACK_END
