"""The files of a bundle that come from tools: source, objects, disassembly and the path taken."""

import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.text import printable
from kbisect.explain.brief import Clues
from kbisect.model.protocols import Artifact, Subject
from kbisect.model.unit import Command, Compiled, Mix
from kbisect.model.verdict import Verdict
from kbisect.toolchain import listing
from kbisect.toolchain.candidate import Candidate
from kbisect.toolchain.flags import without_includes
from kbisect.toolchain.layout import Layout

TRACED_FUNCTIONS = 6


def write_text(path: Path, text: str) -> None:
    """What is empty is left out of a bundle."""
    if text:
        path.write_text(printable(text).rstrip("\n") + "\n", encoding="utf-8")


@dataclass(frozen=True)
class Exhibits:
    subject: Subject
    candidate: Candidate
    cache: Cache

    def add_unit(self, unit: str, compiled: Compiled, folder: Path, clues: Clues) -> None:
        command, oracle_object = self.subject.command(unit), folder / "oracle.o"
        shutil.copyfile(command.oracle_object, oracle_object)
        write_text(folder / "compile.sh", self._script(command, self._preprocess(command, folder)))
        write_text(folder / "compiler.txt", compiled.output)
        if compiled.object:
            ours = Path(shutil.copyfile(self.cache.object_path(compiled.object), folder / "candidate.o"))
            disassembly = listing.side_by_side(self.candidate.arch, oracle_object, ours, clues.functions)
            differences = listing.elf_differences(oracle_object, ours)
            write_text(folder / "disassembly.txt", disassembly)
            write_text(folder / "elf-differences.txt", "\n".join(differences))
            clues.disassembly = clues.disassembly or disassembly
            clues.differences += differences

    def _preprocess(self, command: Command, folder: Path) -> Path:
        expanded = folder / ("source.s" if command.source.endswith(".S") else "source.i")
        for compiler in (self.candidate.argv(command.flags), [*self.candidate.oracle, *command.flags]):
            argv = [*compiler, "-E", "-o", str(expanded), command.source]
            result = process.run(argv, cwd=command.folder, timeout=self.candidate.timeout)
            if result.ok and expanded.exists() and expanded.read_bytes()[:4] not in (b"", b"\x7fELF"):
                break
        return expanded

    def _script(self, command: Command, expanded: Path) -> str:
        exact = [shlex.join(step.argv) for step in self.candidate.steps(command, Path("/OUT/candidate.o"))]
        alone = [*self.candidate.argv(without_includes(command.flags)), "-c", "-o", "again.o", expanded.name]
        return "\n".join([
            "#!/bin/sh",
            "# Compiles the unit into ./again.o, as kbisect did. With --alone it uses only this folder.",
            'set -e; cd "$(dirname "$0")"; out=$PWD',
            'if [ "$1" = --alone ]; then',
            f"    exec {shlex.join(alone)}",
            "fi",
            f"cd {shlex.quote(str(command.folder))}",
            *(line.replace("/OUT/candidate", '"$out"/again') for line in exact),
        ])  # fmt: skip

    def instruction_diff(self, failing: str, cured: str, first: Sequence[str]) -> list[str]:
        before, after = map(self.cache.object_path, (failing, cured))
        return listing.instruction_diff(self.candidate.arch, before, after, first)

    def path_taken(self, mix: Mix, verdict: Verdict) -> str:
        with self.cache.scratch() as scratch:
            built = self.subject.builders(mix)[0].build(mix, scratch)
            if not isinstance(built, Artifact):
                return ""
            layout = Layout(built.symbols, built.link_map)
            ran = {
                found[0]: block - found[1] for block in verdict.blocks if (found := layout.function_at(block))
            }
            ends = dict(pairwise(address for address, *_ in layout.code))
            starts = [ran[name] for name in verdict.functions if name in ran][:TRACED_FUNCTIONS]
            functions = [range(start, ends.get(start, start)) for start in starts]
            return listing.path_taken(
                self.candidate.arch,
                built.elf,
                functions,
                verdict.blocks,
                verdict.addresses,
                verdict.live_code,
            )
