"""Does `selftest --compare`: plants faults in any function, and counts those that comparing notices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kbisect.binary.disassembly import stem
from kbisect.commands.planting import FaultyCompiler
from kbisect.commands.selftest import SelfTest, Trial
from kbisect.explain.compare.comparer import Comparer, Task
from kbisect.model.difference import Compared
from kbisect.settings.definition import Settings


@dataclass(frozen=True)
class CompareTrial:
    """One planted fault, and what comparing every function of its unit showed."""

    unit: str
    function: str
    fault: str
    ran: bool  # whether a good boot runs the function
    difference: str  # the first in a run that entered the function; "" if the fault was missed
    differs_in: str
    false_findings: list[str]  # the differences in runs that never entered it
    why_not_compared: str


def compare_trials(
    test: SelfTest,
    comparer: Comparer,
    settings: Settings,
    faults: int,
    seed: int,
    only_running: bool,
    log: Callable[[str], None],
) -> list[CompareTrial]:
    """Plant faults, each in an object of its own. The comparer is given whole objects, and nothing else."""
    comparer.require_tools()
    planted = [trial for trial, _ in test.plant(faults, only_running=only_running)]
    tasks = [Task(one.unit, one.object, FaultyCompiler(test.planter, one.function)) for one in planted]
    trials = list(map(_judged, planted, comparer.compare(tasks, seed, settings.jobs, use_cache=False)))
    for trial in trials:
        log(f"selftest: {trial}")
    return trials


def _judged(planted: Trial, results: Sequence[Compared]) -> CompareTrial:
    name, true, false = stem(planted.function), [], []
    for one in sorted(results, key=lambda one: one.function != name):
        if one.difference and name in (one.function, *one.difference.through):
            true.append((str(one.difference), one.function))
        elif one.difference:
            false.append(f"{one.function}: {one.difference}")
    why_not = "".join(one.why_not for one in results if one.function == name)
    return CompareTrial(
        planted.unit, name, planted.fault, planted.ran, *next(iter(true), ("", "")), false, why_not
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
