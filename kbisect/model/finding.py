"""Defines a finding as it is stored. A change to a stored field needs a step in board/format.py."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import reduce
from typing import Annotated, Literal

import msgspec

from kbisect.model.program import Program, Standing
from kbisect.model.record import Record
from kbisect.model.repair import Repair
from kbisect.model.sighting import LINUX, Sighting, with_sighting

BOARD_VERSION = 2  # of the board and of each record on it; board/format.py upgrades the earlier ones
FLAW = "bad object: "  # starts the signature of what an object check finds
WRONG_SIZE = f"{FLAW}a global variable has the wrong size"
OTHER_OPERANDS = "other operands"  # ends a kind of change that many different bugs make
OUTDATED = "its earlier test case passes now"  # starts the reason why it has none
STACK_OVERFLOW = re.compile(r"stack (guard|overflow|space)|corrupted stack", re.I)  # in a title
_VARYING = re.compile(r"\b0x[0-9a-f]+|\b(?=[a-f]*\d)[0-9a-f]{5,}\b|\d+\.\d+|\d+:\d\d:\d\d|(?<!\w)/\S+")

Id = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9][a-z0-9_-]{0,79}\Z")]
Commit = Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{40,64})?\Z")]
Kind = Literal["compile", "link", "crash", "hang", "warning", "wrong-result", "mismatch"]
Nature = Literal["plain", "cumulative", "mix-only", "flaky"]
Narrowed = Literal["", "function", "data", "unit"]  # "" until narrowing is tried


class Note(msgspec.Struct, frozen=True):
    """A remark that a person or an agent left on a finding."""

    time: str
    author: str
    text: str


class Evidence(msgspec.Struct, frozen=True, omit_defaults=True):
    """Evidence that names one bug. Findings with the same key have the same cause."""

    key: str
    description: str = msgspec.field(name="evidence")  # one line
    # What other objects with the bug would show: a mnemonic, or the name of a section.
    instruction: str = ""
    section: str = ""


class CauseLinks(Record, frozen=True, kw_only=True):
    """What ties a finding to the others of its cause."""

    schema: int = BOARD_VERSION
    order: int = 0  # the finding's place in the order of arrival on the board
    examined: str | None = None  # the signature that the finding had when evidence was looked for
    from_objects: Evidence | None = None  # known before it is published
    from_narrowing: list[Evidence] = []  # known once it is explained
    # Manual decisions by people and agents, which no evidence overrules.
    merged: str = ""  # the key shared by findings that were merged by hand
    is_split: bool = False
    ruling: str = ""  # says who merged or split it
    is_deferred: bool = False


class Symptom(msgspec.Struct, frozen=True, kw_only=True):
    """How a finding fails. It is replaced whole."""

    kind: Kind
    title: str
    signature: str
    console: str
    nature: Nature
    failure_rate: float


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    """What experiments showed of one symptom. It is replaced whole, and goes with that symptom."""

    examined: str | None = None
    from_objects: Evidence | None = None
    from_narrowing: list[Evidence] = []
    functions: list[str] = []
    narrowed: Narrowed = ""
    difference: str = ""
    traits: list[str] = []
    test_case: Standing = ""
    program: Program | None = None
    why_no_test_case: str = ""
    repair: Repair | None = None
    instructions: list[str] = []
    projects_bug: str = ""
    cures: list[str] = []
    curing_pass: str = ""
    disassembly: str = ""

    def is_replaced_by(self, fresh: "Explanation") -> bool:
        """Say whether a new explanation of the same symptom goes further, or points at another bug."""
        keys = [one.from_objects and one.from_objects.key for one in (self, fresh)]
        if fresh.narrowed or (
            fresh.examined is not None and self.examined is not None and keys[0] != keys[1]
        ):
            return True
        return self.points_elsewhere(fresh) or (not self.narrowed and fresh._depth > self._depth)

    def points_elsewhere(self, fresh: "Explanation") -> bool:
        """Say whether a new explanation has wholly other functions, or another repair."""
        has_moved = self.functions and fresh.functions and {*self.functions}.isdisjoint(fresh.functions)
        return bool(has_moved or (self.repair and fresh.repair and self.repair.name != fresh.repair.name))

    @property
    def _depth(self) -> tuple[bool, bool, bool]:
        """How far the explanation has got, in a form that can be compared."""
        return self.examined is not None, bool(self.repair), bool(self.disassembly)


class Finding(Record, frozen=True, kw_only=True):
    """A minimal mix that fails, or the units that share one compile or link error, with its history."""

    schema: int = BOARD_VERSION
    id: Id
    subject: str = LINUX
    arch: str
    kind: Kind
    title: str
    units: Annotated[list[str], msgspec.Meta(min_length=1)]
    sources: Annotated[list[str], msgspec.Meta(min_length=1)]
    is_flaw: bool = False  # an object check found it, so its units compile and go into mixes like any others
    together: bool = False  # its units fail only together, not each alone
    nature: Nature = "plain"
    failure_rate: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    signature: str = ""  # the normalized message, or the symptom
    sightings: list[Sighting] = []
    functions: list[str] = []  # sorted, as in the source
    narrowed: Narrowed = ""
    difference: str = ""  # one line on how the function fails in the emulator
    traits: list[str] = []  # of that difference, by which another is judged to be like it
    test_case: Standing = ""
    program: Program | None = None  # the test case. That of a fixed finding passed with the fix.
    why_no_test_case: str = ""
    repair: Repair | None = None
    instructions: list[str] = []  # the mnemonics in its functions, if it has no repair and no test case
    projects_bug: str = ""  # the reason why the bug is probably the project's
    links: CauseLinks = CauseLinks()
    cures: list[str] = []
    curing_pass: str = ""  # if exactly one pass cures it
    console: str = ""  # short excerpts, for the report
    disassembly: str = ""
    follows: str = ""  # the id of the error that was hiding this one

    # Each alias of the command and profile that found it. With no kbisect.toml, that is the team's compiler.
    found_with: list[str] = []
    found_by_outsider: bool = False  # the team's compiler has not been seen to fail

    fixed: bool = False
    relapses: int = 0
    found_at: str = ""
    fixed_at: str = ""
    found_commit: Commit = ""
    fixed_commit: Commit = ""
    blamed_commit: Commit = ""
    blamed_title: str = msgspec.field(default="", name="blamed_subject")  # of that commit
    untested_before: int = 0  # how many commits before that one may be the first bad one instead
    blamed_changes: list[str] = []  # the kinds of change that that commit made to its code
    last_night: Literal["", "open", "fixed"] = ""  # the state that the next nightly build compares with
    notes: list[Note] = []

    @property
    def is_build_error(self) -> bool:
        return self.kind in ("compile", "link")

    @property
    def is_mismatch(self) -> bool:
        """Whether its test case shows it, where the judge shows any other finding that compiles and links."""
        return self.kind == "mismatch"

    @property
    def check(self) -> str:
        """The name of the workload's check that failed or never reported, or ""."""
        named = re.fullmatch(r"check (.+) (failed|never reported)", self.signature)
        return named[1] if named and self.kind == "wrong-result" else ""

    @property
    def evidence(self) -> list[Evidence]:
        """All that proves its cause. Evidence from its objects rules out that of a bug that is also there."""
        links = self.links
        return [
            *([links.from_objects] if links.from_objects else self._from_experiments()),
            *links.from_narrowing,
        ]

    @property
    def specific_repair(self) -> str:
        """The name of its repair; "" if it has none, or one that mends many different bugs."""
        return self.repair.name if self.repair and self.repair.is_specific else ""

    def _from_experiments(self) -> Iterator[Evidence]:
        repair, program = self.repair, self.program
        if repair and repair.is_specific and repair.confirmed_by and repair.expression:
            said = f"the same repair ends each: {repair}"
            yield Evidence(f"repair {self.arch} {repair}", said, instruction=repair.instruction)
        # Findings with different repairs are different bugs, whatever else they share.
        mended = f"{self.arch} {self.specific_repair}"
        if program and program.form:
            said = "their test cases are the same but for names and constants"
            yield Evidence(f"test case {mended} {program.form}", said)
        [change] = self.blamed_changes if len(self.blamed_changes) == 1 else [OTHER_OPERANDS]
        if self.blame_is_proven and self.narrowed == "function" and not change.endswith(OTHER_OPERANDS):
            said = f"commit {self.blamed_commit[:12]} made the same change to each: {change}"
            yield Evidence(f"change {mended} {self.blamed_commit} {change}", said)

    @property
    def blame_is_proven(self) -> bool:
        return bool(self.blamed_commit) and not self.untested_before

    @property
    def blame_text(self) -> str:
        return with_doubt(self.blamed_title, self.untested_before)

    @property
    def symptom(self) -> Symptom:
        return msgspec.convert(self, Symptom, from_attributes=True)

    @property
    def symptom_key(self) -> tuple[str, str, str]:
        """A key that is equal for two findings that fail in the same way.

        All of a project's failing checks give one exit status, so there what the test said counts too.
        """
        is_judged = self.subject != LINUX and not (self.is_build_error or self.is_mismatch)
        said = _VARYING.sub("", self.title) if is_judged else ""
        return self.kind, self.signature, said

    def with_symptom(self, symptom: Symptom) -> "Finding":
        """Give a copy with another symptom, and without the old symptom's explanation and blame."""
        changed = self._unblamed().but(**msgspec.structs.asdict(symptom))
        return changed.with_explanation(Explanation())

    @property
    def explanation(self) -> Explanation:
        return msgspec.convert(msgspec.structs.asdict(self) | msgspec.structs.asdict(self.links), Explanation)

    def with_explanation(self, explanation: Explanation) -> "Finding":
        """Give a copy with another explanation. Manual merge, split and defer decisions are kept."""
        own = msgspec.structs.asdict(explanation)
        links = {name: own.pop(name) for name in CauseLinks.__struct_fields__ if name in own}
        return self.but(**own, links=self.links.but(**links))

    def after(self, stored: "Finding") -> "Finding":
        """Give this fresh failure with what explaining it can reuse of the stored finding."""
        is_the_same = not self.program and not stored.fixed and self.symptom_key == stored.symptom_key
        kept = stored if is_the_same else self
        return self.but(follows=stored.follows, program=kept.program, test_case=kept.test_case)

    def numbered(self, order: int) -> "Finding":
        """Give a copy with its place in the order of arrival on the board."""
        return self.but(links=self.links.but(order=order))

    def replaced_by(self, fresh: "Finding") -> "Finding":
        """Give the fresh finding, with only this one's history, notes and manual decisions."""
        kept = fresh.but(
            links=self.links,
            notes=self.notes,
            relapses=self.relapses,
            fixed_at=self.fixed_at,
            fixed_commit=self.fixed_commit,
        )
        return kept.with_explanation(fresh.explanation)

    def merged_with(self, fresh: "Finding") -> "Finding":
        """Give this stored finding with what a new sighting of it adds."""
        merged = self.but(
            units=sorted({*self.units, *fresh.units}),
            sources=sorted({*self.sources, *fresh.sources}),
            sightings=reduce(with_sighting, fresh.sightings, self.sightings),
            follows=self.follows or fresh.follows,
        )
        if self.symptom_key != fresh.symptom_key:
            return merged.with_symptom(fresh.symptom).with_explanation(fresh.explanation)
        merged = merged.but(
            console=self.console or fresh.console,
            nature=fresh.nature if self.nature == "plain" else self.nature,
            failure_rate=min(self.failure_rate, fresh.failure_rate),
        )
        is_newer = self.explanation.is_replaced_by(fresh.explanation)
        is_the_same = fresh.functions == self.functions and fresh.difference in ("", self.difference)
        if (
            self.program
            and is_the_same
            and not (fresh.program or fresh.why_no_test_case.startswith(OUTDATED))
        ):
            # It may only lack the tools, or the time.
            fresh = fresh.but(program=self.program, test_case=self.test_case, why_no_test_case="")
            fresh = fresh.but(repair=fresh.repair or self.program.repair, instructions=[])
        if not is_newer:
            return merged.but(repair=self.repair or fresh.repair, traits=self.traits or fresh.traits)
        is_other_bug = self.explanation.points_elsewhere(fresh.explanation)
        return (merged._unblamed() if is_other_bug else merged).with_explanation(fresh.explanation)

    def _unblamed(self) -> "Finding":
        return self.but(blamed_commit="", blamed_title="", untested_before=0, blamed_changes=[])


def with_doubt(commit_title: str, untested_before: int) -> str:
    """Give a blamed commit's title, with a caveat if untested commits before it may be at fault."""
    doubt = f"; or one of {untested_before} before it that were not tested"
    return commit_title + doubt if untested_before else commit_title


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_timestamp(text: str) -> float | None:
    try:
        return datetime.strptime(text, "%Y-%m-%dT%H:%M:%SZ").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
