"""Defines the commands `next`, `claim`, `release`, `note` and `work`."""

import shutil
from typing import TYPE_CHECKING, Any

import click

from kbisect.base.errors import UsageError
from kbisect.cli import options

if TYPE_CHECKING:
    from kbisect.board.client import BoardClient
    from kbisect.model.finding import Finding
    from kbisect.settings.definition import Settings

_REASONS = {
    "clean": "clean: every unit in scope passes",
    "all-claimed": "all-claimed: each cause is claimed, or related to one that is; wait, or use --related",
    "none-known": "none-known: no open finding fails with this compiler",
    "max-tasks": "reached --max-tasks",
    "stale": "what still fails here is fixed upstream; update the compiler, or set `update` in kbisect.toml",
    "stuck": "nothing is left that this loop can take",
}


def _settings_with_agent(flags: dict[str, Any]) -> "Settings":
    """Load the settings, and raise if they name no agent."""
    from kbisect.cli.common import settings_after_run

    found = settings_after_run(flags)
    if not found.agent:
        raise UsageError("this command needs to know who you are; give --agent NAME")
    return found


def _report(client: "BoardClient", as_json: bool, finding: "Finding", total: str) -> None:
    from kbisect.report.terminal import Output, as_document

    Output(as_json).finish(total, {"finding": as_document(finding, client.board)}, client.notices)


@click.command("next")
@click.option("--no-hunt", is_flag=True, help="Only take what the board already lists.")
@options.related
@options.only
@options.no_explain
@options.build
@options.board
def next_(as_json: bool, no_hunt: bool, related: bool, only: tuple[str, ...], **flags: Any) -> int:
    """Claim a cause that nobody else is working on, hunting for one if need be."""
    from kbisect.base.text import some
    from kbisect.cli.common import open_parts
    from kbisect.commands.briefing import briefing, others_at_work
    from kbisect.commands.next import Assigner
    from kbisect.commands.recheck import Rechecker
    from kbisect.commands.run_log import RunLog
    from kbisect.engine.sample import tidy_patterns
    from kbisect.report.terminal import Output, as_document, describe, shortest
    from kbisect.settings.target_names import target_names

    settings, out = _settings_with_agent(flags), Output(as_json)
    log = RunLog(settings, "next")
    client, targets, checkout = open_parts(settings, log)
    rechecker = Rechecker(client, targets, checkout)
    assigner = Assigner(client, targets, checkout, rechecker, related, tidy_patterns(only))
    assignment = assigner.next(hunt_on=() if no_hunt else target_names(settings))
    finding, board, notices = assignment.finding, client.board, [*client.notices, *targets.notices()]
    document: dict[str, object] = {
        "finding": None,
        "reason": assignment.reason,
        "pushes": client.branch.pushes,
        **targets.costs(),
    }
    if not finding:
        out.finish(_REASONS[str(assignment.reason)], document, notices, log.path)
        return 0
    bundle = settings.bundles / finding.id
    document |= {
        "finding": as_document(finding, board),
        "brief": briefing(settings.bundles, board, finding),
        "bundle": str(bundle),
    }
    out.item(f"ERROR {describe(finding, f'yours for {settings.lease}')}")
    if finding.functions:
        out.item(f"narrowed to {some(finding.functions, 4)}")
    if others := len(board.cause(finding).unfixed) - 1:
        out.item(f"{others} more of this cause: {board.cause(finding).evidence(finding)}")
    for line in (
        *(f"tried before: {note.text}" for note in finding.notes[-3:]),
        *others_at_work(board, finding),
    ):
        out.item(line)
    total = f"read {shortest(bundle)}/brief.md; after each change run `kbisect recheck {finding.id}`"
    out.finish(total, document, notices, log.path)
    return 0


@click.command()
@click.argument("finding_id", metavar="ID")
@options.related
@options.board
def claim(as_json: bool, finding_id: str, related: bool, **flags: Any) -> int:
    """Claim a finding and its cause, or renew your claim. Exits 1 if it is taken or fixed."""
    from kbisect.board.snapshot import Board
    from kbisect.wiring.board import open_board

    settings = _settings_with_agent(flags)
    client = open_board(settings)

    def choose(board: Board) -> "Finding | None":
        finding = board.lookup(finding_id)
        is_free = not finding.fixed and not (board.worker_on if related else board.owner)(finding)
        return finding if is_free or client.holds(board, finding.id) else None

    granted = client.claim(choose, related=related)
    finding = client.board.lookup(finding_id)
    refusal = "is fixed already" if finding.fixed else f"is claimed by {client.board.owner(finding)}"
    if (lead := client.board.taken_through(finding)) and lead.id != finding.id:
        refusal += f", who holds {lead.id} of the same cause"
    _report(
        client,
        as_json,
        finding,
        f"{finding.id} is yours for {settings.lease}"
        if granted
        else f"{finding.id} {refusal}; run `kbisect next`",
    )
    return 0 if granted else 1


@click.command()
@click.argument("finding_id", metavar="ID")
@options.board
def release(as_json: bool, finding_id: str, **flags: Any) -> int:
    """Give up your claim. Exits 1 if somebody else holds it."""
    from kbisect.wiring.board import open_board

    client = open_board(_settings_with_agent(flags))
    finding = client.read().lookup(finding_id)
    released = client.release(finding.id)
    owner = None if released else client.board.owner(finding)
    state = (
        "is released"
        if released
        else f"is held by {owner}, whose token is not here"
        if owner
        else "was not claimed"
    )
    _report(client, as_json, finding, f"{finding.id} {state}")
    return int(bool(owner))


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("finding_id", metavar="ID")
@click.argument("text")
@options.board
def note(as_json: bool, finding_id: str, text: str, **flags: Any) -> int:
    """Keep what you tried with a finding, so that the next agent does not repeat it."""
    from kbisect.cli.common import settings_after_run
    from kbisect.wiring.board import open_board

    client = open_board(settings_after_run(flags))
    finding = client.note(finding_id, text)
    _report(client, as_json, finding, f"noted on {finding.id}")
    return 0


@click.command()
@click.argument("command", nargs=-1, required=True)
@click.option(
    "--attempts", type=click.IntRange(1), default=3, show_default=True, metavar="N", help="For each finding."
)
@click.option("--max-tasks", type=click.IntRange(1), metavar="N", help="Stop after this many findings.")
@options.related
@options.only
@options.no_explain
@options.build
@options.board
def work(
    as_json: bool,
    command: tuple[str, ...],
    attempts: int,
    max_tasks: int | None,
    related: bool,
    only: tuple[str, ...],
    **flags: Any,
) -> int:
    """Run COMMAND on one finding after another, with the brief on its stdin, until every target passes."""
    from kbisect.agents.work import Worker
    from kbisect.base.text import one_line
    from kbisect.cli.common import require_candidate
    from kbisect.commands.run_log import RunLog
    from kbisect.engine.sample import tidy_patterns
    from kbisect.report.terminal import Output
    from kbisect.wiring.board import open_board

    settings = _settings_with_agent(flags)
    if not shutil.which(command[0]):
        raise UsageError(f"cannot run {command[0]}; check the command after --")
    log = RunLog(settings, "work")
    require_candidate(settings)
    client = open_board(settings)

    def say(line: str) -> None:
        log(line)
        click.echo(one_line(line, 600), err=True)

    worker = Worker(settings, client, log, command, attempts, say, related, tidy_patterns(only))
    reason = worker.run(max_tasks)
    total = f"{_REASONS[reason]}; fixed {len(worker.fixed)}, gave up on {len(worker.given_up)}"
    document = {"reason": reason, "fixed": worker.fixed, "given_up": worker.given_up}
    Output(as_json).finish(total, document, client.notices, log.path)
    return 0 if reason == "clean" else 1 if worker.given_up else 0 if reason == "max-tasks" else 3


COMMANDS = (next_, claim, release, note, work)
