"""`run`: give a sample of units to the candidate, and publish those that fail."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from kbisect.base.errors import BoardUnreachable, UsageError
from kbisect.board.snapshot import Board
from kbisect.board.team import Team
from kbisect.engine.hunt import Outcome
from kbisect.engine.sample import Sampling
from kbisect.model.finding import Finding
from kbisect.workflows.checkout import Checkout
from kbisect.workflows.hunting import explain_causes, hunt
from kbisect.workflows.wiring.target import Target


@dataclass(frozen=True)
class Run:
    target: Target
    outcome: Outcome
    before: Board  # when the run began
    after: Board  # with all of its findings, even if the board is out of reach


def run(
    team: Team,
    checkout: Checkout,
    open_target: Callable[[], Target],
    sampling: Sampling,
    max_findings: int | None,
    announce: Callable[[Finding, Board, Board], None],
) -> Run:
    """`announce` hears of each finding as soon as it is confirmed, with the board before the run and now."""
    try:
        team.renew()
        team.publish()
        team.read()
    except BoardUnreachable as error:
        team.tell(str(error))
    before = team.board
    announced: dict[str, Finding] = {}
    lock = threading.Lock()

    def publish(finding: Finding) -> None:
        checkout.publish(finding, before.findings)  # first: `show` must know whatever was printed
        with lock:
            is_new, announced[finding.id] = finding.id not in announced, finding
            if is_new:
                announce(finding, before, team.board.with_findings(announced.values()))

    with team.lease_kept():
        target = open_target()
        sample = target.scope.draw(sampling)
        if not sample:
            raise UsageError("the sample is empty; raise --fraction or use fewer shards")
        outcome = hunt(target, sample, before.findings.values(), publish, max_findings=max_findings)
        explain_causes(target, outcome, team.board.with_findings(announced.values()), publish)
    team.catch_up()
    return Run(target, outcome, before, team.board.with_findings(announced.values()))
