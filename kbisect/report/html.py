"""Renders the report as one self-contained page, which loads no script, font or image from elsewhere."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from jinja2 import Environment, StrictUndefined, Template

from kbisect.base.text import printable
from kbisect.board.nights import History
from kbisect.board.snapshot import Board
from kbisect.model.night import Night, SourceMap, TargetResult

SHOWN_NIGHTS = 60
SHOWN_FIXED = 50
SMALLEST_FOLDER = 12  # units; a smaller folder is drawn with its parent


@dataclass(frozen=True)
class Point:
    """One night on a target's chart, with the shares of its units that were built and booted."""

    x: float  # 0 to 1, oldest to newest
    night: Night
    built: float
    booted: float


@dataclass(frozen=True)
class Panel:
    """One target's part of the page: its chart over the nights, and its units' states by folder."""

    target: TargetResult  # the latest that decided, if any did
    trouble: str
    points: list[Point]
    folders: dict[str, dict[str, str]]
    states: Counter[str]


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))


def render_html(board: Board, history: History) -> str:
    night = history.nights[-1] if history.nights else None
    news = {name: group for group in ("new", "regressed") for name in (night.groups[group] if night else ())}
    fixed = sorted(
        (finding for finding in board.findings.values() if finding.fixed), key=lambda f: f.fixed_at
    )
    unfixed = sorted(board.unfixed(), key=lambda finding: (finding.id not in news, finding.id))
    culprits = {
        (finding.arch, finding.subject, unit): finding.id for finding in unfixed for unit in finding.units
    }
    totals = night.totals([finding.id for finding in unfixed]) if night else {}
    page = _template().render(
        board=board, night=night, news=news, totals=totals, panels=_panels(history), culprits=culprits,
        unfixed=unfixed, causes=board.causes(unfixed), fixed=fixed[::-1][:SHOWN_FIXED],
        fixed_count=len(fixed),
    )  # fmt: skip
    return printable(page)


def _panels(history: History) -> list[Panel]:
    series: dict[tuple[str, str], list[tuple[Night, TargetResult]]] = defaultdict(list)
    for night in history.nights[-SHOWN_NIGHTS:]:
        for target in night.targets:
            series[target.arch, target.config].append((night, target))
    panels = []
    for key, seen in series.items():
        decided = [(night, target) for night, target in seen if target.units > 0 and not target.trouble]
        points = [
            Point(
                index / (len(decided) - 1) if len(decided) > 1 else 1,
                night,
                t.built / t.units,
                t.booted / t.units,
            )
            for index, (night, t) in enumerate(decided)
        ]
        source_map = history.maps.get(key)
        states = Counter[str](source_map.units.values() if source_map else ())
        panels.append(
            Panel((decided or seen)[-1][1], seen[-1][1].trouble, points, _folders(source_map), states)
        )
    return panels


def _folders(source_map: SourceMap | None) -> dict[str, dict[str, str]]:
    """Group the units' states by folder, at most two levels deep."""
    units = source_map.units if source_map else {}
    parents = {unit: unit.split("/")[:-1] or ["."] for unit in units}
    sizes = Counter("/".join(parts[:2]) for parts in parents.values())
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for unit, parts in sorted(parents.items()):
        deeper = "/".join(parts[:2])
        folders[deeper if sizes[deeper] >= SMALLEST_FOLDER else parts[0]][unit] = units[unit]
    return dict(sorted(folders.items()))
