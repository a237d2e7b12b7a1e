"""Writes the report's three files: the HTML page, the JUnit XML and the Markdown summary."""

from pathlib import Path

from kbisect.base.files import write_atomically
from kbisect.board.client import BoardClient
from kbisect.board.nights import read_history
from kbisect.model.night import Night
from kbisect.report.html import render_html
from kbisect.report.junit import render_junit
from kbisect.report.markdown import render_markdown


def write_report(client: BoardClient, folder: Path, tonight: Night | None = None) -> Path:
    """Write the report into the folder, and give the HTML page's path.

    `tonight` is shown even if it ran out of time and was not recorded.
    """
    board, history = client.read(), read_history(client)
    if tonight and tonight not in history.nights:
        history.nights.append(tonight)
    latest = history.nights[-1] if history.nights else None
    write_atomically(folder / "index.html", render_html(board, history))
    write_atomically(folder / "junit.xml", render_junit(board, latest))
    write_atomically(folder / "summary.md", render_markdown(board, latest))
    return folder / "index.html"
