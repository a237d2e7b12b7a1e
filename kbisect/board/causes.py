"""Findings -> causes, by the keys that they share. Pure."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from kbisect.model.finding import Finding

ALONE = "no evidence ties it to another finding"


@dataclass(frozen=True)
class Cause:
    members: Sequence[Finding]  # those not yet fixed first, and then in the order in which they came

    @property
    def id(self) -> str:
        return self.members[0].id

    @property
    def unfixed(self) -> list[Finding]:
        return [finding for finding in self.members if not finding.fixed]

    @cached_property
    def is_deferred(self) -> bool:
        return any(finding.links.is_deferred for finding in self.unfixed)

    @cached_property
    def _times(self) -> Counter[str]:
        return Counter(key for finding in self.members for key in _keys(finding))

    def evidence(self, finding: Finding) -> str:
        """For one of its members: what it shares with most of the others."""
        keys = _keys(finding)
        if not keys:
            return finding.links.ruling or ALONE
        return keys[max(keys, key=self._times.__getitem__)]


def _keys(finding: Finding) -> dict[str, str]:
    """Each with its evidence."""
    links = finding.links
    found = {} if links.is_split else {mark.key: mark.description for mark in finding.evidence}
    return found | ({f"merged {links.merged}": links.ruling} if links.merged else {})


def group(findings: Iterable[Finding]) -> dict[str, Cause]:
    """Each finding's cause, under the finding's id."""
    ordered = sorted(findings, key=lambda one: (one.fixed, one.links.order, one.found_at, one.id))
    sharing: dict[tuple[str, str], list[int]] = {}
    for place, finding in enumerate(ordered):
        for key in _keys(finding):
            sharing.setdefault((finding.subject, key), []).append(place)
    causes: dict[str, Cause] = {}
    for first, finding in enumerate(ordered):
        if finding.id not in causes:
            places, pending = {first}, [first]
            while pending:
                member = ordered[pending.pop()]
                joining = {at for key in _keys(member) for at in sharing.pop((member.subject, key), ())}
                pending += joining - places
                places |= joining
            cause = Cause([ordered[place] for place in sorted(places)])
            causes |= {member.id: cause for member in cause.members}
    return causes
