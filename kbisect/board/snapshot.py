"""Parses the board's files into its state at one moment. docs/formats.md describes the files."""

import math
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import TypeVar

import msgspec

from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import digest
from kbisect.base.text import one_line
from kbisect.board.causes import Cause, group
from kbisect.board.claim import HEADER, Claim
from kbisect.board.format import BOM, CAUSES, FINDINGS, FORMAT_FILE, MALFORMED, TASKS, refuse_newer
from kbisect.board.likeness import Like, is_studied, why_likely
from kbisect.compiler.messages import VAGUE
from kbisect.model.finding import BOARD_VERSION, STACK_OVERFLOW, CauseLinks, Finding
from kbisect.model.night import Night, SourceMap

MOST_UNITS_OF_A_RARE_FLAW = 5
FOLDERS = (FORMAT_FILE, FINDINGS, CAUSES, TASKS)

Record = TypeVar("Record", Finding, CauseLinks, Night, SourceMap)


Files = dict[str, msgspec.Struct | bytes | None]  # a record is written as JSON, and None deletes


@dataclass(frozen=True)
class Edit:
    """A change to the board: a commit message, and the records to write or delete."""

    message: str
    files: Files


def claim_path(finding_id: str) -> str:
    return f"{TASKS}/{finding_id}.txt"


def finding_path(finding_id: str) -> str:
    return f"{FINDINGS}/{finding_id}.json"


def cause_path(finding_id: str) -> str:
    return f"{CAUSES}/{finding_id}.json"


def finding_files(findings: Iterable[Finding]) -> Files:
    """Give the files that store these findings. A finding's links go in a file of their own."""
    files: Files = {}
    for finding in findings:
        files[finding_path(finding.id)] = finding.but(links=msgspec.UNSET)
        if finding.links != CauseLinks() or finding.relapses:  # a relapse voids the evidence that is stored
            files[cause_path(finding.id)] = finding.links
    return files


def closing_files(finding: Finding) -> Files:
    """Give the files that store a fixed finding and delete its claim."""
    return finding_files([finding]) | {claim_path(finding.id): None}


def decoded(content: bytes, shape: type[Record]) -> Record | None:
    """Decode one record. Give None if it is damaged or of another version."""
    try:
        record = msgspec.json.decode(content.removeprefix(BOM), type=shape)
    except MALFORMED:
        return None
    return record if record.schema == BOARD_VERSION else None


# A board is read again and again, and few of its files change in between.
_decoded_finding = lru_cache(maxsize=1 << 16)(partial(decoded, shape=Finding))
_decoded_cause = lru_cache(maxsize=1 << 16)(partial(decoded, shape=CauseLinks))


@dataclass
class Board:
    """The findings, claims and hand-written locks on the board at one moment."""

    findings: dict[str, Finding] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)  # expired ones too
    # Each word of a hand-written lock, and the lock's name.
    locks: dict[str, str] = field(default_factory=dict)
    damaged: list[str] = field(default_factory=list)
    now: float = field(default_factory=time.time)

    @staticmethod
    def parse(files: Mapping[str, bytes]) -> "Board":
        """Make a board of files that are in the current format."""
        board, links = Board(), {}
        for path, content in files.items():
            folder, _, name = path.rpartition("/")
            if path == FORMAT_FILE:
                board.damaged += [] if content.strip().isdigit() else [path]
            elif folder == FINDINGS:
                if (found := _decoded_finding(content)) and name == f"{found.id}.json":
                    board.findings[found.id] = found
                else:
                    board.damaged.append(path)
            elif folder == CAUSES:
                links[path] = _decoded_cause(content)
                board.damaged += [] if links[path] else [path]
            elif folder.startswith(TASKS):
                board._add_task(path, name.removesuffix(".txt"), content)
        for name, finding in board.findings.items():
            if stored_links := links.get(cause_path(name)):
                board.findings[name] = finding.but(links=stored_links)
        return board

    def _add_task(self, path: str, name: str, content: bytes) -> None:
        """Add a file of the tasks folder: a claim, or else a hand-written lock on all that it names."""
        text = content.decode("utf-16" if content.startswith(b"\xff\xfe") else "utf-8-sig", errors="replace")
        if header := re.match(rf"{HEADER}: *(\d{{0,9}})", text):
            refuse_newer(int(header[1] or 0), path)
            if claim := Claim.parse(text):
                self.claims[name] = claim
            else:
                self.damaged.append(path)
                self.locks[name] = f"the damaged {one_line(path, 120)}"  # somebody may well be at work on it
            return
        for word in (name, *re.findall(r"[\w./+-]+", text.replace("\\", "/"))):
            parts = word.rstrip(".").split("/")
            # "vendor/fs/pipe.c" names fs/pipe.c too.
            self.locks |= {
                "/".join(parts[start:]): one_line(path, 80) for start in range(min(len(parts), 20))
            }

    def lookup(self, prefix: str) -> Finding:
        """Give the one finding whose id is, or starts with, `prefix`. Raise if there is not just one."""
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

    @cached_property
    def _causes(self) -> dict[str, Cause]:
        return group(self.findings.values())

    def cause(self, finding: Finding) -> Cause:
        return self._causes.get(finding.id) or Cause([finding])

    def causes(self, findings: Iterable[Finding]) -> list[Cause]:
        return list({cause.id: cause for cause in map(self.cause, findings)}.values())

    def with_findings(self, findings: Iterable[Finding]) -> "Board":
        """Give a copy of the board with these findings added or merged in."""
        known = self.findings
        added = {
            one.id: known[one.id].merged_with(one) if one.id in known else one.numbered(len(known) + place)
            for place, one in enumerate(findings, 1)
        }
        return replace(self, findings=known | added)

    def worker_on(self, finding: Finding) -> str | None:
        """Say who has claimed or locked this very finding, leaving aside the rest of its cause."""
        if claim := self._live_claim(finding):
            return claim.agent
        names = () if finding.fixed else (finding.id, *finding.sources)
        return next((self.locks[name] for name in names if name in self.locks), None)

    def _live_claim(self, finding: Finding) -> Claim | None:
        claim = self.claims.get(finding.id)
        return claim if claim and claim.is_live(self.now) and not finding.fixed else None

    @cached_property
    def leads(self) -> dict[str, Finding]:
        """The finding through which each taken cause is held, by the cause's id.

        The oldest claim leads, but a final claim goes before one that `next` is still checking. After those
        come `--related` claims, and then hand-written locks.
        """

        def since(finding: Finding) -> tuple[bool, bool, float, int]:
            if claim := self._live_claim(finding):
                return claim.is_related, claim.is_checking, claim.since, finding.links.order
            return True, True, math.inf, 0

        taken = sorted(filter(self.worker_on, self.findings.values()), key=since, reverse=True)
        return {self.cause(finding).id: finding for finding in taken}

    def displaced_claims(self) -> list[str]:
        """Give the findings whose claims must end, because an older claim now holds their cause."""
        return [
            member.id
            for lead in self.leads.values()
            if self._live_claim(lead)
            for member in self.cause(lead).unfixed
            if member.id != lead.id and member.id in self.claims and member.id not in self.locks
            if not ((own := self._live_claim(member)) and own.is_related)
        ]

    def rivals(self, finding: Finding) -> list[Finding]:
        """Give the other findings that may be the same bug, and on which somebody is at work."""
        board, evidence = self.with_findings([finding]), evidence_digests(finding)
        related = {other.id for other in board.relatives(board.findings[finding.id])}
        related |= {name for name, claim in self.claims.items() if evidence.intersection(claim.evidence)}
        leads = (self.taken_through(self.findings[name]) for name in related if name in self.findings)
        return [
            lead
            for lead in leads
            if lead
            and lead.id != finding.id
            and not ((claim := self._live_claim(lead)) and claim.is_checking)
        ]

    def taken_through(self, finding: Finding) -> Finding | None:
        """Give the finding whose claim or lock holds this one, if any does."""
        if finding.fixed:
            return None
        return finding if self.worker_on(finding) else self.leads.get(self.cause(finding).id)

    def owner(self, finding: Finding) -> str | None:
        """Say who holds the finding, directly or through its cause."""
        lead = self.taken_through(finding)
        return self.worker_on(lead) if lead else None

    def state(self, finding: Finding) -> str:
        return "fixed" if finding.fixed else "claimed" if self.owner(finding) else "open"

    def unfixed(self) -> list[Finding]:
        return [finding for finding in self.findings.values() if not finding.fixed]

    def relatives(self, finding: Finding, *, fixed_too: bool = False) -> list[Finding]:
        """Give the other findings of its cause, those that share a tie with it, and its likes."""
        own_ties, cause = ties(finding), self.cause(finding)
        return [
            other
            for other in (self.findings.values() if fixed_too else self.unfixed())
            if other.id != finding.id
            and (self.cause(other) is cause or own_ties & ties(other) or self.why_likely(finding, other))
        ]

    def why_likely(self, finding: Finding, other: Finding) -> str:
        """Give the reason why a finding's cause is likely that of another finding; "" if there is none."""
        members = [finding, *self._studied.get(self.cause(finding).id, ())]
        return (
            next(filter(None, (why_likely(one, other) for one in members)), "") if is_studied(other) else ""
        )

    @cached_property
    def _studied(self) -> dict[str, list[Finding]]:
        """The open findings that an experiment has said something of, by their cause's id."""
        found: dict[str, list[Finding]] = {}
        for finding in filter(is_studied, self.unfixed()):
            found.setdefault(self.cause(finding).id, []).append(finding)
        return found

    def like_of(self, finding: Finding) -> Like | None:
        """Give the open finding of another cause that this one is likely the same as.

        One on which somebody is at work comes first. Of two that are free, only the later has a like.
        """
        own = self.cause(finding)
        others = (one for name, members in self._studied.items() if name != own.id for one in members)
        earlier = [one for one in others if self.owner(one) or one.links.order < own.members[0].links.order]
        for other in sorted(earlier, key=lambda one: (not self.owner(one), one.links.order)):
            if not finding.fixed and (reason := self.why_likely(finding, other)):
                return Like((self.taken_through(other) or other).id, reason)
        return None


def evidence_digests(finding: Finding) -> set[str]:
    """Give short digests of the finding's evidence keys, as a claim stores them."""
    return set() if finding.links.is_split else {digest(one.key)[:12] for one in finding.evidence}


def ties(finding: Finding) -> set[tuple[str, str]]:
    """Give the finding's files, evidence, error message, curing pass and the like, as (kind, value) pairs.

    Findings that share one of these probably share a compiler bug.
    """
    if finding.links.is_split:
        return set()
    # A flaw can be in half of all units, and then says nothing of what else is wrong with them.
    is_widespread = finding.is_flaw and len(finding.units) > MOST_UNITS_OF_A_RARE_FLAW
    files = () if is_widespread else (*finding.units, *finding.sources)  # one source may make two units
    found = {(f"file of {finding.subject}", name) for name in files}
    # This ties findings of different subjects. Within one subject, the same evidence makes one cause.
    found |= {("mark", one.key) for one in finding.evidence}
    if finding.is_build_error and finding.signature not in VAGUE:
        found.add(("message", finding.signature))
    if STACK_OVERFLOW.search(finding.title):  # its backtrace is often too short to give evidence
        found.add(("symptom", "the stack runs out"))
    if finding.curing_pass:
        found.add(("pass", finding.curing_pass))
    return found
