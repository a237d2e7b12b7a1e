"""Words the result of `selftest`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

from kbisect.base.text import count
from kbisect.commands import selftest, selftest_compare
from kbisect.model.verdict import Function


class SelftestReport(NamedTuple):
    """What to print, and the fields of the JSON document."""

    errors: list[str]  # what kbisect got wrong
    lines: list[str]  # the last is the total
    fields: dict[str, object]


def selftest_report(
    trials: Sequence[selftest.Trial], mixes: Sequence[selftest.MixResult], functions: Sequence[Function]
) -> SelftestReport:
    figures = selftest.figures(trials, mixes, functions)
    errors = [
        f"{trial.fault} in {trial.function} of {trial.unit} was put down to "
        f"{(trial.functions or trial.narrowed) if trial.exact else trial.found}"
        for trial in trials
        if (trial.found and not trial.exact) or trial.is_narrowed_wrongly
    ]
    errors += [f"{', '.join(ids)} were given one cause" for mixed in mixes for ids in mixed.joined]
    return SelftestReport(errors, _lines(figures), {**figures, "trials": [*map(asdict, trials)]})


def compare_selftest_report(trials: Sequence[selftest_compare.CompareTrial]) -> SelftestReport:
    figures = selftest_compare.figures(trials)
    errors = [f"in {trial.unit}, falsely: {line}" for trial in trials for line in trial.false_findings]
    total = (
        f"comparing noticed {figures['detected']} of {count(len(trials), 'planted fault')} "
        f"({figures['detected'] / len(trials):.0%}); {count(len(errors), 'false difference')}"
    )
    return SelftestReport(errors, [total], {**figures, "trials": [*map(asdict, trials)]})


def _lines(figures: Mapping[str, int]) -> list[str]:
    """Give the lines that report `selftest`'s figures. The total comes last."""

    def share(part: str, whole: str) -> str:
        return f"{figures[part]} of {figures[whole]} ({figures[part] / max(figures[whole], 1):.0%})"

    def each(probes: str) -> str:
        return f"{figures[probes] / max(figures['detected'], 1):.1f} probes each"

    return [
        f"functions that the workload runs: {share('functions_ran', 'functions')}",
        f"faults detected: {share('detected', 'faults')}",
        f"in functions that ran: {share('detected_in_functions_that_ran', 'in_functions_that_ran')}",
        f"on instructions that ran: {share('detected', 'on_instructions_that_ran')}",
        f"narrowed to exactly their function: {share('narrowed_exactly', 'detected')}"
        f", {each('narrowing_probes')}; {figures['narrowed_wrongly']} to a wrong one",
        f"sharing a cause, in mixes of up to five: {share('sharing_a_cause', 'findings_in_mixes')}",
        f"localized exactly: {share('localized_exactly', 'detected')}, {each('probes')}"
        f"; {count(figures['false_findings'], 'false finding')}",
    ]
