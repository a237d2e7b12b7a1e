"""The board's files, and what they say at one moment. docs/formats.md describes them."""

import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec

from kbisect.base.errors import Undecided, UsageError
from kbisect.base.text import one_line
from kbisect.board.claim import HEADER, Claim
from kbisect.board.rewrite import BOM
from kbisect.model.finding import SCHEMA, Finding
from kbisect.toolchain.messages import VAGUE

FORMAT_FILE = "kbisect/format"
FINDINGS = "kbisect/findings"
TASKS = "current_tasks"
FOLDERS = (FORMAT_FILE, FINDINGS, TASKS)


Files = dict[str, msgspec.Struct | bytes | None]  # a record is written as JSON, and None deletes


@dataclass(frozen=True)
class Edit:
    message: str
    files: Files


def claim_path(finding_id: str) -> str:
    return f"{TASKS}/{finding_id}.txt"


def finding_path(finding_id: str) -> str:
    return f"{FINDINGS}/{finding_id}.json"


def finding_files(findings: Iterable[Finding]) -> Files:
    return {finding_path(finding.id): finding for finding in findings}


def closing_files(finding: Finding) -> Files:
    return finding_files([finding]) | {claim_path(finding.id): None}


def refuse_newer(version: int, path: str) -> None:
    if version > SCHEMA:
        raise UsageError(
            f"{path} on the board has format {version}, newer than this kbisect's; upgrade kbisect"
        )


class Versioned(msgspec.Struct):
    schema: int


@lru_cache(maxsize=1 << 16)
def _decode(content: bytes) -> Finding | int | None:
    """A finding, or failing that its format's version."""
    for shape in (Finding, Versioned):
        try:
            found = msgspec.json.decode(content.removeprefix(BOM), type=shape)
        except (ValueError, msgspec.DecodeError, RecursionError):
            continue
        assert isinstance(found, Finding | Versioned)
        return found if isinstance(found, Finding) and found.schema == SCHEMA else found.schema
    return None


@dataclass
class Board:
    findings: dict[str, Finding] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)  # expired ones too
    locks: dict[str, str] = field(
        default_factory=dict
    )  # each word of a hand-written lock, and the lock's name
    damaged: list[str] = field(default_factory=list)
    now: float = field(default_factory=time.time)

    @staticmethod
    def parse(files: Mapping[str, bytes]) -> "Board":
        board = Board()
        for path, content in files.items():
            folder, _, name = path.rpartition("/")
            if path == FORMAT_FILE:
                version = re.search(rb"\d{1,9}", content)
                refuse_newer(int(version[0]) if version else SCHEMA, path)
                board.damaged += [] if version else [path]
            elif folder == FINDINGS:
                found = _decode(content)
                refuse_newer(found if isinstance(found, int) else SCHEMA, path)
                if isinstance(found, Finding) and name == f"{found.id}.json":
                    board.findings[found.id] = found
                else:
                    board.damaged.append(path)
            elif folder.startswith(TASKS):
                board._add_task(path, name.removesuffix(".txt"), content)
        return board

    def _add_task(self, path: str, name: str, content: bytes) -> None:
        text = content.decode("utf-16" if content.startswith(b"\xff\xfe") else "utf-8-sig", errors="replace")
        if header := re.match(rf"{HEADER}: *(\d{{0,9}})", text):
            refuse_newer(int(header[1] or SCHEMA), path)
            if claim := Claim.parse(text):
                self.claims[name] = claim
            else:
                self.damaged.append(path)
                self.locks[name] = f"the damaged {one_line(path, 120)}"  # somebody may well be at work on it
            return
        for word in (name, *re.findall(r"[\w./+-]+", text.replace("\\", "/"))):
            parts = word.rstrip(".").split("/")
            # "linux/fs/pipe.c" names fs/pipe.c too.
            self.locks |= {
                "/".join(parts[start:]): one_line(path, 80) for start in range(min(len(parts), 20))
            }

    def lookup(self, prefix: str) -> Finding:
        prefix = prefix.strip().lower()
        if prefix in self.findings:
            return self.findings[prefix]
        matches = [finding for name, finding in self.findings.items() if prefix and name.startswith(prefix)]
        if len(matches) != 1:
            if prefix and (
                damaged := [path for path in self.damaged if path.startswith(f"{FINDINGS}/{prefix}")]
            ):
                raise Undecided(
                    f"{one_line(damaged[0])} on the board is damaged; mend it, or restore it from git"
                )
            problem = f"{len(matches)} findings start with" if matches else "no finding"
            raise UsageError(f"{problem} {prefix!r}; `kbisect list` shows the ids")
        return matches[0]

    def owner(self, finding: Finding) -> str | None:
        if finding.fixed:
            return None
        claim = self.claims.get(finding.id)
        if claim and claim.is_live(self.now):
            return claim.agent
        return next((self.locks[name] for name in (finding.id, *finding.sources) if name in self.locks), None)

    def state(self, finding: Finding) -> str:
        return "fixed" if finding.fixed else "claimed" if self.owner(finding) else "open"

    def unfixed(self) -> list[Finding]:
        return [finding for finding in self.findings.values() if not finding.fixed]

    def relatives(self, finding: Finding, *, fixed_too: bool = False) -> list[Finding]:
        ours, others = ties(finding), self.findings.values() if fixed_too else self.unfixed()
        return [other for other in others if other.id != finding.id and not ours.isdisjoint(ties(other))]

    def free(self, *, related: bool) -> list[Finding]:
        """Open findings, best first: build errors, which hide the rest; then those tried least."""
        owned = {finding.id: finding for finding in self.unfixed() if self.owner(finding)}
        busy = set() if related else {tie for finding in owned.values() for tie in ties(finding)}
        free = [
            finding
            for finding in self.unfixed()
            if finding.id not in owned and busy.isdisjoint(ties(finding))
        ]
        return sorted(
            free, key=lambda f: (len(f.notes), not f.is_build_error, f.nature != "plain", f.found_at, f.id)
        )


def ties(finding: Finding) -> set[tuple[str, str]]:
    """Findings that share one of these probably share a compiler bug."""
    found = {("unit", unit) for unit in finding.units}
    if finding.is_build_error and finding.signature not in VAGUE:
        found.add(("message", finding.signature))
    if finding.curing_pass:
        found.add(("pass", finding.curing_pass))
    return found
