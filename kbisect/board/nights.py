"""Reads the nights and source maps on the board, and records what one night showed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from kbisect.base.files import digest
from kbisect.board.client import BoardClient
from kbisect.board.format import MAPS, NIGHTS, upgraded
from kbisect.board.lifecycle import Failure, Pass, Transition, advance
from kbisect.board.snapshot import Board, Edit, Files, Record, closing_files, decoded, finding_files
from kbisect.model.night import Night, SourceMap


@dataclass
class History:
    """The recorded nights, oldest first, and the latest source map of each arch and config."""

    nights: list[Night] = field(default_factory=list)
    maps: dict[tuple[str, str], SourceMap] = field(default_factory=dict)


def night_file(night: Night) -> Files:
    # The digest keeps two machines that finish the same night from overwriting each other.
    return {f"{NIGHTS}/{night.number:05}-{digest(night)[:8]}.json": night}


def map_file(source_map: SourceMap) -> Files:
    name = re.sub(r"[^\w+@-]", "_", f"{source_map.arch}-{source_map.config}", flags=re.A)[:120]
    return {f"{MAPS}/{name}.json": source_map}


def read_history(client: BoardClient) -> History:
    files = upgraded(client.branch.read((NIGHTS, MAPS)))
    nights = sorted(_decode_all(client, files, NIGHTS, Night), key=lambda night: (night.number, night.time))
    return History(
        nights, {(found.arch, found.config): found for found in _decode_all(client, files, MAPS, SourceMap)}
    )


def _decode_all(
    client: BoardClient, files: Mapping[str, bytes], folder: str, shape: type[Record]
) -> list[Record]:
    found = []
    for path, content in files.items():
        if path.startswith(folder):
            if record := decoded(content, shape):
                found.append(record)
            else:
                client.tell(f"skipped a damaged file on the board: {path}")
    return found


@dataclass
class NightResults:
    """What one night's tests showed, before it is compared with the board."""

    failures: list[Failure] = field(default_factory=list)
    passes: list[Pass] = field(default_factory=list)
    hidden: set[str] = field(default_factory=set)  # still failing, though the hunt could not show it
    maps: list[SourceMap] = field(default_factory=list)


@dataclass(frozen=True)
class NightRecord:
    """A night with its findings sorted into groups, and the edit that stores it."""

    night: Night
    edit: Edit
    left_open: Mapping[str, str]  # findings that pass, and why that did not close them


def record_night(board: Board, night: Night, results: NightResults) -> NightRecord:
    """Compare a night's results with the board, and give the edit that stores them. Nothing is pushed."""
    hidden = results.hidden - {failure.finding.id for failure in results.failures}
    groups: dict[str, list[str]] = {"new": [], "regressed": [], "fixed": [], "open": sorted(hidden)}
    files: Files = {}
    left_open = {}
    for failure in sorted(results.failures, key=lambda failure: failure.finding.id):
        stored = board.findings.get(failure.finding.id)
        step = advance(stored, failure)
        groups[_group(step)].append(failure.finding.id)
        if step.finding and (not stored or failure.standing.may_change(stored)):
            files |= finding_files([step.finding.but(last_night="open")])
    for passed in sorted(results.passes, key=lambda passed: passed.before.id):
        stored = board.findings.get(passed.before.id)
        step = advance(stored, passed, board.owner(stored) if stored else None)
        if step.refusal:
            left_open[passed.before.id] = step.refusal
        elif closed := step.finding or stored:
            groups["fixed"].append(closed.id)
            files |= closing_files(closed.but(last_night="fixed"))
    night = msgspec.structs.replace(night, **groups)
    files |= night_file(night)
    for source_map in results.maps:
        files |= map_file(source_map)
    counts = ", ".join(f"{len(names)} {group}" for group, names in groups.items())
    return NightRecord(night, Edit(f"night {night.number}: {counts}", files), left_open)


def _group(step: Transition) -> str:
    """Give the night's group for a failure: "new", "regressed" or "open".

    A night compares with the night before, so what an agent found or reopened since is still news.
    """
    if step.news != "known" or not step.finding:
        return "open" if step.news == "stale" else step.news
    if step.finding.last_night == "open":
        return "open"
    return "regressed" if step.finding.fixed_at else "new"
