"""Defines the commands that test a finding again: `explain`, `reduce`, `replay` and `recheck`."""

from collections import Counter
from typing import Any

import click

from kbisect.base.text import count
from kbisect.cli import common, options
from kbisect.cli.session import Session
from kbisect.commands import explain as explain_command
from kbisect.commands import replay as replay_command
from kbisect.commands.briefing import briefing, find
from kbisect.engine.assess import PassRules
from kbisect.model.finding import Finding
from kbisect.report.terminal import as_document, describe, display_path
from kbisect.settings.definition import parse_duration


@click.command()
@click.argument("finding_id", metavar="ID")
@options.build_and_board
def explain(as_json: bool, finding_id: str, **flags: Any) -> int:
    """Narrow a finding to its functions, its pass and a slice, and print the brief."""
    session = Session("explain", common.settings_after_run(flags), as_json)
    bundles, client = session.settings.bundles, session.client
    finding = explain_command.explain(session.rechecker, find(client, bundles, finding_id))
    brief = briefing(bundles, client.board.with_findings([finding]), finding)
    if as_json:
        session.finish("", {**_with_bundle(session, finding), "brief": brief})
    else:
        click.echo(brief, nl=False)
        for notice in session.notices:
            session.out.say(f"note: {notice}")
    return 0


@click.command()
@click.argument("finding_id", metavar="ID")
@click.option("--time-limit", default="5m", show_default=True, metavar="TIME", help="The next call goes on.")
@options.build_and_board
def reduce(as_json: bool, finding_id: str, time_limit: str, **flags: Any) -> int:
    """Make a finding into a few lines of C: a test case, or a file that gives its error."""
    settings, seconds = common.settings_after_run(flags), parse_duration(time_limit, "--time-limit")
    session = Session("reduce", settings, as_json)
    stored = find(session.client, settings.bundles, finding_id)
    finding, reduction = explain_command.reduce(session.rechecker, stored, seconds)
    document = {"reduced": str(reduction.path), "lines": reduction.lines, "finished": reduction.is_finished}
    total = f"{display_path(reduction.path)}: {count(reduction.lines, 'line')}, from {reduction.lines_before}"
    total += "" if reduction.is_finished else "; the time ran out, so run it again to go on"
    session.finish(total, _with_bundle(session, finding) | document)
    return 0


@click.command()
@click.argument("finding_id", metavar="ID")
@click.option("--gdb", is_flag=True, help="Stop before the first instruction and wait for a debugger.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Its loopback port [a free one]."
)
@options.no_explain
@options.build_and_board
def replay(as_json: bool, finding_id: str, gdb: bool, port: int, **flags: Any) -> int:
    """Run a finding again with today's candidate, and refresh its bundle."""
    session = Session("replay", common.settings_after_run(flags), as_json)
    out, log, targets = session.out, session.log, session.targets
    finding = find(session.client, session.settings.bundles, finding_id)
    replayed = replay_command.replay(targets, finding, port if gdb else None, out.say)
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
@options.build_and_board
def recheck(
    as_json: bool, finding_ids: tuple[str, ...], accept_identical: bool, skip_missing: bool, **flags: Any
) -> int:
    """Say whether findings are fixed, and close them if so. With no ID: your claims, else all open ones."""
    session = Session("recheck", common.settings_after_run(flags), as_json)
    out, client = session.out, session.client
    rules = PassRules(accept_identical=accept_identical, skip_missing=skip_missing)
    results = session.rechecker.recheck_named(finding_ids, rules)
    for result in results:
        finding, assessment = result.finding, result.assessment
        if assessment.result == "failing":
            out.item(f"ERROR {finding.id} {finding.sources[0]}: still fails: {assessment.reason}")
        elif assessment.result == "not-tested":
            out.item(f"not tested {finding.id}: {assessment.reason}")
        elif result.left_open:
            out.item(f"passes {finding.id}, but stays open: {result.left_open}")
        else:
            out.item(f"fixed {finding.id}")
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
    session.finish(total, {"findings": findings})
    return 1 if totals["failing"] else 3 if totals["not-tested"] else 0


def _with_bundle(session: Session, finding: Finding) -> dict[str, object]:
    board, bundle = session.client.board.with_findings([finding]), session.settings.bundles / finding.id
    return {"finding": as_document(board.findings[finding.id], board), "bundle": str(bundle)}
