"""Opens the board that the settings name, or a local one."""

from pathlib import Path

from kbisect.base.files import digest
from kbisect.board.branch import Branch
from kbisect.board.claim import Tokens
from kbisect.board.client import BoardClient
from kbisect.board.git import ensure_repository
from kbisect.board.outbox import Outbox
from kbisect.settings.definition import Settings, parse_duration


def open_board(settings: Settings, *, tokens_in: Path | None = None) -> BoardClient:
    """Give a client for the board. To act for another agent, give that agent's .kbisect/ as `tokens_in`."""
    state, demo = settings.make_state(), settings.is_demo
    url = None if demo else settings.board
    home = state / "boards" / digest(url, demo, settings.board_branch)[:12]
    outbox = Outbox(home, adopts=bool(url))
    if not url:
        local = state / ("demo.git" if demo else "board.git")
        ensure_repository(local, "--bare")
        url = str(local)
    branch = Branch(url, settings.board_branch, home / "clone.git", settings.agent or "kbisect")
    return BoardClient(
        branch,
        Tokens((tokens_in or state) / home.relative_to(state) / "tokens", settings.agent),
        outbox,
        settings.agent,
        parse_duration(settings.lease, "lease"),
    )
