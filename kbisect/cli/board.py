"""`next`, `claim`, `release`, `note` and `work`."""

import shutil
from typing import TYPE_CHECKING, Any

import click

from kbisect.cli import options
from kbisect.errors import UsageError

if TYPE_CHECKING:
    from kbisect.cli.common import Scene
    from kbisect.findings.record import Finding
    from kbisect.team.team import Team

_REASONS = {
    "clean": "clean: every unit in scope passes",
    "all-claimed": "all-claimed: each finding is claimed, or related to one that is; wait, or use --related",
    "none-known": "none-known: no open finding fails with this compiler",
    "max-tasks": "reached --max-tasks",
    "stale": "what still fails here is fixed upstream; update the compiler, or set `update` in kbisect.toml",
    "stuck": "nothing is left that this loop can take",
}


def _named_scene(flags: dict[str, Any]) -> "Scene":
    from kbisect.cli.common import scene

    found = scene(flags)
    if not found.settings.agent:
        raise UsageError("this command needs to know who you are; give --agent NAME")
    return found


def _report(team: "Team", as_json: bool, finding: "Finding", total: str) -> None:
    from kbisect.report.terminal import Output, as_document

    Output(as_json).finish(total, {"finding": as_document(finding, team.board)}, team.notices)


@click.command("next")
@click.option("--no-hunt", is_flag=True, help="Only take what the board already lists.")
@options.related
@options.only
@options.build
@options.board
def next_(as_json: bool, no_hunt: bool, related: bool, only: tuple[str, ...], **flags: Any) -> int:
    """Claim a finding that nobody else is working on, hunting for one if need be."""
    from kbisect.cli.common import notices
    from kbisect.findings.brief import bundle_path
    from kbisect.report.terminal import Output, as_document, describe, shortest
    from kbisect.runlog import RunLog
    from kbisect.sample import tidy_patterns
    from kbisect.team.assign import Assigner
    from kbisect.team.briefing import briefing, others_at_work

    scene, out = _named_scene(flags), Output(as_json)
    log = RunLog(scene.settings, "next")
    bench = scene.bench(log)
    assignment = Assigner(bench, related=related, only=tidy_patterns(only)).next(hunt=not no_hunt)
    finding, board = assignment.finding, bench.team.board
    document: dict[str, object] = {
        "finding": None,
        "reason": assignment.reason,
        "pushes": bench.team.branch.pushes,
    }
    if not finding:
        out.finish(_REASONS[str(assignment.reason)], document, notices(bench), log.path)
        return 0
    bundle = bundle_path(scene.settings, finding.id)
    document |= {
        "finding": as_document(finding, board),
        "brief": briefing(scene.settings, board, finding),
        "bundle": str(bundle),
    }
    out.item(f"ERROR {describe(finding, f'yours for {scene.settings.lease}')}")
    for line in (
        *(f"tried before: {note.text}" for note in finding.notes[-3:]),
        *others_at_work(board, finding),
    ):
        out.item(line)
    total = f"read {shortest(bundle)}/brief.md; after each change run `kbisect recheck {finding.id}`"
    out.finish(total, document, notices(bench), log.path)
    return 0


@click.command()
@click.argument("finding_id", metavar="ID")
@options.board
def claim(as_json: bool, finding_id: str, **flags: Any) -> int:
    """Claim one finding, or renew your claim. Exits 1 if it is taken or fixed."""
    from kbisect.team.board import Board

    team = _named_scene(flags).team()

    def choose(board: Board) -> "Finding | None":
        finding = board.lookup(finding_id)
        return finding if board.state(finding) == "open" or finding in team.held(board) else None

    granted = team.claim(choose)
    finding = team.board.lookup(finding_id)
    refusal = "is fixed already" if finding.fixed else f"is claimed by {team.board.owner(finding)}"
    _report(
        team,
        as_json,
        finding,
        f"{finding.id} is yours for {team.settings.lease}"
        if granted
        else f"{finding.id} {refusal}; run `kbisect next`",
    )
    return 0 if granted else 1


@click.command()
@click.argument("finding_id", metavar="ID")
@options.board
def release(as_json: bool, finding_id: str, **flags: Any) -> int:
    """Give up your claim. Exits 1 if somebody else holds it."""
    team = _named_scene(flags).team()
    finding = team.read().lookup(finding_id)
    released = team.release(finding.id)
    owner = None if released else team.board.owner(finding)
    state = (
        "is released"
        if released
        else f"is held by {owner}, whose token is not here"
        if owner
        else "was not claimed"
    )
    _report(team, as_json, finding, f"{finding.id} {state}")
    return int(bool(owner))


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("finding_id", metavar="ID")
@click.argument("text")
@options.board
def note(as_json: bool, finding_id: str, text: str, **flags: Any) -> int:
    """Keep what you tried with a finding, so that the next agent does not repeat it."""
    from kbisect.cli.common import scene

    team = scene(flags).team()
    finding = team.note(finding_id, text)
    _report(team, as_json, finding, f"noted on {finding.id}")
    return 0


@click.command()
@click.argument("command", nargs=-1, required=True)
@click.option(
    "--attempts", type=click.IntRange(1), default=3, show_default=True, metavar="N", help="For each finding."
)
@click.option("--max-tasks", type=click.IntRange(1), metavar="N", help="Stop after this many findings.")
@options.related
@options.only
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
    """Run COMMAND on one finding after another, with the brief on its stdin, until the kernel passes."""
    from kbisect.report.terminal import Output
    from kbisect.runlog import RunLog
    from kbisect.sample import tidy_patterns
    from kbisect.team.work import Worker
    from kbisect.text import one_line

    scene = _named_scene(flags)
    if not shutil.which(command[0]):
        raise UsageError(f"cannot run {command[0]}; check the command after --")
    log = RunLog(scene.settings, "work")
    bench = scene.bench(log)

    def say(line: str) -> None:
        log(line)
        click.echo(one_line(line, 600), err=True)

    worker = Worker(bench.team, bench.sessions, command, attempts, say, related, tidy_patterns(only))
    reason = worker.run(max_tasks)
    total = f"{_REASONS[reason]}; fixed {len(worker.fixed)}, gave up on {len(worker.given_up)}"
    document = {"reason": reason, "fixed": worker.fixed, "given_up": worker.given_up}
    Output(as_json).finish(total, document, bench.team.notices, log.path)
    return 0 if reason == "clean" else 1 if worker.given_up else 0 if reason == "max-tasks" else 3


COMMANDS = (next_, claim, release, note, work)
