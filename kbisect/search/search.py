"""The search: narrow a failing mix to a minimal one, set that aside, and look again."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Generic

from kbisect.search.ledger import Item, Ledger, Symptom

# An item that has passed can still be half of a pair.
CLEARED_WEIGHT = 0.03
# Under a budget, a failure that needs more items than this is taken to need "enough of them".
LARGEST_EXACT_SET = 3


@dataclass(frozen=True)
class Found(Generic[Item]):
    items: frozenset[Item]
    cumulative: bool = False


class Search(Generic[Item]):
    """Iterate to get each minimal failing set as soon as it is known."""

    def __init__(
        self,
        items: Iterable[Item],
        ledger: Ledger[Item],
        *,
        known: Iterable[frozenset[Item]] = (),
        weigh: Callable[[frozenset[Item]], Mapping[Item, float]] | None = None,
        width: Callable[[], int] = lambda: 1,
        budget: int | None = None,
    ) -> None:
        """
        `known` sets are already known to fail. `width` says how many probes can run at once now.
        `budget` limits the probes for one failure, and those that look for overlapping sets.
        """
        self._items = list(dict.fromkeys(items))
        self._ledger, self._weigh, self._width, self._budget = ledger, weigh, width, budget
        self._found = list(known)
        self.complete = True

    def __iter__(self) -> Iterator[Found[Item]]:
        # A set not yet found contains no found one, so it lies in some mix that lacks one item of
        # each. When all of those mixes pass, nothing is left.
        everything = frozenset(self._items)
        rank = {item: index for index, item in enumerate(self._items)}
        pending: list[frozenset[Item]] = [frozenset()]
        passes = 0
        while pending:
            left_out = pending.pop()
            whole = next((found for found in self._found if found.isdisjoint(left_out)), None)
            if whole is not None:
                pending += [left_out | {item} for item in sorted(whole, key=rank.__getitem__)]
                continue
            mix = everything - left_out
            if self._ledger.should_pass(mix):
                continue
            if self._budget is not None and passes >= self._budget:
                self.complete = False
                return
            if not self._ledger.probe(mix):
                passes += 1
                continue
            found = self._narrow(mix)
            if found.cumulative:
                # Countless other sets would show the same thing.
                self._ledger.ignore(self._ledger.probe(found.items))
                self.complete = False
            else:
                self._found.append(found.items)
            pending.append(left_out)
            yield found

    def _narrow(self, mix: frozenset[Item]) -> Found[Item]:
        """Line the items up and bisect for the shortest prefix that fails: its last item is needed. Repeat."""
        ledger = self._ledger
        symptom, start = ledger.probe(mix), len(ledger)
        needed: frozenset[Item] = frozenset()
        pool, weights = self._line_up(mix)
        while pool and (not needed or ledger.probe(needed) != symptom):
            if needed:
                # The symptom may only be shifting with the kernel's layout, and chasing that takes
                # many innocent items. Another failure has to be narrowed anyway, so it goes first.
                others = [other for other, seen in ledger.failures_within(mix).items() if seen != symptom]
                if others:
                    return self._narrow(min(others, key=len))
                if self._budget is not None and len(ledger) - start >= self._budget:
                    return Found(needed.union(pool), cumulative=True)
                weights = weights if self._weigh else [1.0] * len(pool)
            last = self._shortest_prefix(needed, pool, weights, symptom) - 1
            needed |= {pool[last]}
            pool, weights = pool[:last], weights[:last]
        # So far it was only inferred that every item is needed.
        if len(needed) > 1 or not ledger.passing:
            for item in filter(needed.__contains__, self._items):
                if ledger.probe(needed - {item}):
                    return self._narrow(needed - {item})
        return Found(needed, cumulative=self._budget is not None and len(needed) > LARGEST_EXACT_SET)

    def _line_up(self, mix: frozenset[Item]) -> tuple[list[Item], list[float]]:
        items = [item for item in self._items if item in mix]
        cleared = max((passed & mix for passed in self._ledger.passing), key=len, default=frozenset())
        if self._weigh:
            evidence = self._weigh(mix)
            floor = sum(evidence.values()) / max(len(items), 1) / 50 or 1.0
            weight = {
                item: (evidence.get(item, 0) + floor) * (CLEARED_WEIGHT if item in cleared else 1)
                for item in items
            }
            items.sort(key=weight.__getitem__, reverse=True)
            return items, [weight[item] for item in items]
        # Blind, the cleared items go first at no weight: every prefix holds them, so a pair with
        # one foot among them costs no more to find.
        items.sort(key=lambda item: item not in cleared)
        # Where failures have been dense so far, the next is likely to come soon.
        rest = len(items) - len(cleared)
        expected = min(len(self._found) * rest / (len(cleared) + rest / 2 + 1), 20)
        return items, [0.0] * len(cleared) + [(1 - index / rest) ** expected for index in range(rest)]

    def _shortest_prefix(
        self, needed: frozenset[Item], pool: list[Item], weights: list[float], symptom: Symptom
    ) -> int:
        ledger = self._ledger
        mass = [0.0, *accumulate(weights)]
        passes, fails = 0, len(pool)
        while fails - passes > 1:
            if needed and fails - passes == 2:
                # The last step of the bisection can be the proof of the set as well.
                for length in (passes + 1, fails):
                    if ledger.probe(needed | {pool[length - 1]}) == symptom:
                        return length
            parts = self._width() + 1
            cuts = sorted({_cut(mass, passes, fails, part / parts) for part in range(1, parts)})
            prefixes = {cut: needed.union(pool[:cut]) for cut in cuts}
            unknown = [cut for cut in cuts if not ledger.should_pass(prefixes[cut])]
            seen = dict(zip(unknown, ledger.probe_all([prefixes[cut] for cut in unknown]), strict=True))
            fails = min((cut for cut in unknown if seen[cut] == symptom), default=fails)
            passes = max((cut for cut in cuts if cut < fails), default=passes)
        return fails


def _cut(mass: list[float], low: int, high: int, share: float) -> int:
    """The prefix length strictly between `low` and `high` that comes nearest to `share` of their weight."""
    target = mass[low] + (mass[high] - mass[low]) * share
    cut = bisect_left(mass, target, low + 1, high - 1)
    return cut - 1 if cut - 1 > low and target - mass[cut - 1] < mass[cut] - target else cut
