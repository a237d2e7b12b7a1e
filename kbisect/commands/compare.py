"""Does `compare`: runs each function of a sample from both compilers in the emulator."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from kbisect.base.errors import UsageError
from kbisect.base.text import some
from kbisect.binary.objfile import Unreadable
from kbisect.engine.sample import Sampling
from kbisect.explain.compare.comparer import Task
from kbisect.model.difference import Compared, Difference
from kbisect.settings.definition import Settings
from kbisect.wiring.target import Target


@dataclass
class CompareResult:
    """What came of comparing a sample."""

    sample: Sequence[str]
    results: dict[str, list[Compared]] = field(default_factory=dict)  # by unit
    left_out: dict[str, str] = field(default_factory=dict)  # the units with no object to run, and why

    @property
    def functions(self) -> list[Compared]:
        return [one for results in self.results.values() for one in results]

    @property
    def compared(self) -> int:
        return sum(not one.why_not for one in self.functions)

    @property
    def differences(self) -> list[tuple[str, str, Difference]]:
        """Each difference, after its unit and its function."""
        return [
            (unit, one.function, one.difference)
            for unit, results in self.results.items()
            for one in results
            if one.difference
        ]

    @property
    def reasons(self) -> dict[str, int]:
        """Why functions were not compared, commonest first, each with its count."""
        return dict(Counter(one.why_not for one in self.functions if one.why_not).most_common())


def compare(
    target: Target, sampling: Sampling, settings: Settings, log: Callable[[str], None]
) -> CompareResult:
    """Compile a sample of the target's C units with the candidate, and compare every function in them."""
    comparer = target.object_tools.comparer
    comparer.require_tools()
    sample = [unit for unit in target.scope.draw(sampling) if not target.scope.units[unit].is_assembly]
    if not sample:
        raise UsageError("the sample has no C file; raise --fraction or use fewer shards")
    result, tasks = CompareResult(sample), []
    for unit, compiled in target.objects.compile(sample).items():
        try:
            if not compiled.object:
                result.left_out[unit] = f"does not compile: {compiled.errors[0].text}"
            elif functions := comparer.functions_in(compiled.object):
                tasks.append(Task(unit, compiled.object, comparer.candidate, functions))
        except Unreadable as error:
            result.left_out[unit] = f"has an object that cannot be read: {error}"
    if not tasks and not result.left_out:
        sources = some([target.scope.units[unit].source for unit in sample], 3)
        raise UsageError(f"there is no function to compare in {sources}; choose other files")
    compared = comparer.compare(tasks, sampling.seed, settings.jobs, use_cache=not settings.no_cache)
    result.results = {
        task.unit: found
        for task, found in sorted(zip(tasks, compared, strict=True), key=lambda pair: pair[0].unit)
    }
    for unit, results in result.results.items():
        for one in results:
            if one.why_not:
                log(f"not compared: {one.function} in {unit}: {one.why_not}")
            elif difference := one.difference:
                log("\n    ".join([f"{one.function} in {unit}: {difference}", *difference.details()]))
    return result
