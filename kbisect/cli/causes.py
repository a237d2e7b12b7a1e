"""Defines the commands `explain`, `reduce`, `merge`, `split` and `defer`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from kbisect.base.text import count
from kbisect.cli import options

if TYPE_CHECKING:
    from kbisect.board.client import BoardClient
    from kbisect.board.snapshot import Board, Edit
    from kbisect.model.finding import Finding


@click.command()
@click.argument("finding_id", metavar="ID")
@options.build
@options.board
def explain(as_json: bool, finding_id: str, **flags: Any) -> int:
    """Narrow a finding to its functions, its pass and a slice, and print the brief."""
    from kbisect.cli import common
    from kbisect.commands import explain as workflow
    from kbisect.commands.briefing import briefing, find
    from kbisect.commands.run_log import RunLog
    from kbisect.report.terminal import Output, as_document

    settings = common.settings_after_run(flags)
    log = RunLog(settings, "explain")
    client, targets, checkout = common.open_parts(settings, log)
    finding = workflow.explain(client, targets, checkout, find(client, settings.bundles, finding_id))
    board, notices = client.board.with_findings([finding]), [*client.notices, *targets.notices()]
    brief = briefing(settings.bundles, board, finding)
    if as_json:
        document = {
            "finding": as_document(board.findings[finding.id], board),
            "bundle": str(settings.bundles / finding.id),
            "brief": brief,
            **targets.costs(),
        }
        Output(as_json).finish("", document, notices, log.path)
    else:
        click.echo(brief, nl=False)
        for notice in notices:
            Output(as_json).say(f"note: {notice}")
    return 0


@click.command()
@click.argument("finding_id", metavar="ID")
@click.option("--time-limit", default="5m", show_default=True, metavar="TIME", help="The next call goes on.")
@options.build
@options.board
def reduce(as_json: bool, finding_id: str, time_limit: str, **flags: Any) -> int:
    """Make a compile or link finding into a few lines of C, with C-Vise."""
    from kbisect.cli import common
    from kbisect.commands import explain as workflow
    from kbisect.commands.briefing import find
    from kbisect.commands.run_log import RunLog
    from kbisect.report.terminal import Output, as_document, shortest
    from kbisect.settings.definition import parse_duration

    settings, seconds = common.settings_after_run(flags), parse_duration(time_limit, "--time-limit")
    log = RunLog(settings, "reduce")
    client, targets, checkout = common.open_parts(settings, log)
    stored = find(client, settings.bundles, finding_id)
    finding, reduction = workflow.reduce(client, targets, checkout, stored, settings.jobs, seconds)
    board = client.board.with_findings([finding])
    document = {
        "finding": as_document(board.findings[finding.id], board),
        "bundle": str(settings.bundles / finding.id),
        "reduced": str(reduction.path),
        "lines": reduction.lines,
        "finished": reduction.is_finished,
        **targets.costs(),
    }
    total = f"{shortest(reduction.path)}: {count(reduction.lines, 'line')}, from {reduction.lines_before}"
    total += "" if reduction.is_finished else "; the time ran out, so run it again to go on"
    Output(as_json).finish(total, document, [*client.notices, *targets.notices()], log.path)
    return 0


def _rule(flags: dict[str, Any], decide: Callable[["Board", str | None], "Edit | None"]) -> "BoardClient":
    """Open the board, push the ruling that `decide` makes in this agent's name, and give the client."""
    from kbisect.cli.common import settings_after_run
    from kbisect.wiring.board import open_board

    client = open_board(settings_after_run(flags))
    client.publish()
    client.update(lambda board: decide(board, client.agent))
    return client


def _report(client: "BoardClient", as_json: bool, finding: "Finding", total: str) -> int:
    from kbisect.report.terminal import Output, as_document

    members = [member.id for member in client.board.cause(finding).members]
    document = {"finding": as_document(finding, client.board), "members": members}
    Output(as_json).finish(total, document, client.notices)
    return 0


@click.command()
@click.argument("finding_ids", metavar="ID ID...", nargs=-1, required=True)
@options.board
def merge(as_json: bool, finding_ids: tuple[str, ...], **flags: Any) -> int:
    """Say that these findings have one cause. Of the claims on them, the oldest stays."""
    from kbisect.board import rulings

    client = _rule(flags, lambda board, by: rulings.merge(board, finding_ids, by))
    finding = client.board.lookup(finding_ids[0])
    cause, owner = client.board.cause(finding), client.board.owner(finding)
    total = f"the cause {cause.id} has {count(len(cause.members), 'finding')}"
    return _report(client, as_json, finding, total + (f", claimed by {owner}" if owner else ""))


@click.command()
@click.argument("finding_id", metavar="ID")
@options.board
def split(as_json: bool, finding_id: str, **flags: Any) -> int:
    """Say that a finding has a cause of its own, whatever the evidence."""
    from kbisect.board import rulings

    client = _rule(flags, lambda board, by: rulings.split(board, finding_id, by))
    finding = client.board.lookup(finding_id)
    return _report(client, as_json, finding, f"{finding.id} is a cause of its own")


@click.command()
@click.argument("finding_id", metavar="ID")
@click.option("--undo", is_flag=True, help="Hand it out in its turn again.")
@options.board
def defer(as_json: bool, finding_id: str, undo: bool, **flags: Any) -> int:
    """Have a finding's cause handed out last. This gives up your claim on it."""
    from kbisect.board import rulings

    client = _rule(flags, lambda board, _: rulings.defer(board, finding_id, undo=undo))
    finding = client.board.lookup(finding_id)
    total = f"{finding.id} is handed out {'in its turn' if undo else 'last'}"
    if not undo and client.agent and client.release(finding.id):
        total += ", and is no longer yours"
    return _report(client, as_json, finding, total)


COMMANDS = (explain, reduce, merge, split, defer)
