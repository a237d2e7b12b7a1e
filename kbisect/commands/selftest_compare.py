"""Does `selftest --compare`: plants faults in any function, and counts those that comparing notices."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kbisect.binary.disassembly import functions_in, stem
from kbisect.commands.planting import FaultyCompiler
from kbisect.commands.selftest import SelfTest, Trial
from kbisect.explain.compare.comparer import Comparer, Task
from kbisect.model.difference import Compared
from kbisect.settings.definition import Settings

COMPANY = 3  # how many callers, and how many other functions, are compared with the faulty one


@dataclass(frozen=True)
class CompareTrial:
    """One planted fault, and what comparing showed."""

    unit: str
    function: str
    fault: str
    ran: bool  # whether a good boot runs the function
    difference: str  # the first in a run that entered the function; "" if the fault was missed
    differs_in: str
    false_findings: list[str]  # the differences in runs that never entered it
    why_not_compared: str
    inputs: int  # that the function itself was given


def compare_trials(
    test: SelfTest,
    comparer: Comparer,
    settings: Settings,
    faults: int,
    seed: int,
    only_running: bool,
    log: Callable[[str], None],
) -> list[CompareTrial]:
    """Plant faults, each in an object of its own, and compare some of each object's functions."""
    comparer.require_tools()
    planted = [trial for trial, _ in test.plant(faults, only_running=only_running)]
    tasks = [
        Task(one.unit, one.object, FaultyCompiler(test.planter, one.function), _chosen(one, comparer, seed))
        for one in planted
    ]
    results = comparer.compare(tasks, seed, settings.jobs, use_cache=not settings.no_cache)
    trials = list(map(_judged, planted, results))
    for trial in trials:
        log(f"selftest: {trial}")
    return trials


def _chosen(planted: Trial, comparer: Comparer, seed: int) -> list[str]:
    """Choose the faulty function, some of its callers and some others. The comparer gets one sorted list.

    Each function's result depends on no other's, so `compare` notices at least these faults.
    """
    name, rng = stem(planted.function), random.Random(f"{seed} {planted.function}")
    code = functions_in(comparer.candidate.arch, comparer.cache.object_path(planted.object))
    callers = sorted({stem(other) for other, one in code.items() if name in one.mentions()} - {name})
    others = sorted({*map(stem, code)} - {name, *callers})
    return sorted(
        {name, *(one for group in (callers, others) for one in rng.sample(group, min(len(group), COMPANY)))}
    )


def _judged(planted: Trial, results: Sequence[Compared]) -> CompareTrial:
    name, true, false = stem(planted.function), [], []
    for one in sorted(results, key=lambda one: one.function != name):
        if one.difference and name in (one.function, *one.difference.through):
            true.append((str(one.difference), one.function))
        elif one.difference:
            false.append(f"{one.function}: {one.difference}")
    why_not = "".join(one.why_not for one in results if one.function == name)
    return CompareTrial(
        planted.unit,
        name,
        planted.fault,
        planted.ran,
        *next(iter(true), ("", "")),
        false,
        why_not,
        sum(one.inputs for one in results if one.function == name),
    )


def figures(trials: Sequence[CompareTrial]) -> dict[str, int]:
    """Give the counts that `selftest --compare` reports, by name."""
    detected = [trial for trial in trials if trial.difference]
    return {
        "faults": len(trials),
        "in_functions_that_ran": sum(trial.ran for trial in trials),
        "detected": len(detected),
        "detected_in_the_function_itself": sum(trial.differs_in == trial.function for trial in detected),
        "in_functions_not_compared": sum(bool(trial.why_not_compared) for trial in trials),
        "false_findings": sum(len(trial.false_findings) for trial in trials),
    }
