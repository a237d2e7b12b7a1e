"""Says why two findings are likely one bug, where the evidence is short of proof. It is a guess (rule 13)."""

from collections.abc import Collection
from typing import NamedTuple

from kbisect.base.text import some
from kbisect.model.difference import BADLY_EXTENDED, CHANGED_REGISTER, LOST_REGISTER
from kbisect.model.finding import Finding

ALIKE = 0.5  # the share of their features, or of their traits, that two likely findings have in common
MOST_FEATURES = 8
_TOO_COMMON = {"unsigned", "char", "an array", "a loop", "+"}  # to say anything by themselves
_OF_THE_ABI = {f"kind {kind}" for kind in (BADLY_EXTENDED, CHANGED_REGISTER, LOST_REGISTER)}


class Like(NamedTuple):
    """The finding that another is likely the same as."""

    id: str
    reason: str

    def __str__(self) -> str:
        return f"likely the same as {self.id}: {self.reason}"


def is_studied(finding: Finding) -> bool:
    """Say whether an experiment has shown something by which a finding could be likely another's."""
    signs = (finding.repair, finding.program, finding.traits, finding.instructions, finding.blamed_commit)
    return any(signs) and not (finding.is_build_error or finding.links.is_split or finding.links.from_objects)


def _shared_part(one: Collection[str], other: Collection[str]) -> float:
    """Give the share of all the items of two collections that both have."""
    return len({*one} & {*other}) / max(len({*one, *other}), 1)


def likeness_of_traits(one: Collection[str], other: Collection[str]) -> float:
    """Give how alike two differences are, from 0 to 1. It is 1 if they break the ABI in the same way."""
    return 1 if _OF_THE_ABI.intersection(one, other) else _shared_part(one, other)


def why_likely(one: Finding, other: Finding) -> str:
    """Give the reason why two findings are likely the same bug, or "" if there is none."""
    if not (is_studied(one) and is_studied(other)):
        return ""
    repairs = [it.specific_repair for it in (one, other) if it.specific_repair]
    if len(repairs) == 2 and repairs[0] == repairs[1]:
        return f"the same repair mends both: {repairs[0]}"
    if one.blame_is_proven and other.blame_is_proven:
        if one.blamed_commit != other.blamed_commit:
            return ""
        if len(repairs) < 2 or not {*one.blamed_changes}.isdisjoint(other.blamed_changes):
            return f"commit {one.blamed_commit[:12]} brought in both"
    if len(repairs) == 2:
        return _by_test_cases(one, other, least=2)
    if kinds := _OF_THE_ABI.intersection(one.traits, other.traits):
        return f"both show {min(kinds).removeprefix('kind ')}"
    if reason := _by_inclusion(one, other) or _by_inclusion(other, one):
        return reason
    if _features(one) and _features(other):
        return _by_test_cases(one, other, least=1)
    return _without_test_cases(one, other)


def _features(finding: Finding) -> list[str]:
    """Give the features of a finding's test case. A large one has so many that they say nothing."""
    features = finding.program.features if finding.program else []
    return features if len(features) <= MOST_FEATURES else []


def _by_test_cases(one: Finding, other: Finding, least: int) -> str:
    shared = sorted({*_features(one)} & {*_features(other)})
    is_alike = (
        _shared_part(_features(one), _features(other)) >= ALIKE and len({*shared} - _TOO_COMMON) >= least
    )
    return f"both test cases rest on {some(shared, 5)}" if is_alike else ""


def _by_inclusion(small: Finding, other: Finding) -> str:
    """Give a reason if another test case has all that a small one rests on, and their repairs are alike.

    Reducing seldom ends at the very smallest, so the other may have much that its bug does not need.
    """
    needed = {*_features(small)} - _TOO_COMMON
    repairs = {one.repair and one.repair.name for one in (small, other)}
    is_included = needed and other.program and needed <= {*other.program.features}
    return f"both test cases rest on {some(sorted(needed), 5)}" if is_included and len(repairs) == 1 else ""


def _without_test_cases(one: Finding, other: Finding) -> str:
    if _shared_part(one.traits, other.traits) >= ALIKE:
        return "they differ in the same way, in like instructions"
    for bare, known in ((one, other), (other, one)):
        repair = known.repair
        is_bare = not (bare.repair or bare.program) and bare.arch == known.arch
        if is_bare and repair and repair.is_specific and repair.instruction in bare.instructions:
            return f"both have a `{repair.instruction}`, whose repair ends one, and no other bug shows"
    return ""
