"""`selftest`: plant random faults in the oracle's code, and see how many kbisect detects and localizes."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from kbisect import process
from kbisect.culprits import Culprit, Culprits
from kbisect.errors import Undecided
from kbisect.files import file_digest, write_atomically
from kbisect.pool import Pool
from kbisect.probe import Prober
from kbisect.progress import Progress
from kbisect.session import Session
from kbisect.toolchain.compile import object_path
from kbisect.toolchain.faults import possible_faults
from kbisect.verdict import Function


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


def selftest(session: Session, faults: int, seed: int) -> list[Trial]:
    # Every unit is in the mix and looks alike to the search, though all but one are the oracle's own.
    background = {}
    for unit in session.eligible():
        if unit.short_link:
            background[unit.name] = unit.oracle_digest
            if not (home := object_path(session.cache, unit.oracle_digest)).exists():
                write_atomically(home, (session.prober.rig.baseline.tree / unit.name).read_bytes())
    with Progress("planting faults", faults) as progress:
        planted = []
        for trial in planted_faults(session, background, seed):
            planted.append(trial)
            progress.advance()
            if len(planted) == faults:
                break
    if not planted:
        raise Undecided("found no function to plant a fault in; selftest needs the short link and the trace")
    trials = {}
    with Progress("searching for them", len(planted)) as progress:
        for index, trial in Pool(session.settings.jobs).each(partial(_search, session, background), planted):
            trials[index] = trial
            progress.advance()
            session.log(f"selftest: {trial}")
    return [trials[index] for index in sorted(trials)]


def planted_faults(session: Session, units: dict[str, str], seed: int) -> Iterator[Trial]:
    """Each in another function, drawn evenly from all that have a place for one."""
    functions = [function for function in session.prober.rig.baseline_functions() if function.unit in units]
    random.Random(seed).shuffle(functions)
    for start in range(0, len(functions), session.settings.jobs):
        batch = functions[start : start + session.settings.jobs]
        yield from filter(None, Pool(session.settings.jobs).map(partial(_plant, session, seed), batch))


def _plant(session: Session, seed: int, function: Function) -> Trial | None:
    baseline = session.prober.rig.baseline
    command = baseline.command(function.unit)
    chance = random.Random(f"{seed} {function.unit} {function.name}")
    with session.cache.scratch() as scratch:
        assembly, output = scratch / "unit.s", scratch / "unit.o"
        oracle = [*session.oracle, *command.flags, "-w"]
        process.output_of([*oracle, "-S", "-o", assembly, command.source], cwd=baseline.tree)
        lines = assembly.read_text().split("\n")
        places = [
            fault for fault in possible_faults(lines, session.arch.faults) if fault.function == function.name
        ]
        if not places:
            return None
        kind = chance.choice(sorted({fault.kind for fault in places}))
        fault = chance.choice([fault for fault in places if fault.kind == kind])
        lines[fault.line] = fault.replacement
        assembly.write_text("\n".join(lines))
        steps = [
            [*oracle, "-c", "-o", str(output), str(assembly)],
            ["/bin/sh", "-c", command.tail, "sh", str(output)],
        ]
        if not all(process.run(argv, cwd=baseline.tree).ok for argv in steps):
            return None
        content = file_digest(output)
        output.replace(object_path(session.cache, content))
    return Trial(function.unit, function.name, kind, function.ran, content)


def _search(session: Session, background: dict[str, str], trial: Trial) -> Trial:
    prober = Prober(session.prober.rig, Pool(1), not session.settings.no_cache, session.log)
    found: list[Culprit] = []
    settings = session.settings
    objects = background | {trial.unit: trial.object}
    search = Culprits(
        prober,
        objects,
        found.append,
        priors={},
        max_probes=settings.max_probes,
        test_repeats=settings.test_repeats,
    )
    search.find([], lambda _: False, thorough=False)
    return replace(
        trial,
        symptom=f"{found[0].verdict.kind}: {found[0].verdict.title}" if found else "",
        found=tuple(tuple(sorted(culprit.units)) for culprit in found),
        probes=prober.counts["probes"] + prober.counts["cached_probes"],
    )
