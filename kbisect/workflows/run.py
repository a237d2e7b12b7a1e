"""`run`: give a sample of units to the candidate, and publish those that fail."""

from collections.abc import Callable
from dataclasses import dataclass

from kbisect.base.errors import BoardUnreachable, UsageError
from kbisect.board.snapshot import Board
from kbisect.board.team import Team
from kbisect.engine.hunt import Outcome
from kbisect.engine.sample import Sampling
from kbisect.model.finding import Finding
from kbisect.workflows.checkout import Checkout
from kbisect.workflows.hunting import hunt
from kbisect.workflows.wiring.target import Target


@dataclass(frozen=True)
class Run:
    target: Target
    outcome: Outcome
    before: Board  # when the run began


def run(
    team: Team,
    checkout: Checkout,
    open_target: Callable[[], Target],
    sampling: Sampling,
    max_findings: int | None,
    announce: Callable[[Finding, Board], None],
) -> Run:
    """`announce` hears of each finding as soon as it is confirmed, with the board as the run found it."""
    try:
        team.renew()
        team.publish()
        team.read()
    except BoardUnreachable as error:
        team.tell(str(error))
    before = team.board
    announced: set[str] = set()

    def publish(finding: Finding) -> None:
        checkout.publish(finding, before.findings)  # first: `show` must know whatever was printed
        if finding.id not in announced:
            announced.add(finding.id)
            announce(finding, before)

    with team.lease_kept():
        target = open_target()
        sample = target.scope.draw(sampling)
        if not sample:
            raise UsageError("the sample is empty; raise --fraction or use fewer shards")
        outcome = hunt(target, sample, before.findings.values(), publish, max_findings=max_findings)
    team.catch_up()
    return Run(target, outcome, before)
