"""Narrows a failing mix to a minimal one, sets that aside, and looks again."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Generic

from kbisect.search.ledger import Item, Ledger, Symptom

# An item that has passed can still be half of a pair.
CLEARED_WEIGHT = 0.03
# Under a budget, a failure that needs more items than this is taken to need "enough of them".
LARGEST_EXACT_SET = 3
# After this many glances in a row that show nothing, the next one covers all the items that are left.
MOST_MISSES = 4

# A glance is a cheaper test that looks only for one failure. It takes the mix that failed and some parts of
# it, and gives each part's symptom, or None if there is no such test for that failure.
Glance = Callable[[frozenset[Item], list[frozenset[Item]]], Sequence[Symptom] | None]


@dataclass(frozen=True)
class Found(Generic[Item]):
    """A failing set of items. It is minimal unless it is `cumulative` or `unsure`."""

    items: frozenset[Item]
    cumulative: bool = False  # the failure seems to take enough items, rather than particular ones
    unsure: bool = False  # it fails, but whether one of its parts does could not be told


class _Unsteady(Exception):
    """Parts of one failing mix fail in too many different ways to follow one."""


class Search(Generic[Item]):
    """Yields each minimal failing set of items as soon as it is known.

    `known` sets are already known to fail. `width` says how many probes can run at once at the moment.
    `weigh` says how suspect each item of a failing mix is, and `arrange` may change the resulting order.
    `budget` limits the probes for one failure, and those that look for overlapping sets.
    `glance` only points at an item to probe: what it shows neither accuses nor clears one.
    """

    def __init__(
        self,
        items: Iterable[Item],
        ledger: Ledger[Item],
        *,
        known: Iterable[frozenset[Item]] = (),
        weigh: Callable[[frozenset[Item]], Mapping[Item, float]] | None = None,
        arrange: Callable[[list[Item]], list[Item]] = list,
        width: Callable[[], int] = lambda: 1,
        budget: int | None = None,
        glance: Glance[Item] | None = None,
    ) -> None:
        self._items = list(dict.fromkeys(items))
        self._ledger, self._weigh, self._width, self._budget = ledger, weigh, width, budget
        self._found, self._arrange, self._glance = list(known), arrange, glance
        self.complete = True

    def __iter__(self) -> Iterator[Found[Item]]:
        # A set not yet found contains no found one, so it lies in some mix that lacks one item of
        # each. When all of those mixes pass, nothing is left.
        everything = frozenset(self._items)
        rank = {item: index for index, item in enumerate(self._items)}
        pending: list[frozenset[Item]] = [frozenset()]
        passes = 0
        while pending and not self._ledger.is_void:
            left_out = pending.pop()
            mix = everything - left_out
            contained = next((found for found in self._found if found <= mix), None)
            if contained is not None:
                pending += [left_out | {item} for item in sorted(contained, key=rank.__getitem__)]
                continue
            if self._ledger.should_pass(mix):
                continue
            if self._budget is not None and passes >= self._budget:
                self.complete = False
                return
            # Probes side by side can show a second culprit while the first is sought.
            lone = next((seen for seen in self._ledger.failures_within(mix) if len(seen) == 1), None)
            if not lone and not self._ledger.probe(mix):
                passes += 1
                self.complete &= self._ledger.could_tell(mix)
                continue
            found = self._narrow(lone or mix)
            if self._ledger.is_void:
                return
            if found.cumulative:
                # Countless other sets would show the same thing, or nearly so.
                self._ledger.ignore(self._ledger.probe(found.items))
                everything -= found.items
                self.complete = False
            else:
                self._found.append(found.items)
                self.complete &= not found.unsure
            pending.append(left_out)
            yield found

    def _narrow(self, mix: frozenset[Item]) -> Found[Item]:
        """Narrow a failing mix to a minimal set, and follow a single symptom if that is possible."""
        mix = self._lone_culprit(mix) or mix
        symptom = self._ledger.probe(mix)
        others: set[Symptom] = set()

        def shows_it(seen: Symptom) -> bool:
            if seen and seen != symptom:
                others.add(seen)
            if len(others) > 1:
                raise _Unsteady
            return seen == symptom

        try:
            return self._minimize(mix, shows_it)
        except _Unsteady:
            # Memory corruption shows a new symptom with each memory layout, and keeping one takes
            # hundreds of innocent items. So settle the smallest failure seen, whatever it shows.
            # If the first symptom was another bug's, it will still be there afterwards.
            return self._minimize(min(self._ledger.failures_within(mix), key=len), bool)

    def _lone_culprit(self, mix: frozenset[Item]) -> frozenset[Item] | None:
        """Use glances to look for one item that fails alone, and give it as a set, or None.

        Most failures take one item, and glances find that cheaply.
        """
        ledger, glance = self._ledger, self._glance
        if not glance or len(mix) == 1 or glance(mix, []) is None:
            return None
        weight = dict(zip(*self._line_up(mix), strict=True))
        pool = [item for item in weight if not ledger.should_pass(frozenset([item]))]
        totals = [0.0, *accumulate(weight[item] for item in pool)]
        low, high, misses = 0, len(pool), 0
        while low < high and not ledger.is_void:
            width = self._width()
            cuts = sorted({_cut(totals, low, high, part / (width + 1)) for part in range(1, width + 1)})
            if misses == MOST_MISSES:
                cuts = [high]
            if cuts[0] == low + 1:
                cuts = list(range(low + 1, min(low + width, high) + 1))
            spans = list(pairwise([low, *cuts]))
            parts = [frozenset(pool[start:end]) for start, end in spans]
            are_single = len(parts[0]) == 1
            seen = ledger.probe_all(parts) if are_single else glance(mix, parts) or ()
            hit = next((index for index, symptom in enumerate(seen) if ledger.counts(symptom)), None)
            if hit is None:
                low, misses = cuts[-1], misses + 1
            elif are_single:
                return parts[hit]
            else:
                (low, high), misses = spans[hit], 0
        return None

    def _minimize(self, mix: frozenset[Item], counts: Callable[[Symptom], bool]) -> Found[Item]:
        """Reduce a failing mix to the items that it needs to fail.

        Order the items and bisect for the shortest failing prefix, whose last item is needed. Then repeat.
        """
        ledger, start = self._ledger, len(self._ledger)
        needed: frozenset[Item] = frozenset()
        pool, weights = self._line_up(mix)
        while pool and not ledger.is_void and not (needed and ledger.probe(needed)):
            if needed:
                if self._budget is not None and len(ledger) - start >= self._budget:
                    return Found(needed.union(pool), cumulative=True)
                weights = weights if self._weigh else [1.0] * len(pool)
            last = self._shortest_prefix(needed, pool, weights, counts) - 1
            needed |= {pool[last]}
            pool, weights = pool[:last], weights[:last]
        # So far it was only inferred that every item is needed.
        if len(needed) > 1 or not ledger.passing:
            for item in filter(needed.__contains__, self._items):
                if ledger.probe(needed - {item}):
                    return self._narrow(needed - {item})
        return Found(
            needed,
            cumulative=self._budget is not None and len(needed) > LARGEST_EXACT_SET,
            unsure=not all(ledger.could_tell(needed - {item}) for item in needed),
        )

    def _line_up(self, mix: frozenset[Item]) -> tuple[list[Item], list[float]]:
        """Give a mix's items in the order in which to bisect them, and the weight of each."""
        items = [item for item in self._items if item in mix]
        cleared = max((passed & mix for passed in self._ledger.passing), key=len, default=frozenset())
        if self._weigh:
            evidence = self._weigh(mix)
            floor = sum(evidence.values()) / max(len(items), 1) / 50 or 1.0
            weight = {
                item: (evidence.get(item, 0) + floor) * (CLEARED_WEIGHT if item in cleared else 1)
                for item in items
            }
            items = self._arrange(sorted(items, key=weight.__getitem__, reverse=True))
            return items, [weight[item] for item in items]
        # Without `weigh`, the cleared items go first at no weight. Every prefix then holds them, so a
        # failing pair that includes one of them costs no more to find.
        items.sort(key=lambda item: item not in cleared)
        # Where failures have been dense so far, the next is likely to come soon.
        rest = len(items) - len(cleared)
        expected = min(len(self._found) * rest / (len(cleared) + rest / 2 + 1), 20)
        return items, [0.0] * len(cleared) + [(1 - index / rest) ** expected for index in range(rest)]

    def _shortest_prefix(
        self,
        needed: frozenset[Item],
        pool: list[Item],
        weights: list[float],
        counts: Callable[[Symptom], bool],
    ) -> int:
        """Bisect for the length of the shortest prefix of `pool` that fails together with `needed`."""
        ledger = self._ledger
        totals = [0.0, *accumulate(weights)]
        passes, fails = 0, len(pool)
        while fails - passes > 1:
            if needed and fails - passes == 2:
                # The last step of the bisection can be the proof of the set as well.
                for length in (passes + 1, fails):
                    if counts(ledger.probe(needed | {pool[length - 1]})):
                        return length
            parts = self._width() + 1
            cuts = sorted({_cut(totals, passes, fails, part / parts) for part in range(1, parts)})
            prefixes = {cut: needed.union(pool[:cut]) for cut in cuts}
            unknown = [cut for cut in cuts if not ledger.should_pass(prefixes[cut])]
            seen = dict(zip(unknown, ledger.probe_all([prefixes[cut] for cut in unknown]), strict=True))
            fails = min((cut for cut in unknown if counts(seen[cut])), default=fails)
            passes = max((cut for cut in cuts if cut < fails), default=passes)
        return fails


def _cut(totals: list[float], low: int, high: int, share: float) -> int:
    """Give the prefix length strictly between `low` and `high` that is nearest to `share` of their weight.

    `totals` holds the total weight of each prefix.
    """
    target = totals[low] + (totals[high] - totals[low]) * share
    cut = bisect_left(totals, target, low + 1, high - 1)
    return cut - 1 if cut - 1 > low and target - totals[cut - 1] < totals[cut] - target else cut
