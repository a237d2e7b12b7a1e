"""Defines the command `compare`."""

from typing import Any

import click

from kbisect.base.errors import Undecided
from kbisect.base.progress import duration
from kbisect.cli import common, options
from kbisect.cli.session import Session, sampled_target
from kbisect.commands import compare as compare_command
from kbisect.commands.run import Announcer
from kbisect.report.compare import compare_document, compare_notices, compare_total, difference_line


@click.command()
@options.sample
@click.option(
    "--max-findings",
    type=click.IntRange(0),
    default=compare_command.DEFAULT_FINDINGS,
    show_default=True,
    metavar="N",
    help="Stop after this many new ones; 0 only lists the differences.",
)
@options.no_explain
@options.build_and_board
def compare(as_json: bool, max_findings: int, **flags: Any) -> int:
    """Run each function from both compilers in an emulator, and make test cases of what differs."""
    settings, target_name, sampling = sampled_target("compare", flags)
    session = Session("compare", settings, as_json)
    out, log, client = session.out, session.log, session.client
    session.targets.plan(target_name.arch, sampling.only, **target_name.changes)
    if settings.is_demo:
        out.say(common.DEMO_NOTICE)
    announcer = Announcer(client, session.rechecker.publisher, session.announce)
    with client.lease_kept():
        target = session.targets.open_named(target_name)
        wanted = compare_command.CompareOptions(sampling, max_findings, explains=target.explains)
        result = compare_command.compare(target, wanted, announcer.before, announcer.publish, log)
    client.flush_outbox()
    if not result.results:
        unit, why = next(iter(result.left_out.items()))
        raise Undecided(f"nothing was compared: {unit} {why}; `kbisect run` makes a finding of that")
    for unit, function, difference in result.differences:
        if (unit, function) not in result.found:
            out.item(difference_line(target.scope.units[unit].source, function, difference))
    where = f"{target_name.project} on {target.arch}" if target_name.project else target.arch
    document = {
        "arch": target.arch,
        "subject": target_name.subject,
        "seed": sampling.seed,
        **compare_document(result, announcer.before, announcer.now),
        **target.costs(),
        "seconds": round(log.seconds, 1),
    }
    log.save(document)
    total = f"{compare_total(result)}; {where}, seed {sampling.seed}, {duration(log.seconds)}"
    out.finish(total, document, [*compare_notices(result), *session.notices], log.path)
    return 1 if result.findings else 0 if result.compared else 3
