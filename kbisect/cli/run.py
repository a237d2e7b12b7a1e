"""Defines the commands `run` and `selftest`."""

from contextlib import suppress
from typing import Any

import click

from kbisect.base.errors import UsageError
from kbisect.base.text import count
from kbisect.cli import options


@click.command()
@options.sample
@click.option("--max-findings", type=click.IntRange(1), metavar="N", help="Stop after this many.")
@options.no_explain
@options.accept_identical
@options.build
@options.board
def run(as_json: bool, max_findings: int | None, accept_identical: bool, **flags: Any) -> int:
    """Give a sample of units to the candidate, and find those that fail."""
    from kbisect.base.progress import duration
    from kbisect.board.snapshot import Board
    from kbisect.cli import common
    from kbisect.commands import run as workflow
    from kbisect.commands.provenance import provenance
    from kbisect.commands.run_log import RunLog
    from kbisect.engine.sample import DEFAULT_FRACTION
    from kbisect.model.finding import Finding
    from kbisect.report.run import announcement, coverage_fields, summary
    from kbisect.report.terminal import Output, as_document
    from kbisect.settings.definition import parse_size
    from kbisect.settings.target_names import target_names

    chosen = common.pop_sampling(flags)
    settings, out = common.settings_for_run(flags), Output(as_json)
    if flags["arch"] and len(settings.arch) > 1:
        raise UsageError("run takes one --arch; run it once for each, or use `kbisect nightly`")
    # Take the first target, but with --arch prefer the kernel to a project.
    target_name = min(
        target_names(settings), key=lambda target_name: bool(target_name.project and flags["arch"])
    )
    if target_name.project:  # the `fraction` in kbisect.toml is for the kernel
        settings = settings.but(fraction=chosen["fraction"])
    arch, sampling = (
        target_name.arch,
        common.sampling_from(chosen, settings, 1 if target_name.project else DEFAULT_FRACTION),
    )
    log = RunLog(settings, "run")
    client, targets, checkout = common.open_parts(settings, log)
    target_config = targets.plan(arch, sampling.only, **target_name.changes)
    if settings.is_demo:
        out.say(common.DEMO_NOTICE)

    def announce(finding: Finding, before: Board, now: Board) -> None:
        common.remember_run(settings)  # `show` must find it, even if this run never ends
        line = announcement(finding, before, now)
        log(line)
        out.item(line, is_minor=now.cause(finding).id != finding.id)

    result = workflow.run(
        client, checkout, lambda: targets.open_named(target_name), sampling, max_findings, announce
    )
    common.remember_run(settings)
    target, outcome, costs = result.target, result.outcome, result.target.costs()
    is_tested = not outcome.why_untested(accept_identical)
    causes = len(result.after.causes(outcome.findings))
    document = {
        "arch": arch,
        "subject": target_name.subject,
        "seed": sampling.seed,
        "sample": outcome.sample,
        "complete": outcome.complete,
        "tested": is_tested,
        **costs,
        "seconds": round(log.seconds, 1),
        "causes": causes,
        "findings": [
            as_document(f, result.after) | {"known": f.id in result.before.findings} for f in outcome.findings
        ],
        "demo": settings.is_demo,
        **coverage_fields(outcome, target.untested),
        **provenance(target_config, target.versions(), sampling),
    }
    log.save({"schema": 1, **document})
    with suppress(OSError):
        target_config.cache.prune_daily(parse_size(settings.cache_limit))
    where = f"{target_name.project} on {arch}" if target_name.project else arch
    effort = f"{count(costs['probes'], 'probe')}, {duration(log.seconds)}"
    total = summary(outcome, target.untested, causes, accept_identical, traced=not target_name.project)
    total += f"; {where}, seed {sampling.seed}, {effort}"
    out.finish(total, document, [*target.notices, *client.notices], log.path)
    return 1 if outcome.findings else 0 if outcome.complete and is_tested else 3


@click.command()
@click.option("--faults", type=click.IntRange(1, 10000), default=20, show_default=True, metavar="N")
@click.option("--seed", type=int, default=0, metavar="N")
@click.option("--only-running", is_flag=True, help="Plant only in functions that the workload runs.")
@options.build
@options.as_json
def selftest(as_json: bool, faults: int, seed: int, only_running: bool, **flags: Any) -> int:
    """Plant random faults in the oracle's code, and count how many are detected and narrowed."""
    from dataclasses import asdict

    from kbisect.commands import selftest as workflow
    from kbisect.commands.run_log import RunLog
    from kbisect.report.run import selftest_lines
    from kbisect.report.terminal import Output
    from kbisect.settings.loading import load_settings
    from kbisect.wiring.targets import Targets

    settings, out = load_settings(flags).but(cc=None), Output(as_json, max_items=3)
    if settings.project:
        raise UsageError("selftest plants its faults in the kernel; drop --project")
    log = RunLog(settings, "selftest")
    target = Targets(settings, log).open(settings.arches[0])
    test = workflow.SelfTest(settings, target, seed, log)
    trials = test.trials(faults, only_running=only_running)
    mixes = test.mixes(trials)
    figures = workflow.figures(trials, mixes, target.runner.functions)
    wrong = [
        f"{trial.fault} in {trial.function} of {trial.unit} was put down to "
        f"{(trial.functions or trial.narrowed) if trial.exact else trial.found}"
        for trial in trials
        if (trial.found and not trial.exact) or trial.is_narrowed_wrongly
    ]
    wrong += [f"{', '.join(ids)} were given one cause" for mixed in mixes for ids in mixed.joined]
    for line in wrong:
        out.item(f"ERROR {line}")
    *lines, total = selftest_lines(figures)
    for line in lines:
        out.say(line)
    document = {"arch": target.arch, "seed": seed, **figures, "trials": [asdict(trial) for trial in trials]}
    log.save({"schema": 1, **document})
    out.finish(total, document, target.notices, log.path)
    return 1 if wrong else 0


COMMANDS = (run, selftest)
