"""Settings -> the board."""

from kbisect.base.files import digest
from kbisect.board.branch import Branch
from kbisect.board.git import ensure_repository
from kbisect.board.team import Team
from kbisect.workflows.settings import Settings, parse_duration


def open_team(settings: Settings) -> Team:
    state, demo = settings.make_state(), settings.is_demo
    url = None if demo else settings.board
    home = state / "boards" / digest(url, demo, settings.board_branch)[:12]
    if not url:
        local = state / ("demo.git" if demo else "board.git")
        ensure_repository(local, "--bare")
        url = str(local)
    branch = Branch(url, settings.board_branch, home / "clone.git", settings.agent or "kbisect")
    return Team(branch, home, settings.agent, parse_duration(settings.lease, "lease"))
