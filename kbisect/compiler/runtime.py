"""Gives an object the routines that it needs from the candidate's own runtime library.

A compiler may call routines that only its own driver would link, as tcc does to convert a number. The oracle
links every mix, so those routines are put into the object.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from kbisect.base import process
from kbisect.base.files import digest, load, store
from kbisect.binary.symbols import list_symbols, parse_symbols
from kbisect.compiler.candidate import Candidate
from kbisect.model.arch import Architecture

# GCC, Clang and their like answer the first. tcc names its library in its answer to the second.
_ARCHIVE_OPTIONS = ("-print-libgcc-file-name", "-print-search-dirs")


@dataclass(frozen=True)
class Runtime:
    """The archives that the candidate links by itself, and the names in them that the oracle's lack."""

    candidate: Candidate
    archives: tuple[str, ...]
    names: frozenset[str]

    def linked_into(self, content: str) -> str:
        """Give the digest of this object with the routines that it calls. Most need none."""
        cache, tool = self.candidate.cache, self.candidate.arch.tool
        path = cache.object_path(content)
        if not self.names or self.names.isdisjoint(re.findall(r"\w+", path.read_bytes().decode("latin-1"))):
            return content
        memo = cache.path(
            "notes", digest("runtime", content, [cache.file_digest(Path(one)) for one in self.archives])
        )
        if (known := load(memo, str)) and cache.object_path(known).exists():
            return known
        with cache.scratch() as scratch:
            whole, names = scratch / "unit.o", scratch / "names"
            if not process.run([tool("ld"), "-r", "-o", whole, path, *self.archives]).ok:
                return content  # the real link will say what is wrong with it
            # Each object keeps its copy to itself, so the oracle's objects go on using the oracle's routines.
            added = _defined(self.candidate.arch, whole) - _defined(self.candidate.arch, path)
            names.write_text("".join(f"{name}\n" for name in added))
            if added:
                process.output_of([tool("objcopy"), f"--localize-symbols={names}", whole])
            store(memo, linked := cache.keep_object(whole) if added else content)
        return linked


def find_runtime(candidate: Candidate) -> Runtime:
    """Ask both compilers for their runtime archives, and give what only the candidate has."""
    oracle_paths = _archives(candidate.oracle)
    archives = tuple(path for path in _archives(tuple(candidate.argv([]))) if path not in oracle_paths)
    names = {name for path in archives for name in _defined(candidate.arch, path)}
    names -= {name for path in oracle_paths if names for name in _defined(candidate.arch, path)}
    return Runtime(candidate, archives, frozenset(names))


def _archives(compiler: tuple[str, ...]) -> list[str]:
    """Ask a compiler for the paths of its runtime archives."""
    for option in _ARCHIVE_OPTIONS:
        answer = process.run([*compiler, option], timeout=30)
        paths = [os.path.realpath(path) for path in re.findall(r"^\s*(/.*\.a)$", answer.output, re.M)]
        if answer.ok and (found := list(filter(os.path.isfile, paths))):
            return found
    return []


def _defined(arch: Architecture, path: Path | str) -> set[str]:
    return {one.name for one in parse_symbols(list_symbols(arch, path).output, "ABCDGRSTVW")}
