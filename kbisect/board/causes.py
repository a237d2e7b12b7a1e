"""Groups findings into causes, by the evidence and manual merges that they share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from kbisect.model.finding import Finding

ALONE = "no evidence ties it to another finding"


@dataclass(frozen=True)
class Cause:
    """The findings that are put down to one bug. Its id is that of its first member."""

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
    def _key_counts(self) -> Counter[str]:
        return Counter(key for finding in self.members for key in _keys(finding))

    def evidence(self, finding: Finding) -> str:
        """Describe the evidence that this member shares with the most other members."""
        keys, links = _keys(finding), finding.links
        if len(self.members) == 1:  # what an experiment showed says only that two findings are alike
            own = {one.description for one in (links.from_objects, *links.from_narrowing) if one}
            keys = {key: said for key, said in keys.items() if said in own}
        if not keys:
            return links.ruling or ALONE
        return keys[max(keys, key=self._key_counts.__getitem__)]


def _keys(finding: Finding) -> dict[str, str]:
    """Give the keys that can join the finding to others, each with a description of its evidence."""
    links = finding.links
    found = {} if links.is_split else {one.key: one.description for one in finding.evidence}
    return found | ({f"merged {links.merged}": links.ruling} if links.merged else {})


def group(findings: Iterable[Finding]) -> dict[str, Cause]:
    """Group the findings into causes. Give each finding's cause, under the finding's id."""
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
