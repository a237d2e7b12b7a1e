"""Defines the commands `list`, `show`, `replay` and `recheck`."""

from typing import Any

import click

from kbisect.base.text import count
from kbisect.cli import options

LISTED = 10


@click.command("list")
@click.option("--all", "everything", is_flag=True, help="One line for every finding, fixed ones too.")
@options.arch
@options.board
def list_(as_json: bool, everything: bool, **flags: Any) -> int:
    """Show the causes on the board and their findings, with states, owners and ages."""
    from collections import Counter

    from kbisect.base.progress import duration
    from kbisect.cli.common import settings_after_run
    from kbisect.model.finding import parse_timestamp
    from kbisect.report.terminal import Output, as_document, describe, folded
    from kbisect.wiring.board import open_board

    settings = settings_after_run(flags)
    client, room = open_board(settings), float("inf") if everything else LISTED
    client.catch_up()
    board, out = client.read(), Output(as_json, max_items=room)
    arches = settings.arch if flags["arch"] else None
    findings = [finding for finding in board.findings.values() if not arches or finding.arch in arches]
    states = {finding.id: board.state(finding) for finding in findings}
    findings.sort(key=lambda finding: (finding.fixed, states[finding.id], finding.id))
    shown = [finding for finding in findings if (everything or not finding.fixed) and not as_json]
    for finding, remark in folded(shown, board, room):
        lead, owner = board.taken_through(finding), board.owner(finding)
        claim = board.claims.get(lead.id) if lead else None
        since = (
            claim.since if claim else parse_timestamp(finding.fixed_at if finding.fixed else finding.found_at)
        )
        age = duration(max(board.now - since, 0)) if since else "long"
        state = f"claimed by {owner}" if owner else states[finding.id]
        deferred = "deferred" if board.cause(finding).is_deferred else ""
        line = describe(finding, f"{state} for {age}", deferred, remark)
        out.item(f"{'fixed' if finding.fixed else 'ERROR'} {line}")
    totals = Counter(states.values())
    by_state = ", ".join(f"{totals[state]} {state}" for state in ("open", "claimed", "fixed"))
    causes = len(board.causes(finding for finding in findings if not finding.fixed))
    total = f"{count(len(findings), 'finding')}: {by_state}; {count(causes, 'cause')} left"
    documents = [as_document(finding, board) for finding in findings if as_json]
    out.finish(total, {"findings": documents, "causes": causes}, client.notices)
    return 0


@click.command()
@click.argument("finding_id", metavar="ID")
@options.board
def show(as_json: bool, finding_id: str, **flags: Any) -> int:
    """Print a finding's brief."""
    from kbisect.cli.common import settings_after_run
    from kbisect.commands.briefing import briefing, find
    from kbisect.report.terminal import as_document, print_json
    from kbisect.wiring.board import open_board

    settings = settings_after_run(flags)
    client = open_board(settings)
    finding = find(client, settings.bundles, finding_id)
    brief = briefing(settings.bundles, client.board, finding)
    if as_json:
        print_json({"finding": as_document(finding, client.board), "brief": brief})
    else:
        click.echo(brief, nl=False)
    return 0


@click.command()
@click.argument("finding_id", metavar="ID")
@click.option("--gdb", is_flag=True, help="Stop before the first instruction and wait for a debugger.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Its loopback port [a free one]."
)
@options.no_explain
@options.build
@options.board
def replay(as_json: bool, finding_id: str, gdb: bool, port: int, **flags: Any) -> int:
    """Run a finding again with today's candidate, and refresh its bundle."""
    from kbisect.cli import common
    from kbisect.commands import replay as workflow
    from kbisect.commands.run_log import RunLog
    from kbisect.report.terminal import Output, describe

    settings, out = common.settings_after_run(flags), Output(as_json)
    log = RunLog(settings, "replay")
    client, targets, _ = common.open_parts(settings, log)
    finding = client.read().lookup(finding_id)
    replayed = workflow.replay(targets, finding, port if gdb else None, out.say)
    if not replayed:
        return 0
    failure = replayed.failure
    log(replayed.console)
    notices = targets.notices() if as_json else []  # in text, the console fills the 15 lines of output
    if failure:
        for line in failure.console.splitlines():
            out.say(line)
        out.item(f"ERROR {describe(failure)}")
    total = "it fails" if failure else f"it passes; `kbisect recheck {finding.id}` can close it"
    out.finish(
        total, {"id": finding.id, "fails": bool(failure), "console": replayed.console}, notices, log.path
    )
    return 1 if failure else 0


@click.command()
@click.argument("finding_ids", metavar="[ID]...", nargs=-1)
@options.accept_identical
@click.option("--skip-missing", is_flag=True, help="Pass over sources, configs and tests that are not here.")
@options.build
@options.board
def recheck(
    as_json: bool, finding_ids: tuple[str, ...], accept_identical: bool, skip_missing: bool, **flags: Any
) -> int:
    """Say whether findings are fixed, and close them if so. With no ID: your claims, else all open ones."""
    from collections import Counter

    from kbisect.cli import common
    from kbisect.commands.recheck import Rechecker
    from kbisect.commands.run_log import RunLog
    from kbisect.engine.assess import PassRules
    from kbisect.report.terminal import Output, as_document, describe

    settings, out = common.settings_after_run(flags), Output(as_json)
    log = RunLog(settings, "recheck")
    client, targets, checkout = common.open_parts(settings, log)
    rules = PassRules(accept_identical=accept_identical, skip_missing=skip_missing)
    results = Rechecker(client, targets, checkout).recheck_named(finding_ids, rules)
    for result in results:
        finding, assessment = result.finding, result.assessment
        if assessment.result == "failing":
            out.item(f"ERROR {finding.id} {finding.sources[0]}: still fails: {assessment.reason}")
        elif assessment.result == "not-tested":
            out.item(f"not tested {finding.id}: {assessment.reason}")
        else:
            out.item(
                f"passes {finding.id}, but stays open: {result.left_open}"
                if result.left_open
                else f"fixed {finding.id}"
            )
        for later in assessment.uncovered:
            out.item(f"ERROR {describe(later, f'new, was behind {finding.id}')}")
    totals = Counter(result.assessment.result for result in results)
    findings = [
        as_document(client.board.findings.get(r.finding.id, r.finding), client.board)
        | {
            "result": r.assessment.result,
            "reason": r.left_open or r.assessment.reason,
            "uncovered": [f.id for f in r.assessment.uncovered],
        }
        for r in results
    ]
    total = f"{len(results)} rechecked: {totals['fixed']} pass, {totals['failing']} still fail"
    total += f", {totals['not-tested']} not tested"
    out.finish(
        total, {"findings": findings, **targets.costs()}, [*client.notices, *targets.notices()], log.path
    )
    return 1 if totals["failing"] else 3 if totals["not-tested"] else 0


COMMANDS = (list_, show, replay, recheck)
