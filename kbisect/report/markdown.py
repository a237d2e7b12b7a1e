"""Renders a short Markdown summary for a CI job's page."""

import re

from kbisect.base.text import one_line, some
from kbisect.board.snapshot import Board
from kbisect.model.night import Night
from kbisect.report.terminal import since

MAX_ROWS = 20
_RULE = "|---|---|---|---|---|"  # under the head of either table


def _row(*cells: object) -> str:
    return (
        "| " + " | ".join(re.sub(r"([^\w ,/%-]|_)", _escaped, one_line(str(cell))) for cell in cells) + " |"
    )


def _escaped(match: re.Match[str]) -> str:
    """Escape one character, so that Markdown shows it as it is."""
    if match[0] in "<>&@":
        return f"&#{ord(match[0])};"
    return f"\\{match[0]}" if match[0].isascii() else match[0]


def render_markdown(board: Board, night: Night | None) -> str:
    unfixed = [finding.id for finding in board.unfixed()]
    groups = night.groups if night else {"open": unfixed}
    sizes = night.totals(unfixed) if night else {"open": len(unfixed)}
    totals = ", ".join(f"{number} {group}" for group, number in sizes.items())
    lines = [f"## kbisect{f' night {night.number}' if night else ''}: {totals}"]
    if night:
        lines += ["", "| arch | config | units | compile | boot |", _RULE]
        for target in night.targets:
            counts = (
                ("", "", f"could not decide: {target.trouble}")
                if target.trouble
                else (target.units, target.built, target.booted)
            )
            lines.append(_row(target.arch, target.config, *counts))
    rows = [
        _row(group, finding.id, some(finding.sources, 2), finding.title, since(finding))
        for group, names in groups.items()
        for finding in map(board.findings.get, names)
        if finding
    ]
    if rows:
        lines += ["", "| | id | file | reason | first bad commit |", _RULE, *rows[:MAX_ROWS]]
    if len(rows) > MAX_ROWS:
        lines += ["", f"And {len(rows) - MAX_ROWS} more in the HTML report."]
    return "\n".join(lines) + "\n"
