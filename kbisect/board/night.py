"""What a night's evidence does to the board: each finding's step, sorted into the night's groups. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from kbisect.board.history import map_file, night_file
from kbisect.board.lifecycle import Failure, Pass, Step, advance
from kbisect.board.snapshot import Board, Edit, Files, closing_files, finding_files
from kbisect.model.night import Night, SourceMap


@dataclass
class Evidence:
    failures: list[Failure] = field(default_factory=list)
    passes: list[Pass] = field(default_factory=list)
    hidden: set[str] = field(default_factory=set)  # still failing, though the hunt could not show it
    maps: list[SourceMap] = field(default_factory=list)


@dataclass(frozen=True)
class Recorded:
    night: Night
    edit: Edit
    left_open: Mapping[str, str]  # findings that pass, and why that did not close them


def record_night(board: Board, night: Night, evidence: Evidence) -> Recorded:
    hidden = evidence.hidden - {failure.finding.id for failure in evidence.failures}
    groups: dict[str, list[str]] = {"new": [], "regressed": [], "fixed": [], "open": sorted(hidden)}
    files: Files = {}
    left_open = {}
    for failure in sorted(evidence.failures, key=lambda failure: failure.finding.id):
        stored = board.findings.get(failure.finding.id)
        step = advance(stored, failure)
        groups[_group(step)].append(failure.finding.id)
        if step.finding and (not stored or failure.witness.may_change(stored)):
            files |= finding_files([step.finding.but(last_night="open")])
    for passed in sorted(evidence.passes, key=lambda passed: passed.before.id):
        stored = board.findings.get(passed.before.id)
        step = advance(stored, passed, board.owner(stored) if stored else None)
        if step.refusal:
            left_open[passed.before.id] = step.refusal
        elif closed := step.finding or stored:
            groups["fixed"].append(closed.id)
            files |= closing_files(closed.but(last_night="fixed"))
    night = msgspec.structs.replace(night, **groups)
    files |= night_file(night)
    for source_map in evidence.maps:
        files |= map_file(source_map)
    counts = ", ".join(f"{len(names)} {group}" for group, names in groups.items())
    return Recorded(night, Edit(f"night {night.number}: {counts}", files), left_open)


def _group(step: Step) -> str:
    """A night compares with the night before, so what an agent found or reopened since is still news."""
    if step.news != "known" or not step.finding:
        return "open" if step.news == "stale" else step.news
    if step.finding.last_night == "open":
        return "open"
    return "regressed" if step.finding.fixed_at else "new"
