"""`replay`: build and judge a finding's mix again, for a person or a debugger."""

from collections.abc import Callable
from dataclasses import dataclass

from kbisect.base.errors import Undecided, UsageError
from kbisect.engine.objects import mix_of
from kbisect.engine.probe import Probe, Runner
from kbisect.model.finding import Finding
from kbisect.model.protocols import BuildFailure
from kbisect.model.unit import Mix
from kbisect.toolchain.messages import link_errors
from kbisect.workflows.targets import Targets
from kbisect.workflows.wiring.target import Debugger, Target


@dataclass(frozen=True)
class Replayed:
    failure: Finding | None  # as it fails now
    console: str = ""


def replay(
    targets: Targets, finding: Finding, gdb_port: int | None, say: Callable[[str], None]
) -> Replayed | None:
    """None after a debugger has had it."""
    target, units = _where_it_failed(targets, finding)
    compiled = target.objects.compile(units)
    if errors := target.describer.compile_findings(compiled):
        return Replayed(target.bundler.write(errors[0]))
    mix = mix_of(compiled)
    if gdb_port is not None:
        _debug(target.runner, target.debugger, mix, gdb_port, say)
        return None
    verdict = target.runner.run(Probe(mix))
    failure = target.bundler.write(target.describer.probe_finding(mix, verdict)) if verdict.failed else None
    return Replayed(failure, verdict.output)


def _where_it_failed(targets: Targets, finding: Finding) -> tuple[Target, list[str]]:
    for sighting in finding.sightings:
        target = targets.matching(finding.arch, sighting.context)
        if target and target.scope.units.keys() >= set(sighting.units):
            return target, sighting.units
    raise Undecided(
        f"{finding.id} needs a kernel, config or workload that is not set up here; see `kbisect show`"
    )


def _debug(
    runner: Runner, debugger: Debugger | None, mix: Mix, port: int, say: Callable[[str], None]
) -> None:
    if not debugger:
        raise UsageError("--gdb cannot reach inside --test; drop one of them")
    with runner.built(Probe(mix)) as built:
        if isinstance(built, BuildFailure):
            raise Undecided(
                f"there is nothing to debug: {link_errors(built.output)[0].text}; mend the link first"
            )
        debugger(built, port, say)
