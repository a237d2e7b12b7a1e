"""What the board remembers of each night. These are released formats: add fields, change none."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import msgspec

from kbisect.base.files import digest
from kbisect.board.snapshot import Files, Versioned, refuse_newer
from kbisect.board.team import Team
from kbisect.model.finding import SCHEMA, Commit, Context

NIGHTS = "kbisect/nights"
MAPS = "kbisect/maps"

T = TypeVar("T")
UnitState = Literal["passed", "never-ran", "failing", "not-tested"]


class TargetResult(msgspec.Struct, frozen=True, kw_only=True):
    """One target on one night."""

    arch: str
    config: str
    kernel: str = ""
    trouble: str = ""  # why it could not decide
    units: int = 0
    built: int = 0  # compiled by the candidate, and not just the oracle's object again
    booted: int = 0  # in a mix that passed
    ran: int = 0
    compiles: int = 0
    probes: int = 0
    extra_probes: int = 0

    @property
    def subject(self) -> str:
        return Context(self.kernel, self.config, "").subject


class Night(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    number: int
    time: str
    commit: Commit = ""
    subject: str = ""
    targets: list[TargetResult] = []
    new: list[str] = []
    regressed: list[str] = []
    fixed: list[str] = []
    open: list[str] = []

    def totals(self, unfixed: Collection[str]) -> dict[str, int]:
        """For every output alike. With it, the groups account for each finding that is not fixed."""
        counts = {group: len(names) for group, names in self.groups.items()}
        others = len(set(unfixed).difference(*self.groups.values()))
        return counts | ({"left as they were": others} if others else {})

    @property
    def groups(self) -> dict[str, list[str]]:
        return {"regressed": self.regressed, "new": self.new, "fixed": self.fixed, "open": self.open}


class SourceMap(msgspec.Struct, frozen=True, kw_only=True):
    """Only the latest is kept for each target; git has the rest."""

    schema: int = SCHEMA
    arch: str
    config: str
    units: dict[str, UnitState]


@dataclass
class History:
    nights: list[Night] = field(default_factory=list)
    maps: dict[tuple[str, str], SourceMap] = field(default_factory=dict)


def night_file(night: Night) -> Files:
    # The digest keeps two machines that finish the same night from overwriting each other.
    return {f"{NIGHTS}/{night.number:05}-{digest(night)[:8]}.json": night}


def map_file(source_map: SourceMap) -> Files:
    name = re.sub(r"[^\w+@-]", "_", f"{source_map.arch}-{source_map.config}", flags=re.A)[:120]
    return {f"{MAPS}/{name}.json": source_map}


def read_history(team: Team) -> History:
    files = team.branch.read((NIGHTS, MAPS))
    nights = sorted(_decode_all(team, files, NIGHTS, Night), key=lambda night: (night.number, night.time))
    return History(
        nights, {(found.arch, found.config): found for found in _decode_all(team, files, MAPS, SourceMap)}
    )


def _decode_all(team: Team, files: Mapping[str, bytes], folder: str, shape: type[T]) -> list[T]:
    found = []
    for path, content in files.items():
        if path.startswith(folder):
            try:
                refuse_newer(msgspec.json.decode(content, type=Versioned).schema, path)
                found.append(msgspec.json.decode(content, type=shape))
            except (ValueError, msgspec.DecodeError, RecursionError):
                team.tell(f"skipped a damaged file on the board: {path}")
    return found
