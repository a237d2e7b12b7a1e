"""`run` and `selftest`."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from kbisect.cli import options
from kbisect.errors import BoardUnreachable, UsageError
from kbisect.text import count

if TYPE_CHECKING:
    from kbisect.hunt import Outcome


@click.command()
@options.sample
@click.option("--max-findings", type=click.IntRange(1), metavar="N", help="Stop after this many.")
@options.build
@options.board
def run(as_json: bool, max_findings: int | None, **flags: Any) -> int:
    """Give a sample of units to the candidate, and find those that fail."""
    from kbisect.cli import common
    from kbisect.findings.record import Finding
    from kbisect.hunt import Hunt, draw
    from kbisect.progress import duration
    from kbisect.report.terminal import Output, as_document, describe
    from kbisect.runlog import RunLog, provenance
    from kbisect.sample import DEFAULT_FRACTION
    from kbisect.settings import parse_size

    chosen = common.pop_sampling(flags)
    scene, out = common.scene_for_run(flags), Output(as_json)
    settings = scene.settings
    if flags["arch"] and len(settings.arch) > 1:
        raise UsageError("run takes one --arch; run it once for each, or use `kbisect nightly`")
    sampling = common.sampling_from(chosen, settings, DEFAULT_FRACTION)
    log = RunLog(settings, "run")
    bench = scene.bench(log)
    team, session = bench.team, bench.sessions.get(settings.arches[0], sampling.only)
    if scene.is_demo:
        out.say(common.DEMO_NOTICE)
    try:
        team.renew()
        team.read()
    except BoardUnreachable as error:
        team.tell(str(error))
    before = team.board
    sample = draw(session, sampling)
    if not sample:
        raise UsageError("the sample is empty; raise --fraction or use fewer shards")

    def announce(finding: Finding) -> None:
        stored = before.findings.get(finding.id)
        status = "" if not stored else "was fixed" if stored.fixed else "known"
        owner = before.owner(stored) if stored else None
        line = f"ERROR {describe(finding, status, owner and f'claimed by {owner}')}"
        log(line)
        out.item(line)

    outcome = Hunt(session, sample, known=before.findings.values(), announce=announce).run(
        max_findings=max_findings
    )
    costs = common.costs(bench)
    bench.publish(outcome.findings)
    common.remember_run(settings)
    coverage = [seen for seen in outcome.passed.values() if seen]
    document = {
        "arch": session.arch.name,
        "seed": sampling.seed,
        "sample": sample,
        "complete": outcome.complete,
        **costs,
        "seconds": round(log.seconds, 1),
        "findings": [
            as_document(f, team.board) | {"known": f.id in before.findings} for f in outcome.findings
        ],
        "demo": scene.is_demo,
        "identical": outcome.identical,
        "compiled_only": outcome.compiled_only,
        "passed": len(outcome.passed),
        "ran": outcome.ran,
        "functions": sum(total for _, total in coverage),
        "functions_ran": sum(ran for ran, _ in coverage),
        **provenance(session, sampling),
    }
    log.save({"schema": 1, **document})
    with suppress(OSError):
        session.cache.prune_daily(parse_size(settings.cache_limit))
    effort = f"{count(costs['probes'], 'probe')}, {duration(log.seconds)}"
    total = f"{_summary(outcome)}; {session.arch.name}, seed {sampling.seed}, {effort}"
    out.finish(total, document, [*session.notices, *team.notices], log.path)
    return 1 if outcome.findings else 0 if outcome.complete else 3


def _summary(outcome: "Outcome") -> str:
    coverage = [seen for seen in outcome.passed.values() if seen]
    ran, functions = sum(ran for ran, _ in coverage), sum(total for _, total in coverage)
    units = count(len(outcome.sample), "unit")
    if len(outcome.identical) == len(outcome.sample):
        return f"not tested: {units}, all identical to the oracle's objects"
    parts = [
        f"{count(len(outcome.findings), 'finding')} in {units}, {len(outcome.passed)} passed"
        if outcome.findings
        else f"clean: {units}"
    ]
    parts += [f"{len(outcome.ran)} ran ({ran} of {functions} functions)"] * bool(coverage)
    for number, what in (
        (len(outcome.passed) - len(coverage), "booted untraced"),
        (len(outcome.compiled_only), "compiled only"),
        (len(outcome.identical), "identical to the oracle's"),
    ):
        parts += [f"{number} {what}"] * bool(number)
    text = ", ".join(parts)
    return text if outcome.complete else f"stopped early: {text.removeprefix('clean: ')}"


@click.command()
@click.option("--faults", type=click.IntRange(1, 10000), default=20, show_default=True, metavar="N")
@click.option("--seed", type=int, default=0, metavar="N")
@options.build
@options.as_json
def selftest(as_json: bool, faults: int, seed: int, **flags: Any) -> int:
    """Plant random faults in the oracle's code, and count how many are detected and localized."""
    from dataclasses import asdict

    from kbisect.report.terminal import Output
    from kbisect.runlog import RunLog
    from kbisect.selftest import selftest as measure
    from kbisect.session import Session
    from kbisect.settings import load_settings

    settings, out = load_settings(flags).but(cc=None), Output(as_json)
    log = RunLog(settings, "selftest")
    session = Session(settings, log)
    trials = measure(session, faults, seed)
    functions = session.prober.rig.baseline_functions()
    detected = [trial for trial in trials if trial.found]
    figures = {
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
    for trial in detected:
        if not trial.exact:
            out.item(f"ERROR {trial.fault} in {trial.function} of {trial.unit} was put down to {trial.found}")

    def share(part: str, whole: str) -> str:
        return f"{figures[part]} of {figures[whole]} ({figures[part] / max(figures[whole], 1):.0%})"

    out.say(f"functions that the workload runs: {share('functions_ran', 'functions')}")
    out.say(f"faults detected: {share('detected', 'faults')}")
    out.say(f"in functions that ran: {share('detected_in_functions_that_ran', 'in_functions_that_ran')}")
    each = figures["probes"] / max(len(detected), 1)
    total = f"localized exactly: {share('localized_exactly', 'detected')}, {each:.1f} probes each"
    total += f"; {count(figures['false_findings'], 'false finding')}"
    document = {
        "arch": session.arch.name,
        "seed": seed,
        **figures,
        "trials": [asdict(trial) for trial in trials],
    }
    log.save({"schema": 1, **document})
    out.finish(total, document, session.notices, log.path)
    return 0 if all(trial.exact for trial in detected) else 1


COMMANDS = (run, selftest)
