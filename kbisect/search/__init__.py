"""Finds minimal failing sets of items. It knows nothing of kernels, files or processes."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import islice

from kbisect.search.ledger import CANNOT_TELL, Item, Ledger
from kbisect.search.search import Search

__all__ = ["CANNOT_TELL", "Ledger", "Search", "localize"]


def localize(
    items: Iterable[Item],
    fails: Callable[[frozenset[Item]], Hashable],
    *,
    weigh: Callable[[frozenset[Item]], Mapping[Item, float]] | None = None,
    max_findings: int | None = None,
) -> list[frozenset[Item]]:
    """Give the minimal subsets of `items` for which `fails` is true.

    Each set returned was seen to fail, and to pass without any one of its items. If adding items
    never cures a failure, every such set is returned. `fails` is asked about a set at most once.

    `fails` may name the symptom instead of saying True; the search then follows one symptom at a time.
    `weigh` is given a set that failed, and says how suspect each of its items is. It only changes
    the order of the probes.

    >>> localize(range(100), lambda mix: 7 in mix or {20, 30} <= mix)
    [frozenset({7}), frozenset({20, 30})]
    """
    search = Search(items, Ledger(lambda mixes: [fails(mix) for mix in mixes]), weigh=weigh)
    return [found.items for found in islice(search, max_findings)]
