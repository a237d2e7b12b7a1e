"""Keeps failures on disk until the board has them, so that no kill or outage loses one."""

from pathlib import Path

import msgspec

from kbisect.base.files import digest, load, pretty_json, write_atomically
from kbisect.board.format import MALFORMED, Raw, upgraded_finding
from kbisect.board.lifecycle import Failure
from kbisect.model.finding import BOARD_VERSION


class _Waiting(msgspec.Struct):
    """The stored form of one failure in the outbox."""

    failure: Failure
    schema: int = BOARD_VERSION


class Outbox:
    """The failures that wait to be published to one board.

    `home` is that board's local folder, and lies beside those of other boards. With `adopts`, the outbox also
    takes what waits for a board that never answered, whose URL was probably mistyped.
    """

    def __init__(self, home: Path, *, adopts: bool) -> None:
        self._home, self._adopts = home, adopts

    def add(self, failure: Failure) -> Path:
        finding = failure.finding
        path = self._home / "outbox" / f"{finding.id}.{digest(finding.but(found_at=''))}.json"
        write_atomically(path, pretty_json(_Waiting(failure)))
        return path

    def board_answered(self) -> None:
        """Record that this board exists, so that no other board adopts its failures."""
        if not _has_answered(self._home):
            write_atomically(self._home / "answered", "")

    def waiting(self) -> dict[Path, Failure]:
        """Give the failures that wait for this board, by path, oldest first."""
        paths = sorted(filter(self._owns, self._all()), key=_modified_at)
        return {path: failure for path in paths if (failure := _read(path))}

    def stuck(self) -> list[Path]:
        """Give the files that cannot be published, because they are damaged or wait for another board."""
        return [path for path in self._all() if not (self._owns(path) and _read(path)) and path.exists()]

    def _all(self) -> list[Path]:
        return list(self._home.parent.glob("*/outbox/[!.]*.json"))

    def _owns(self, path: Path) -> bool:
        home = path.parent.parent
        return home == self._home or (self._adopts and not _has_answered(home))


def _has_answered(home: Path) -> bool:
    return (home / "answered").exists() or (home / "clone.git/refs/kbisect/tip").exists()


def _modified_at(path: Path) -> int:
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
