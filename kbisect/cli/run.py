"""Defines the command `run`."""

from contextlib import suppress
from functools import partial
from typing import Any

import click

from kbisect.base.progress import duration
from kbisect.base.text import count
from kbisect.cli import common, options
from kbisect.cli.session import Session, sampled_target
from kbisect.commands import run as run_command
from kbisect.commands.provenance import provenance
from kbisect.report.run import coverage_fields, summary
from kbisect.report.terminal import as_document
from kbisect.settings.definition import parse_size


@click.command()
@options.sample
@click.option("--max-findings", type=click.IntRange(1), metavar="N", help="Stop after this many.")
@options.no_explain
@options.accept_identical
@options.build_and_board
def run(as_json: bool, max_findings: int | None, accept_identical: bool, **flags: Any) -> int:
    """Give a sample of units to the candidate, and find those that fail."""
    settings, target_name, sampling = sampled_target("run", flags)
    arch = target_name.arch
    session = Session("run", settings, as_json)
    out, log, client, targets = session.out, session.log, session.client, session.targets
    target_config = targets.plan(arch, sampling.only, **target_name.changes)
    if settings.is_demo:
        out.say(common.DEMO_NOTICE)

    open_target = partial(targets.open_named, target_name)
    result = run_command.run(
        client, session.rechecker.publisher, open_target, sampling, max_findings, session.announce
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
    log.save(document)
    with suppress(OSError):
        target_config.cache.prune_daily(parse_size(settings.cache_limit))
    where = f"{target_name.project} on {arch}" if target_name.project else arch
    effort = f"{count(costs['probes'], 'probe')}, {duration(log.seconds)}"
    total = summary(outcome, target.untested, causes, accept_identical, traced=not target_name.project)
    total += f"; {where}, seed {sampling.seed}, {effort}"
    out.finish(total, document, [*target.notices, *client.notices], log.path)
    return 1 if outcome.findings else 0 if outcome.complete and is_tested else 3
