"""A finding, as it is shown, published and stored. This is a released format: add fields, change none."""

import hashlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Annotated, Literal

import msgspec

SCHEMA = 1
LINUX = "linux"
FLAW = "bad object: "  # starts the signature of what an object check finds
WRONG_SIZE = f"{FLAW}a global variable has the wrong size"
# Ends the workload in the context of what an earlier release has no check for. It cannot match that, or it
# would call the finding fixed.
_CHECKED = " and newer checks"

Id = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9][a-z0-9_-]{0,79}\Z")]
Commit = Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{40,64})?\Z")]
Kind = Literal["compile", "link", "crash", "hang", "warning", "wrong-result"]
Nature = Literal["plain", "cumulative", "mix-only", "flaky"]
Narrowed = Literal["", "function", "data", "unit"]  # "" until it is tried


class Context(msgspec.Struct, frozen=True, omit_defaults=True):
    """Labels for what a finding failed under. They are compared, and never run."""

    kernel: str
    config: str
    workload: str
    # An earlier release stored neither of these. None matches anything.
    config_off: str | None = None  # the options that the candidate's profile turned off
    test_script: str | None = None  # a digest of the scripts that --test names

    @property
    def subject(self) -> str:
        """A project's name stands in a kernel's place, where an earlier release cannot match it."""
        project = re.match(r"(\S+) \(project\b", self.kernel)
        return project[1] if project else LINUX

    @property
    def basics(self) -> "Context":
        return Context(self.kernel, self.config, self.workload.removesuffix(_CHECKED))

    def with_newer_checks(self) -> "Context":
        return msgspec.structs.replace(self, workload=self.basics.workload + _CHECKED)

    def matches(self, other: "Context") -> bool:
        optional = ((self.config_off, other.config_off), (self.test_script, other.test_script))
        return self.basics == other.basics and all(None in pair or pair[0] == pair[1] for pair in optional)

    def __str__(self) -> str:
        off = f" without {self.config_off}" if self.config_off else ""
        script = f" with the test script {self.test_script}" if self.test_script else ""
        if self.subject != LINUX:
            return f"{self.kernel}, build {self.config}, test {self.workload}{script}"
        return f"Linux {self.kernel}, config {self.config}{off}, {self.basics.workload} workload{script}"


class Sighting(msgspec.Struct, frozen=True):
    context: Context
    units: list[str]
    # For a compile error: the file and line of each unit's error, to tell a later one from an earlier one.
    positions: dict[str, tuple[str, int]] = {}
    builder: str = ""  # one that is known to show it; "" for the subject's own build

    def merged_with(self, fresh: "Sighting") -> "Sighting":
        return Sighting(
            self.context if fresh.context == fresh.context.basics else fresh.context,
            sorted({*self.units, *fresh.units}),
            self.positions | fresh.positions,
            self.builder if self.builder == fresh.builder else "",
        )


class Note(msgspec.Struct, frozen=True):
    time: str
    author: str
    text: str


class Mark(msgspec.Struct, frozen=True, omit_defaults=True):
    """Evidence that names one bug. Findings with the same key have the same cause."""

    key: str
    evidence: str  # one line
    # What other objects with the bug would show: a mnemonic, or the name of a section.
    instruction: str = ""
    section: str = ""


class Kinship(msgspec.Struct, frozen=True, kw_only=True):
    """What ties a finding to others. The board keeps it apart, where an earlier release cannot drop it."""

    schema: int = SCHEMA
    order: int = 0  # in which it came to the board
    examined: str | None = None  # the signature that the finding had when the marks were looked for
    early: Mark | None = None  # known before it is published
    late: Mark | None = None  # known once it is explained
    # The word of people and agents, which no evidence overrules.
    merged: str = ""  # a key
    is_split: bool = False
    ruling: str = ""  # who said so
    is_deferred: bool = False

    def but(self, **changes: object) -> "Kinship":
        return msgspec.structs.replace(self, **changes)

    def merged_with(self, fresh: "Kinship") -> "Kinship":
        keys = [(one.examined, one.early and one.early.key) for one in (self, fresh)]
        if fresh.examined is None or keys[0] == keys[1]:
            return self
        return self.but(examined=fresh.examined, early=fresh.early, late=None)


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    id: Id
    subject: str = LINUX
    arch: str
    kind: Kind
    title: str
    units: Annotated[list[str], msgspec.Meta(min_length=1)]
    sources: Annotated[list[str], msgspec.Meta(min_length=1)]
    together: bool = False
    nature: Nature = "plain"
    failure_rate: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    signature: str = ""  # the normalized message, or the symptom
    sightings: list[Sighting] = []
    functions: list[str] = []  # sorted, as in the source
    narrowed: Narrowed = ""
    kin: Kinship = Kinship()
    cures: list[str] = []
    curing_pass: str = ""  # if exactly one pass cures it
    console: str = ""  # short excerpts, for the report
    disassembly: str = ""
    follows: str = ""  # the id of the error that was hiding this one

    # The command and profile that found it, in each spelling. Without a kbisect.toml, that is the team's.
    found_with: list[str] = []

    fixed: bool = False
    relapses: int = 0
    found_at: str = ""
    fixed_at: str = ""
    found_commit: Commit = ""
    fixed_commit: Commit = ""
    blamed_commit: Commit = ""
    blamed_subject: str = ""
    last_night: Literal["", "open", "fixed"] = ""
    notes: list[Note] = []

    @property
    def is_build_error(self) -> bool:
        return self.kind in ("compile", "link")

    @property
    def check(self) -> str:
        """The workload's check whose result it is, if any."""
        named = re.fullmatch(r"check (.+) (failed|never reported)", self.signature)
        return named[1] if named and self.kind == "wrong-result" else ""

    @property
    def is_flaw(self) -> bool:
        """An object check found it. Its units compile, and go into mixes like any others."""
        return self.kind == "compile" and self.signature.startswith(FLAW)

    @property
    def marks(self) -> list[Mark]:
        return [mark for mark in (self.kin.early, self.kin.late) if mark]

    @property
    def blame_is_proven(self) -> bool:
        """The doubt is part of the subject, so that every release shows it and none drops it."""
        return bool(self.blamed_commit) and not re.search(r"; or one of \d+ before it", self.blamed_subject)

    def but(self, **changes: object) -> "Finding":
        return msgspec.structs.replace(self, **changes)

    def unexplained(self) -> "Finding":
        """For when it may be another bug's doing. What people said of its cause stays."""
        kin = self.kin.but(examined=None, early=None, late=None)
        return self.but(functions=[], narrowed="", cures=[], curing_pass="", kin=kin)

    def numbered(self, order: int) -> "Finding":
        return self.but(kin=self.kin.but(order=order))

    def merged_with(self, fresh: "Finding") -> "Finding":
        """This stored finding, with what a new sighting of it adds."""
        sightings = list(self.sightings)
        for seen in fresh.sightings:
            place = next((i for i, old in enumerate(sightings) if old.context.matches(seen.context)), None)
            if place is None:
                sightings.append(seen)
            else:
                sightings[place] = sightings[place].merged_with(seen)
        merged = self.but(
            units=sorted({*self.units, *fresh.units}),
            sources=sorted({*self.sources, *fresh.sources}),
            sightings=sightings,
            follows=self.follows or fresh.follows,
            nature=fresh.nature if self.nature == "plain" else self.nature,
            failure_rate=min(self.failure_rate, fresh.failure_rate),
        )
        if self.signature != fresh.signature:
            merged = merged.unexplained()
        merged = merged.but(kin=merged.kin.merged_with(fresh.kin))
        if fresh.narrowed:
            kin = merged.kin.but(late=fresh.kin.late)
            merged = merged.but(functions=fresh.functions, narrowed=fresh.narrowed, kin=kin)
        described = ("kind", "title", "signature", "cures", "curing_pass", "console", "disassembly")
        if self.signature != fresh.signature:
            return merged.but(**{name: getattr(fresh, name) for name in described})
        # While the symptom holds, finding it again changes nothing. What its bundle shows may come later.
        missing = [
            name
            for name in described
            if not getattr(self, name) and (name != "curing_pass" or not self.cures)
        ]
        return merged.but(**{name: getattr(fresh, name) for name in missing})


def _id(arch: str, subject: str, name: str, text: str) -> str:
    start = arch if subject == LINUX else f"{arch}-{re.sub(r'[^a-z0-9_-]', '_', subject.lower())[:36]}"
    whole = arch if subject == LINUX else f"{arch} {subject}"
    return f"{start}-{name}-{hashlib.sha256(f'{whole} {text}'.encode()).hexdigest()[:8]}"


def id_for_units(arch: str, units: Iterable[str], subject: str = LINUX) -> str:
    ordered = sorted(units)
    stem = PurePosixPath(ordered[0]).stem.lower().removesuffix("" if subject == LINUX else ".c")
    return _id(arch, subject, re.sub(r"[^a-z0-9_]", "_", stem)[:24], " ".join(ordered))


def id_for_message(arch: str, kind: str, message: str, subject: str = LINUX) -> str:
    return _id(arch, subject, kind, message)


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_timestamp(text: str) -> float | None:
    try:
        return datetime.strptime(text, "%Y-%m-%dT%H:%M:%SZ").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
