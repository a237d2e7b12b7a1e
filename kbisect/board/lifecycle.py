"""Decides what a failure or a pass does to a stored finding: whether it is new, fixed or regressed.

Every command that changes a finding's state, or asks what a failure means, goes through `advance`.
"""

from dataclasses import dataclass
from typing import Literal

from kbisect.model.finding import Finding

News = Literal[
    "new",
    "known",
    "regressed",
    "fixed",
    "passes",  # but stays open
    "stale",  # the result is older than what the board knows
]


@dataclass(frozen=True)
class CompilerStanding:
    """The compiler that gave a failure or a pass, as the team sees it."""

    commit: str = ""  # "" if it is unknown, or would mean nothing to the others
    outsider: str = ""  # why it is not the team's compiler
    lacks: frozenset[str] = frozenset()  # the commits that the finding names and this compiler lacks
    is_outdated: bool = False  # its binary may have been older than its checkout
    # Its command and profile, in each spelling, where no kbisect.toml says which compiler is the team's.
    command: tuple[str, ...] = ()

    def why_outsider(self, stored: Finding) -> str:
        """Say why this is not the team's compiler for the stored finding; "" if it is."""
        if self.command and stored.found_with and set(self.command).isdisjoint(stored.found_with):
            return self.outsider or f"it was found with {stored.found_with[-1]}, and only that can close it"
        return self.outsider

    def may_change(self, stored: Finding) -> bool:
        """Say whether a failure with this compiler may change the stored, open finding.

        The team's compiler may change any finding. Another may change only those that an outsider found.
        """
        return not self.why_outsider(stored) or (stored.found_by_outsider and bool(self.outsider))


UNKNOWN_STANDING = CompilerStanding(outsider="it is not known which compiler this was")


@dataclass(frozen=True)
class Failure:
    """A report that a finding failed with some compiler."""

    finding: Finding
    before: Finding | None = None  # as the board had it when the test began
    standing: CompilerStanding = CompilerStanding()


@dataclass(frozen=True)
class Pass:
    """A report that a finding passed with some compiler."""

    before: Finding  # as it was tested
    time: str
    standing: CompilerStanding = CompilerStanding()
    overrides_claim: bool = False  # a night may close what somebody has claimed
    test_case_passes: bool = True


@dataclass(frozen=True)
class Transition:
    """What a failure or a pass means for a finding, and what the board is to store."""

    news: News
    finding: Finding | None = None  # what the board is to hold; None leaves it as it is
    refusal: str = ""  # why the result did not change the finding's state


def advance(stored: Finding | None, result: Failure | Pass, claimed_by: str | None = None) -> Transition:
    """Decide what a failure or a pass does to the stored finding.

    `claimed_by` names who holds the finding, if that is not the agent who reports the result.
    """
    if isinstance(result, Pass):
        return _after_pass(stored, result, claimed_by)
    return _after_failure(stored, result)


def _after_failure(stored: Finding | None, failure: Failure) -> Transition:
    standing = failure.standing
    fresh = failure.finding.but(
        found_commit=standing.commit or failure.finding.found_commit,
        found_by_outsider=bool(standing.outsider),
    )
    if not stored:
        return Transition("new", fresh)
    if not stored.fixed:
        if not standing.may_change(stored):
            return Transition("known", stored)
        if stored.found_by_outsider and not standing.outsider:
            return Transition("new", stored.replaced_by(fresh))
        known = stored.merged_with(fresh).but(found_commit=stored.found_commit or standing.commit)
        # If it has spread, it is news to the next night.
        return Transition("known", known.but(last_night="") if unlisted_units(stored, fresh) else known)
    if not failure.before or _lifecycle_key(failure.before) != _lifecycle_key(stored):
        return Transition("stale")
    if stored.fixed_commit in standing.lacks:
        why = f"was fixed by {stored.fixed_commit[:12]}, which you lack; update and rebuild"
        return Transition("stale", refusal=why)
    if standing.why_outsider(stored):
        return Transition(
            "regressed", refusal="was fixed, and it fails with this compiler, which the team does not have"
        )
    if standing.is_outdated:
        return Transition(
            "stale", refusal="is fixed, and your compiler's binary may have been out of date; recheck it"
        )
    return Transition(
        "regressed", stored.replaced_by(fresh).but(relapses=stored.relapses + 1, last_night="fixed")
    )


def _after_pass(stored: Finding | None, passed: Pass, claimed_by: str | None) -> Transition:
    before, standing = passed.before, passed.standing
    if not stored or stored.fixed:
        return Transition("fixed")
    if why := standing.why_outsider(stored):
        return Transition("passes", refusal=why)
    if stored.found_commit in standing.lacks:
        why = f"it was found at {stored.found_commit[:12]}, which you lack; update and recheck"
        return Transition("stale", refusal=why)
    if _lifecycle_key(before) != _lifecycle_key(stored):
        return Transition("passes", refusal="it was reopened meanwhile; recheck again")
    if _places(stored) != _places(before):
        return Transition("passes", refusal="it was seen in more places meanwhile; recheck again")
    if claimed_by and not passed.overrides_claim:
        return Transition("passes", refusal=f"only {claimed_by}, who holds the claim, can close it")
    # Only a test case that was seen to pass is kept, or else its failure would be taken for a relapse.
    tested = before if passed.test_case_passes else before.but(program=None, test_case="")
    stored = stored.but(program=tested.program, test_case=tested.test_case)
    return Transition("fixed", stored.but(fixed=True, fixed_at=passed.time, fixed_commit=standing.commit))


def unlisted_units(stored: Finding | None, fresh: Finding) -> list[str]:
    """Give the fresh finding's units that the stored one does not list.

    A known finding excuses only the units that it lists, since "the compiler crashed" can be any bug.
    """
    return sorted(set(fresh.units).difference(stored.units if stored else ()))


def _places(finding: Finding) -> object:
    """Give the setups and units in which the finding was seen, for comparing."""
    return [(seen.setup.labels, seen.units) for seen in finding.sightings]


def _lifecycle_key(finding: Finding) -> object:
    """Give a value that changes whenever the finding is closed or reopened."""
    return (
        finding.fixed,
        finding.relapses,
        finding.found_at,
        finding.found_commit,
        finding.fixed_at,
        finding.fixed_commit,
    )
