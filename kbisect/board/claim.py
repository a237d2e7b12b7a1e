"""Reads and writes a claim's file, and keeps the secret tokens that prove who holds a claim."""

import hashlib
import math
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kbisect.base.files import write_atomically
from kbisect.base.text import one_line
from kbisect.model.finding import Finding, parse_timestamp, timestamp

HEADER = "kbisect-claim"
MAX_SKEW_SECONDS = 120

_FIELDS = (
    *(HEADER, "agent", "task", "files", "since", "renewed", "expires", "proof"),
    *("related", "checking", "evidence"),
)


@dataclass(frozen=True)
class Claim:
    """One agent's lease on a finding, and through it on the finding's cause."""

    agent: str
    proof: str  # the hash of the token, so that reading the board does not give the token away
    since: float
    renewed: float
    expires: float
    unknown: tuple[tuple[str, str], ...] = ()  # fields of a later release
    is_related: bool = False  # its agent does not mind sharing the cause
    is_checking: bool = False  # `next` has not yet handed it out, and may still give it back
    # Digests of the evidence that its agent saw. The stored finding lacks that evidence if the agent's
    # compiler is not the team's.
    evidence: tuple[str, ...] = ()

    def is_live(self, now: float) -> bool:
        """Say whether the claim still holds at the time `now`.

        Clocks differ, so it holds for a tenth of the lease past its expiry, two minutes at most.
        """
        return now < self.expires + min((self.expires - self.renewed) / 10, MAX_SKEW_SECONDS)

    def render(self, finding: Finding) -> bytes:
        fields = {
            HEADER: "1",
            "agent": self.agent,
            "task": one_line(f"{finding.id}: {finding.title}"),
            "files": one_line(" ".join(finding.sources)),
            "since": timestamp(self.since),
            "renewed": timestamp(self.renewed),
            "expires": timestamp(math.ceil(self.expires)),
            "proof": self.proof,
            **({"related": "yes"} if self.is_related else {}),
            **({"checking": "yes"} if self.is_checking else {}),
            **({"evidence": " ".join(self.evidence)} if self.evidence else {}),
            **dict(self.unknown),
        }
        return "".join(f"{name}: {value}\n" for name, value in fields.items()).encode()

    @staticmethod
    def parse(text: str) -> "Claim | None":
        """Read a claim from its file's text. Give None if a required field is missing or malformed."""
        fields = dict(re.findall(r"^([\w-]+): *(.*?)\s*$", text, re.M))
        since, renewed, expires = (
            parse_timestamp(fields.get(name, "")) for name in ("since", "renewed", "expires")
        )
        if since is None or renewed is None or expires is None or not {"agent", "proof"} <= fields.keys():
            return None
        unknown = tuple((name, value) for name, value in fields.items() if name not in _FIELDS)
        return Claim(
            one_line(fields["agent"], 64), fields["proof"], since, renewed, expires, unknown,
            "related" in fields, "checking" in fields,
            tuple(fields.get("evidence", "").split()),
        )  # fmt: skip


class Tokens:
    """The secret tokens of an agent's claims, kept in its own .kbisect/.

    The file tokens/AGENT/PROOF holds a version, the token and the finding's id. With no `agent`, every token
    in the folder counts.
    """

    def __init__(self, folder: Path, agent: str | None) -> None:
        self._folder, self._agent = folder, agent

    def mint(self) -> str:
        """Make and save a new token, and give its proof.

        It is saved before the push, so that the agent holds the claim even if the reply to the push is lost.
        """
        assert self._agent
        token = secrets.token_hex(16)
        write_atomically(self._folder / self._agent / _proof(token), f"1 {token}")
        return _proof(token)

    def granted(self, proof: str, finding_id: str) -> None:
        """Record that the token with this proof holds the claim on this finding."""
        for path in self._paths(proof):
            write_atomically(path, " ".join([*path.read_text().split()[:2], finding_id]))

    def drop(self, proof: str) -> None:
        for path in self._paths(proof):
            path.unlink(missing_ok=True)

    def held(self) -> dict[str, str]:
        """Give each saved token's proof, with its finding's id, or "" while the claim is only asked for."""
        found = {}
        for path in self._paths("[!.]*"):
            with suppress(FileNotFoundError, ValueError):
                _, token, *finding = path.read_text().split()
                found[_proof(token)] = "".join(finding)
        return found

    def _paths(self, pattern: str) -> list[Path]:
        return list(self._folder.glob(f"{self._agent or '*'}/{pattern}"))


def _proof(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()[:32]
