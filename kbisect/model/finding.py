"""A finding, as it is shown, published and stored. This is a released format: add fields, change none."""

import hashlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Annotated, Literal

import msgspec

SCHEMA = 1

Id = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9][a-z0-9_-]{0,79}\Z")]
Commit = Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{40,64})?\Z")]
Kind = Literal["compile", "link", "crash", "hang", "warning", "wrong-result"]
Nature = Literal["plain", "cumulative", "mix-only", "flaky"]


class Context(msgspec.Struct, frozen=True):
    """Labels for what a finding failed under. They are compared, and never run."""

    kernel: str
    config: str
    workload: str

    def __str__(self) -> str:
        return f"Linux {self.kernel}, config {self.config}, {self.workload} workload"


class Sighting(msgspec.Struct, frozen=True):
    context: Context
    units: list[str]
    # For a compile error: the file and line of each unit's error, to tell a later one from an earlier one.
    positions: dict[str, tuple[str, int]] = {}


class Note(msgspec.Struct, frozen=True):
    time: str
    author: str
    text: str


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    id: Id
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
    cures: list[str] = []
    curing_pass: str = ""  # if exactly one pass cures it
    console: str = ""  # short excerpts, for the report
    disassembly: str = ""
    follows: str = ""  # the id of the error that was hiding this one

    fixed: bool = False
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

    def but(self, **changes: object) -> "Finding":
        return msgspec.structs.replace(self, **changes)

    def merged_with(self, fresh: "Finding") -> "Finding":
        """This stored finding, with what a new sighting of it adds."""
        sightings = {sighting.context: sighting for sighting in self.sightings}
        for sighting in fresh.sightings:
            old = sightings.get(sighting.context, sighting)
            units = sorted({*old.units, *sighting.units})
            sightings[sighting.context] = Sighting(
                sighting.context, units, old.positions | sighting.positions
            )
        merged = self.but(
            units=sorted({*self.units, *fresh.units}),
            sources=sorted({*self.sources, *fresh.sources}),
            sightings=list(sightings.values()),
            follows=self.follows or fresh.follows,
            nature=fresh.nature if self.nature == "plain" else self.nature,
            failure_rate=min(self.failure_rate, fresh.failure_rate),
        )
        # The description is kept while the symptom holds, so that finding it again changes nothing.
        if self.signature == fresh.signature and self.console:
            return merged
        described = ("kind", "title", "signature", "cures", "curing_pass", "console", "disassembly")
        return merged.but(**{name: getattr(fresh, name) for name in described})


def _id(arch: str, name: str, text: str) -> str:
    return f"{arch}-{name}-{hashlib.sha256(f'{arch} {text}'.encode()).hexdigest()[:8]}"


def id_for_units(arch: str, units: Iterable[str]) -> str:
    ordered = sorted(units)
    return _id(
        arch, re.sub(r"[^a-z0-9_]", "_", PurePosixPath(ordered[0]).stem.lower())[:24], " ".join(ordered)
    )


def id_for_message(arch: str, kind: str, message: str) -> str:
    return _id(arch, kind, message)


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_timestamp(text: str) -> float | None:
    try:
        return datetime.strptime(text, "%Y-%m-%dT%H:%M:%SZ").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None
