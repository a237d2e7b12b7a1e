"""Ranks the units that a failed boot points to. The ranking orders the search and never decides it."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from kbisect.binary.address_map import AddressMap
from kbisect.model.verdict import Function

RECENT_BLOCKS = 10000
PROMPT_BLOCKS = 20
# Once one of these runs, the kernel is only reporting what went wrong.
_REPORTING = (
    "oops_enter",
    "bust_spinlocks",
    "panic",
    "__warn",
    "warn_slowpath_fmt",
    "report_bug",
    "dump_stack",
)


def functions_run(
    addr_map: AddressMap, trace: Sequence[int], units: Collection[str] | None = None
) -> list[Function]:
    """List the functions of these units, or of all units, each with whether the trace entered it."""
    ordered, code = [*sorted(trace), math.inf], addr_map.code
    return [
        Function(name, unit, ordered[bisect_left(ordered, address)] < address + size)
        for start, length, unit in addr_map.sections
        if units is None or unit in units
        for address, size, name in code[bisect_left(code, (start,)) : bisect_left(code, (start + length,))]
        if size
    ]


def coverage(functions: Iterable[Function], mix: Iterable[str]) -> dict[str, tuple[int, int]]:
    """Count, for each unit of the mix, its functions that ran and all of its functions."""
    ran: Counter[str] = Counter()
    total: Counter[str] = Counter()
    for function in functions:
        ran[function.unit] += function.ran
        total[function.unit] += 1
    return {unit: (ran[unit], total[unit]) for unit in mix}


def before_the_report(addr_map: AddressMap, trace: Sequence[int], not_run: Collection[str]) -> Sequence[int]:
    """Cut a trace where the kernel starts to report the failure."""
    entries = {symbol[0] for name in _REPORTING if name in not_run and (symbol := addr_map.symbol(name))}
    return trace[: next((index for index, address in enumerate(trace) if address in entries), len(trace))]


def boot_suspects(
    addr_map: AddressMap,
    trace: Sequence[int],
    frames: Sequence[int],
    not_run: Collection[str],
    ran: Mapping[str, tuple[int, int]],
) -> dict[str, float]:
    """Weigh each unit of the mix by its place in the backtrace, its recent code and its coverage.

    `not_run` names the functions that the baseline has and does not run: error paths, mostly.
    """
    recent = (
        addr_map.unit_at(address)
        for address in reversed(trace[-RECENT_BLOCKS:])
        if (function := addr_map.function_at(address)) and function[0] not in not_run
    )
    # A fault is as likely in one block as in another, and tends to show soon after it first runs.
    new_code: defaultdict[str, float] = defaultdict(float)
    for age, unit in enumerate(recent):
        new_code[unit or ""] += 1 / (age + PROMPT_BLOCKS)
    weights: Counter[str] = Counter()
    rankings: list[tuple[float, Mapping[str, float]]] = [
        (0.45, _by_rank(map(addr_map.unit_at, frames))),
        (0.50, new_code),
        (0.05, {unit: functions for unit, (functions, _) in ran.items()}),
    ]
    for share, ranking in rankings:
        total = sum(ranking.values())
        weights.update(
            {unit: share * weight / total for unit, weight in ranking.items() if weight and unit in ran}
        )
    return dict(weights)


def _by_rank(units: Iterable[str | None]) -> dict[str, float]:
    """Give each unit a weight that falls with its place in the order."""
    return {unit: rank**-1.3 for rank, unit in enumerate(filter(None, dict.fromkeys(units)), 1)}
