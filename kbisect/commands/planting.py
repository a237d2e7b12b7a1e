"""Plants one fault in one function of the oracle's code, for `selftest`."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.binary.disassembly import stem
from kbisect.compiler.faults import possible_faults
from kbisect.model.arch import Architecture
from kbisect.model.protocols import Subject
from kbisect.model.unit import Command, Compiled
from kbisect.model.verdict import Function


@dataclass(frozen=True)
class Planted:
    """One planted fault: its kind, and the digests of two objects in the cache."""

    kind: str
    object: str
    trapped: str  # with a trap in the fault's place, which shows whether that instruction runs


@dataclass(frozen=True)
class Planter:
    """Makes faulty objects by editing the oracle's assembly. The seed decides each fault."""

    subject: Subject
    oracle: Sequence[str]
    arch: Architecture
    cache: Cache
    seed: int

    def plant(self, function: Function) -> Planted | None:
        """Plant a random fault in the function. Give None if it has no place for one, or does not build."""
        return self.plant_with(self.subject.command(function.unit), function.name)

    def plant_with(self, command: Command, function: str) -> Planted | None:
        """Plant the function's fault in what a command compiles.

        The unit is compiled at another -O level, so that comparing bytes cannot give the fault away.
        """
        rng = random.Random(f"{self.seed} {command.unit} {function}")
        compiler = [*self.oracle, *command.flags, "-Os" if "-O2" in command.flags else "-O2", "-w"]
        with self.cache.scratch() as scratch:
            assembly = scratch / "unit.s"
            argv = [*compiler, "-S", "-o", str(assembly), command.source]
            if not process.run(argv, cwd=command.folder, env=command.environment).ok:
                return None
            lines = assembly.read_text().split("\n")
            places = [
                fault
                for fault in possible_faults(lines, self.arch.faults)
                if stem(fault.function) == stem(function)
            ]
            if not places:
                return None
            kind = rng.choice(sorted({fault.kind for fault in places}))
            fault = rng.choice([fault for fault in places if fault.kind == kind])
            objects = []
            for line in (fault.replacement, f"\t{self.arch.trap}\n{lines[fault.line]}"):
                assembly.write_text("\n".join([*lines[: fault.line], line, *lines[fault.line + 1 :]]))
                objects.append(self._assembled(compiler, command, assembly))
        return Planted(kind, *objects) if all(objects) else None

    def _assembled(self, compiler: list[str], command: Command, assembly: Path) -> str:
        """Assemble the file into the cache, and give the object's digest, or "" if that fails."""
        output = assembly.with_suffix(".o")
        steps = [
            [*compiler, "-c", "-o", str(output), str(assembly)],
            ["/bin/sh", "-c", command.tail, "sh", str(output)],
        ]
        is_made = all(process.run(argv, cwd=command.folder).ok for argv in steps)
        return self.cache.keep_object(output) if is_made else ""


@dataclass(frozen=True)
class FaultyCompiler:
    """The compiler that made a planted object, for when comparing needs the unit compiled again."""

    planter: Planter
    function: str

    def compile(self, command: Command) -> Compiled:
        planted = self.planter.plant_with(command, self.function)
        return Compiled(planted.object if planted else "")
