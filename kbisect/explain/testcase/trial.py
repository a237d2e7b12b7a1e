"""Tests one variant of a file that is being reduced: does its function still differ in the same way?"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from kbisect.base import process
from kbisect.binary.splice import CannotSplit
from kbisect.binary.symbols import list_symbols, parse_symbols
from kbisect.compiler.candidate import Candidate
from kbisect.compiler.compile import attempt
from kbisect.compiler.profile import choose_profile
from kbisect.compiler.references import ReferenceBuilder, reference_compilers
from kbisect.emulate.builds import Builds, Function
from kbisect.emulate.describe import simplified
from kbisect.emulate.errors import CannotCompare
from kbisect.emulate.machine import Trace
from kbisect.emulate.rediscover import kind_of, lines_that_ran, mismatches, values_of
from kbisect.emulate.trace import Mismatch
from kbisect.explain.compare.messages import RuntimeFor
from kbisect.explain.testcase.compose import Draft, compose
from kbisect.explain.testcase.errors import NoTestCase
from kbisect.explain.testcase.flags import split_flags
from kbisect.explain.testcase.order import open_orders
from kbisect.model.unit import Command

MOST_TRIED = 3  # the mismatches for which a `main` is attempted
# Each of these warnings is a sign of undefined behaviour, which a test case must not have.
UNDEFINED = (
    *("uninitialized", "unsequenced", "return-type", "return-stack-address", "invalid-noreturn"),
    *("null-dereference", "division-by-zero", "shift-count-overflow", "shift-count-negative"),
    *("implicit-function-declaration", "implicit-int"),
)
# These are signs of C that compilers read in different ways. An edit may add none.
_DOUBTFUL = (
    *("conditional-uninitialized", "int-conversion", "visibility", "array-bounds", "undefined-internal"),
    *("gnu-empty-struct", "missing-declarations", "excess-initializers", "strict-prototypes"),
    *("pointer-integer-compare", "conditional-type-mismatch", "incompatible-pointer-types"),
    "no-incompatible-pointer-types-discards-qualifiers",
)
_libc_names_by_oracle: dict[tuple[str, ...], frozenset[str]] = {}


@dataclass(frozen=True)
class Shown:
    """What is known of a variant whose function differs."""

    kind: str
    values: Mapping[str, int]  # the input that shows it
    warnings: Counter[str] | None = None  # None until the first variant has been tested
    lines_that_ran: frozenset[int] = frozenset()  # known only if its input was simplified
    draft: Draft | None = None
    why_no_draft: str = ""


def sound_compiler(candidate: Candidate, family: str) -> Candidate:
    """Give GCC or Clang in the form of a candidate, which translates the oracle's flags for it."""
    words = reference_compilers(candidate)[family]
    return replace(candidate, words=words, profile=choose_profile(None, words), files=(), identity="")


def warnings_in(candidate: Candidate, flags: Sequence[str], source: Path) -> Counter[str]:
    """Count Clang's warnings of the kinds that matter here."""
    wanted = ["-Wno-everything", *(f"-W{name}" for name in (*UNDEFINED, *_DOUBTFUL)), "-ferror-limit=0"]
    argv = [*sound_compiler(candidate, "clang").argv(flags), *wanted, "-fsyntax-only", source.name]
    said = process.run([word for word in argv if word != "-w"], cwd=source.parent, timeout=candidate.timeout)
    return Counter(re.findall(r"(?:warning|error): .* \[(?:-Werror,)?-W([\w-]+)\]$", said.output, re.M))


def _doubts_about(candidate: Candidate, flags: Sequence[str], source: Path) -> Counter[str]:
    return warnings_in(candidate, flags, source) + Counter(order=open_orders(source.read_text("latin-1")))


def _libc_names(candidate: Candidate) -> frozenset[str]:
    """Give the global names that the oracle's static C library defines. A worker lists them once."""
    if candidate.oracle not in _libc_names_by_oracle:
        path = process.run([*candidate.oracle, "-print-file-name=libc.a"]).output.strip()
        symbols = parse_symbols(list_symbols(candidate.arch, path).output, "ABCDGRSTVWi")
        _libc_names_by_oracle[candidate.oracle] = frozenset(one.name for one in symbols)
    return _libc_names_by_oracle[candidate.oracle]


@dataclass(frozen=True)
class Trial:
    """A job for a worker. Its result is what the variant shows, or else the reason why it is refused."""

    candidate: Candidate
    file_name: str
    function: str
    text: str  # with its flags
    before: Shown  # of the best variant so far
    effort: float = 1
    simplifies: bool = False  # make the input as plain as may be, which takes longer

    def run(self, runtime_for: RuntimeFor) -> Shown | str:
        cache, (flags, text) = self.candidate.cache, split_flags(self.text)
        with cache.scratch() as scratch:
            source, output = scratch / self.file_name, scratch / "candidate.o"
            source.write_text(text, "latin-1")
            command = Command("unit.o", scratch, flags, f"./{self.file_name}")
            references = ReferenceBuilder(
                self.candidate, command, [self.function], scratch, key="", reads_every_pointer=True
            )
            try:
                compiled, _ = attempt(self.candidate, replace(command, kept_at=references.leader()), output)
                if compiled.errors:
                    return f"the candidate does not compile it: {compiled.errors[0].text}"
                runtime = runtime_for(self.candidate, flags)
                with closing(Builds(runtime, output, references, cache, scratch)) as builds:
                    builds.prepare([self.function])
                    builds.machine.read_zeros()
                    libc = _libc_names(self.candidate)
                    write = partial(compose, text, provided=runtime.provided, libc=libc)
                    return self._search(
                        builds.function(self.function),
                        write,
                        partial(_doubts_about, self.candidate, flags, source),
                    )
            except (CannotCompare, CannotSplit) as error:
                return str(error)

    def _search(
        self,
        function: Function,
        write: Callable[[Function, Trace, Mismatch], Draft],
        count_warnings: Callable[[], Counter[str]],
    ) -> Shown | str:
        """Look for a mismatch of the same kind, and prefer one for which a `main` can be written."""
        shown, before = None, self.before
        for found in islice(mismatches(function, before.values, before.kind, self.effort), MOST_TRIED):
            warnings = shown.warnings if shown else count_warnings()
            if warnings and before.warnings is not None and (new := warnings - before.warnings):
                return f"it has a new doubt: {next(iter(new))}"
            for run in [simplified(function, *found), found] if self.simplifies else [found]:
                lines = lines_that_ran(function, *run) if self.simplifies and not shown else frozenset()
                fresh = Shown(kind_of(function, *run), values_of(function, run[0]), warnings, lines)
                try:
                    return replace(fresh, draft=write(function, *run))
                except NoTestCase as error:
                    shown = shown or replace(fresh, why_no_draft=str(error))
        if shown and before.draft:
            return shown.why_no_draft
        return shown or "its function does not differ in the same way"
