"""The nights and the maps, as files of the board."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from kbisect.base.files import digest
from kbisect.board.snapshot import Files, Versioned, refuse_newer
from kbisect.board.team import Team
from kbisect.model.night import Night, SourceMap

NIGHTS = "kbisect/nights"
MAPS = "kbisect/maps"

T = TypeVar("T")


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
