"""Found, fixed, regressed: what a piece of evidence does to a stored finding. Pure.

Every command that changes a finding's state, or asks what a failure means, goes through `advance`.
"""

from dataclasses import dataclass
from typing import Literal

from kbisect.base.redaction import redacted_command
from kbisect.model.finding import Finding

News = Literal[
    "new",
    "known",
    "regressed",
    "fixed",
    "passes",  # but stays open
    "stale",  # the evidence is older than what the board knows
]


@dataclass(frozen=True)
class Witness:
    """The compiler that gave the evidence, as the team sees it."""

    commit: str = ""  # "" if it is unknown, or would mean nothing to the others
    outsider: str = ""  # why it is not the team's compiler
    lacks: frozenset[str] = frozenset()  # of the commits that the finding names
    is_outdated: bool = False  # its binary may have been older than its checkout
    # Its command and profile, in each spelling, where no kbisect.toml says which compiler is the team's.
    command: tuple[str, ...] = ()

    def why_outsider(self, stored: Finding) -> str:
        found_with = [redacted_command(command, comparable=True) for command in stored.found_with]
        if self.command and found_with and set(self.command).isdisjoint(found_with):
            return self.outsider or f"it was found with {found_with[-1]}, and only that can close it"
        return self.outsider

    def may_change(self, stored: Finding) -> bool:
        """Say whether what it sees of an open finding counts. Another compiler leaves the team's alone."""
        return not self.why_outsider(stored) or (stored.found_by_outsider and bool(self.outsider))


UNKNOWN_WITNESS = Witness(outsider="it is not known which compiler this was")


@dataclass(frozen=True)
class Failure:
    finding: Finding
    before: Finding | None = None  # as the board had it when the test began
    witness: Witness = Witness()


@dataclass(frozen=True)
class Pass:
    before: Finding  # as it was tested
    time: str
    witness: Witness = Witness()
    overrides_claim: bool = False  # a night may close what somebody has claimed


@dataclass(frozen=True)
class Step:
    news: News
    finding: Finding | None = None  # what the board is to hold; None leaves it as it is
    refusal: str = ""  # why the evidence did not change the finding's state


def advance(stored: Finding | None, evidence: Failure | Pass, claimed_by: str | None = None) -> Step:
    """`claimed_by` is somebody other than the witness's agent."""
    if isinstance(evidence, Pass):
        return _after_pass(stored, evidence, claimed_by)
    return _after_failure(stored, evidence)


def _after_failure(stored: Finding | None, failure: Failure) -> Step:
    witness = failure.witness
    fresh = failure.finding.but(
        found_commit=witness.commit or failure.finding.found_commit, found_by_outsider=bool(witness.outsider)
    )
    if not stored:
        return Step("new", fresh)
    if not stored.fixed:
        if not witness.may_change(stored):
            return Step("known", stored)
        if stored.found_by_outsider and not witness.outsider:
            return Step("new", stored.replaced_by(fresh))
        known = stored.merged_with(fresh).but(found_commit=stored.found_commit or witness.commit)
        # If it has spread, it is news to the next night.
        return Step("known", known.but(last_night="") if unlisted(stored, fresh) else known)
    if not failure.before or _life(failure.before) != _life(stored):
        return Step("stale")
    if stored.fixed_commit in witness.lacks:
        why = f"was fixed by {stored.fixed_commit[:12]}, which you lack; update and rebuild"
        return Step("stale", refusal=why)
    if witness.why_outsider(stored):
        return Step(
            "regressed", refusal="was fixed, and it fails with this compiler, which the team does not have"
        )
    if witness.is_outdated:
        return Step(
            "stale", refusal="is fixed, and your compiler's binary may have been out of date; recheck it"
        )
    return Step("regressed", stored.replaced_by(fresh).but(relapses=stored.relapses + 1, last_night="fixed"))


def _after_pass(stored: Finding | None, passed: Pass, claimed_by: str | None) -> Step:
    before, witness = passed.before, passed.witness
    if not stored or stored.fixed:
        return Step("fixed")
    if why := witness.why_outsider(stored):
        return Step("passes", refusal=why)
    if stored.found_commit in witness.lacks:
        why = f"it was found at {stored.found_commit[:12]}, which you lack; update and recheck"
        return Step("stale", refusal=why)
    if _life(before) != _life(stored):
        return Step("passes", refusal="it was reopened meanwhile; recheck again")
    if _places(stored) != _places(before):
        return Step("passes", refusal="it was seen in more places meanwhile; recheck again")
    if claimed_by and not passed.overrides_claim:
        return Step("passes", refusal=f"only {claimed_by}, who holds the claim, can close it")
    return Step("fixed", stored.but(fixed=True, fixed_at=passed.time, fixed_commit=witness.commit))


def unlisted(stored: Finding | None, fresh: Finding) -> list[str]:
    """A known finding excuses only the units that it lists: "the compiler crashed" can be any bug."""
    return sorted(set(fresh.units).difference(stored.units if stored else ()))


def _places(finding: Finding) -> object:
    return [(seen.context.basics, seen.units) for seen in finding.sightings]


def _life(finding: Finding) -> object:
    """Changes whenever the finding is closed or reopened."""
    return (
        finding.fixed,
        finding.relapses,
        finding.found_at,
        finding.found_commit,
        finding.fixed_at,
        finding.fixed_commit,
    )
