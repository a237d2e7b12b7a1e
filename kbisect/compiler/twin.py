"""Builds a unit's twin: the oracle's code, made so that each function can stand in for the candidate's."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kbisect.base import process
from kbisect.base.trouble import raise_if_machine_fault
from kbisect.binary.disassembly import stem
from kbisect.binary.objfile import FUNC, OBJECT, Object
from kbisect.binary.splice import CannotSplit, Twin
from kbisect.compiler.candidate import Candidate
from kbisect.compiler.messages import compile_errors
from kbisect.compiler.profile import choose_profile
from kbisect.model.unit import Command

RETRIES = 6
OTHER_LEVELS = ("-O2", "-Os", "-O3", "-O1")
# These refuse the trailer, cut the list of errors short, or change its form.
_ABOUT_DIAGNOSTICS = re.compile(
    r"-(Werror|Wfatal-errors|-?pedantic|f(no-)?(diagnostics-|color-diagnostics|show-column|caret-diagnostics)"
    r"|f(max-errors|error-limit|message-length)=)"
)
_DEFINED = re.compile(r"^\s*\.type\s+([\w.$]+), ?[@%](function|object|tls_object)", re.M)
_INLINE_ASSEMBLY = re.compile(
    r'^\s*(?:#|//|@) ?(?:APP|\d+ "[^"]*" 1)$(.*?)^\s*(?:#|//|@) ?(?:NO_APP|0 "" 2)$', re.M | re.S
)
# A variable that holds the addresses of labels, for a computed goto. It belongs with its function's code.
_TABLE_OF_LABELS = re.compile(
    r"^([A-Za-z_][\w.$]*):.*\n(?:\s*\.(?:zero|quad|long|[xd]?word|\dbyte)\s.*\n)*?"
    r"\s*\.(?:quad|long|[xd]?word|\dbyte)\s+\.L(?:tmp)?\d+\b",
    re.M,
)

# A static that starts as zero. In this form it cannot be made weak, so the twin would keep its own copy.
_LOCAL_COMMON = re.compile(r"^\s*\.local\s+([\w.$]+).*\n\s*\.comm\s+\1, ?(\d+), ?(\d+).*", re.M)
_AS_A_DEFINITION = (
    r".pushsection .bss\n.balign \3\n.type \1, %object\n.size \1, \2\n\1: .zero \2\n.popsection"
)

# GCC stops at the first always_inline function that it cannot inline. This macro reports them all at once.
_INLINE_CHECK = """
#if defined KBISECT_TWIN && __GNUC__ >= 9
#define KBISECT_VET(name) _Static_assert(!__builtin_has_attribute(name, always_inline), "");
#else
#define KBISECT_VET(name)
#endif"""


def standalone_names(source: Object) -> set[str]:
    """Give the names of an object's functions, as in the source, and of its variables."""
    return {*map(stem, source.defined(FUNC)), *source.defined(OBJECT)}


def standalone_command(
    command: Command, names: Sequence[str], folder: Path, may_inline: bool = False
) -> Command:
    """Give a command for a copy of the unit in which each of `names` is emitted whole, under its own name.

    The copy is written in `folder`, and ends with a trailer that declares these functions and variables.
    With `may_inline`, their callers may still inline them.
    """
    source, attributes = command.folder / command.source, "used" if may_inline else "used, noipa"
    trailer = [
        *(
            f"KBISECT_VET({name}) extern __typeof__({name}) {name} __attribute__(({attributes}));"
            for name in names
        ),
        # Some of the names lie in sections that the kernel's link discards, so this array must be discarded.
        'static const volatile void *const kbisect_kept[] __attribute__((used, section(".discard.k"))) = {0,',
        *(f"(const volatile void *)&{name}," for name in names),
        "};",
    ]
    copy = folder / command.unit.removesuffix(Path(command.unit).name) / source.name
    copy.parent.mkdir(parents=True, exist_ok=True)
    first = b'#line 1 "%s"\n' % os.fsencode(command.source)
    last = "\n".join([_INLINE_CHECK, '#line 1 "kbisect-trailer"', *trailer, ""]).encode()
    copy.write_bytes(first + source.read_bytes().removeprefix(b"\xef\xbb\xbf") + last)
    flags = [flag for flag in command.flags if not _ABOUT_DIAGNOSTICS.match(flag)]
    return replace(command, flags=["-iquote", str(source.parent), *flags, "-w"], source=str(copy))


@dataclass(frozen=True)
class TwinMaker:
    """Builds twins of one unit with the oracle, in a scratch folder."""

    candidate: Candidate  # only its oracle and its timeout are used
    command: Command
    folder: Path
    may_inline: bool = False

    def alone(self, names: Collection[str], *flags: str) -> tuple[Twin, list[str]]:
        """Build a twin in which each of `names` stands alone, and give it with the names that it kept.

        A name is dropped if the source does not have it, or if it cannot be compiled on its own.
        """
        wanted = sorted(name for name in names if re.fullmatch(r"[A-Za-z_]\w*", name))
        for _ in range(RETRIES):
            result = self._to_assembly(
                standalone_command(self.command, wanted, self.folder, self.may_inline),
                "-DKBISECT_TWIN",
                *flags,
            )
            if result.ok:
                return self._assemble(), wanted
            # Drop the names that the errors point at. Such a name is defined only in assembly, must be
            # inlined, or needs a constant from its caller.
            lines = set(
                map(int, re.findall(r"kbisect-trailer:(\d+):\d+: (?:error|note: in exp)", result.output))
            )
            named = set(re.findall(r"(?:In function|inlined from) '(\w+)", result.output))
            fewer = [
                name
                for place, name in enumerate(wanted, 1)
                if name not in named and lines.isdisjoint((place, len(wanted) + 1 + place))
            ]
            if fewer == wanted:
                break
            wanted = fewer
        raise CannotSplit(f"the oracle cannot compile its functions apart ({_first_error(result)})")

    def alike(self, functions: Collection[str], likely_levels: Sequence[str]) -> Twin | None:
        """Build a twin with exactly these functions and clones; None if no optimization level gives them.

        A GCC that makes the same clones gives them the same arguments.
        """
        own = [flag for flag in self.command.for_oracle(self.candidate.oracle) if flag.startswith("-O")][
            -1:
        ] or ["-O0"]
        for level in dict.fromkeys((*likely_levels, *own, *OTHER_LEVELS)):
            if self._to_assembly(self.command, level).ok:
                defined = _DEFINED.findall(self._assembly.read_text(errors="replace"))
                if {name for name, kind in defined if kind == "function"} == set(functions):
                    return replace(self._assemble(), has_the_same_clones=True)
        return None

    def words_in_inline_assembly(self) -> list[str]:
        """Give the names that the source's own assembly mentions, in the latest twin."""
        blocks = _INLINE_ASSEMBLY.findall(self._assembly.read_text(errors="replace"))
        return sorted({word for block in blocks for word in re.findall(r"(?<![\w.])[A-Za-z_]\w*", block)})

    @property
    def _assembly(self) -> Path:
        return self.folder / "twin.s"

    def _to_assembly(self, command: Command, *flags: str) -> process.Result:
        oracle = self.candidate.oracle
        argv = [*command.for_oracle(oracle), *choose_profile(None, oracle).stand_alone, *flags]
        return self._run([*argv, "-w", "-S", "-o", self._assembly, command.source])

    def _assemble(self) -> Twin:
        """Assemble the twin with its functions and variables made weak, and run the build's tool on it."""
        text, path = self._assembly.read_text(errors="surrogateescape"), self.folder / "twin.o"
        text = _LOCAL_COMMON.sub(_AS_A_DEFINITION, text)
        names = (name for name, _ in _DEFINED.findall(text) if ".cold" not in name and name[0] != ".")
        own = set(_TABLE_OF_LABELS.findall(text))
        weak = "".join(f"\t.weak {name}\n" for name in dict.fromkeys(names) if name not in own)
        self._assembly.write_text(text + weak, errors="surrogateescape")
        result = self._run([*self.candidate.oracle_argv(self.command), "-c", "-o", path, self._assembly])
        added: set[str] = set()
        if result.ok and self.command.tail:
            before = {section.name for section in Object.read(path).sections}
            result = self._run(["/bin/sh", "-c", self.command.tail, "sh", path])
            added = {section.name for section in Object.read(path).sections} - before
        if not result.ok:
            raise CannotSplit(f"the oracle cannot assemble its functions apart ({_first_error(result)})")
        return Twin(path, frozenset(re.findall(r"^\s*\.set\s+([\w.$]+),", text, re.M)), frozenset(added))

    def _run(self, argv: Sequence[str | Path]) -> process.Result:
        env = self.command.environment | {"TMPDIR": str(self.folder)}
        timeout = self.candidate.timeout
        result = process.run(argv, cwd=self.command.folder, env=env, timeout=timeout, limit=64 << 20)
        if not result.ok:
            raise_if_machine_fault(result, self.folder, f"compiling {self.command.unit}")
        return result


def _first_error(result: process.Result) -> str:
    return compile_errors(result.output)[0].text
