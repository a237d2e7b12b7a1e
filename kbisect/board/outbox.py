"""Failures on their way to the board. Each is saved here first, so that no kill or outage loses it."""

from pathlib import Path

import msgspec

from kbisect.base.files import digest, load, pretty_json, write_atomically
from kbisect.board.format import MALFORMED, Raw, upgraded_finding
from kbisect.board.lifecycle import Failure
from kbisect.model.finding import BOARD_VERSION


class _Waiting(msgspec.Struct):
    failure: Failure
    schema: int = BOARD_VERSION


class Outbox:
    def __init__(self, home: Path, *, adopts: bool) -> None:
        """`home` lies beside those of this folder's other boards.

        With `adopts`, it also has what waits for a board that never answered: its URL was mistyped.
        """
        self._home, self._adopts = home, adopts

    def add(self, failure: Failure) -> Path:
        finding = failure.finding
        path = self._home / "outbox" / f"{finding.id}.{digest(finding.but(found_at=''))}.json"
        write_atomically(path, pretty_json(_Waiting(failure)))
        return path

    def board_answered(self) -> None:
        if not _has_answered(self._home):
            write_atomically(self._home / "answered", "")

    def waiting(self) -> dict[Path, Failure]:
        """Oldest first."""
        paths = sorted(filter(self._is_ours, self._all()), key=_age)
        return {path: failure for path in paths if (failure := _read(path))}

    def stuck(self) -> list[Path]:
        """Those that are damaged, or wait for another board."""
        return [path for path in self._all() if not (self._is_ours(path) and _read(path)) and path.exists()]

    def _all(self) -> list[Path]:
        return list(self._home.parent.glob("*/outbox/[!.]*.json"))

    def _is_ours(self, path: Path) -> bool:
        home = path.parent.parent
        return home == self._home or (self._adopts and not _has_answered(home))


def _has_answered(home: Path) -> bool:
    return (home / "answered").exists() or (home / "clone.git/refs/kbisect/tip").exists()


def _age(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:  # another process has published it
        return 0


def _read(path: Path) -> Failure | None:
    raw = load(path, Raw) or {}
    failure = raw.get("failure") or {"finding": raw}  # the first release saved only the finding
    try:
        findings = {
            name: upgraded_finding(failure[name]) for name in ("finding", "before") if failure.get(name)
        }
        earlier = {"standing": failure["witness"]} if "witness" in failure else {}
        return msgspec.convert(failure | findings | earlier, Failure)
    except MALFORMED:
        return None
