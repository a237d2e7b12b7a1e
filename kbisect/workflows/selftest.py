"""`selftest`: plant random faults in the oracle's code, and see how many kbisect detects and localizes."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided
from kbisect.base.pool import Pool
from kbisect.base.progress import Progress
from kbisect.engine.culprits import Culprit, Question, find_culprits
from kbisect.engine.probe import Runner
from kbisect.engine.prober import Prober
from kbisect.model.arch import architecture
from kbisect.model.protocols import Subject
from kbisect.model.unit import Mix
from kbisect.model.verdict import Function
from kbisect.toolchain.faults import Rules, possible_faults
from kbisect.workflows.settings import Settings
from kbisect.workflows.wiring.compilers import get_oracle
from kbisect.workflows.wiring.target import Target


@dataclass(frozen=True)
class Trial:
    unit: str
    function: str
    fault: str
    ran: bool  # whether a good boot runs the function
    object: str
    symptom: str = ""
    found: tuple[tuple[str, ...], ...] = ()
    probes: int = 0

    @property
    def exact(self) -> bool:
        return self.found == ((self.unit,),)

    @property
    def false_findings(self) -> int:
        return sum(units != (self.unit,) for units in self.found)


def selftest(
    settings: Settings, target: Target, faults: int, seed: int, log: Callable[[str], None]
) -> list[Trial]:
    runner, arch, pool = target.runner, architecture(target.arch), Pool(settings.jobs)
    subject, cache = runner.subject, runner.cache
    # Every unit is in the mix and looks alike to the search, though all but one are the oracle's own.
    background = subject.oracle_objects([unit.name for unit in target.scope.eligible() if unit.fast])
    functions = [function for function in runner.functions if function.unit in background]
    random.Random(seed).shuffle(functions)
    plant = partial(_plant, subject, get_oracle(settings, arch), arch.faults, cache, seed)
    planted = []
    with Progress("planting faults", faults) as progress:
        for trial in islice(_planted(functions, plant, pool), faults):
            planted.append(trial)
            progress.advance()
    if not planted:
        raise Undecided("found no function to plant a fault in; selftest needs the short link and the trace")
    trials = {}
    with Progress("searching for them", len(planted)) as progress:
        for index, trial in pool.each(partial(_search, settings, runner, background, log), planted):
            trials[index] = trial
            progress.advance()
            log(f"selftest: {trial}")
    return [trials[index] for index in sorted(trials)]


def figures(trials: Sequence[Trial], functions: Sequence[Function]) -> dict[str, int]:
    detected = [trial for trial in trials if trial.found]
    return {
        "faults": len(trials),
        "in_functions_that_ran": sum(trial.ran for trial in trials),
        "detected": len(detected),
        "detected_in_functions_that_ran": sum(trial.ran for trial in detected),
        "localized_exactly": sum(trial.exact for trial in detected),
        "false_findings": sum(trial.false_findings for trial in trials),
        "probes": sum(trial.probes for trial in detected),
        "functions": len(functions),
        "functions_ran": sum(function.ran for function in functions),
    }


def _planted(
    functions: Sequence[Function], plant: Callable[[Function], Trial | None], pool: Pool
) -> Iterator[Trial]:
    """One in each function that has a place for one."""
    for start in range(0, len(functions), pool.size):
        yield from filter(None, pool.map(plant, functions[start : start + pool.size]))


def _plant(
    subject: Subject, oracle: Sequence[str], rules: Rules, cache: Cache, seed: int, function: Function
) -> Trial | None:
    command = subject.command(function.unit)
    chance = random.Random(f"{seed} {function.unit} {function.name}")
    with cache.scratch() as scratch:
        assembly, output = scratch / "unit.s", scratch / "unit.o"
        compiler = [*oracle, *command.flags, "-w"]
        process.output_of([*compiler, "-S", "-o", assembly, command.source], cwd=command.folder)
        lines = assembly.read_text().split("\n")
        places = [fault for fault in possible_faults(lines, rules) if fault.function == function.name]
        if not places:
            return None
        kind = chance.choice(sorted({fault.kind for fault in places}))
        fault = chance.choice([fault for fault in places if fault.kind == kind])
        lines[fault.line] = fault.replacement
        assembly.write_text("\n".join(lines))
        steps = [
            [*compiler, "-c", "-o", str(output), str(assembly)],
            ["/bin/sh", "-c", command.tail, "sh", str(output)],
        ]
        if not all(process.run(argv, cwd=command.folder).ok for argv in steps):
            return None
        return Trial(function.unit, function.name, kind, function.ran, cache.keep_object(output))


def _search(
    settings: Settings, runner: Runner, background: Mix, log: Callable[[str], None], trial: Trial
) -> Trial:
    """With a prober of its own and one job, so that its probes can be counted."""
    alone, found = Pool(1), list[Culprit]()
    prober = Prober(
        runner, runner.cache, alone, repeats=settings.test_repeats, use_cache=not settings.no_cache, log=log
    )
    question = Question({**background, trial.unit: trial.object}, runner.subject.units, settings.max_probes)
    find_culprits(question, prober, alone, found.append)
    return replace(
        trial,
        symptom=f"{found[0].verdict.kind}: {found[0].verdict.title}" if found else "",
        found=tuple(tuple(sorted(culprit.units)) for culprit in found),
        probes=prober.counts["probes"] + prober.counts["cached_probes"],
    )
