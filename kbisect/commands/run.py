"""Does `run`: gives a sample of units to the candidate, and publishes those that fail."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from kbisect.base.errors import BoardUnreachable, UsageError
from kbisect.board.client import BoardClient
from kbisect.board.snapshot import Board
from kbisect.commands.hunt import HuntOptions, hunt
from kbisect.engine.outcome import Outcome
from kbisect.engine.sample import Sampling
from kbisect.model.finding import Finding
from kbisect.wiring.publisher import Publisher
from kbisect.wiring.target import Target


@dataclass(frozen=True)
class RunResult:
    """The outcome of a run, with its target and the board before and after it."""

    target: Target
    outcome: Outcome
    before: Board  # when the run began
    after: Board  # with all of its findings, even if the board is out of reach


def run(
    client: BoardClient,
    publisher: Publisher,
    open_target: Callable[[], Target],
    sampling: Sampling,
    max_findings: int | None,
    announce: Callable[[Finding, Board, Board], None],
) -> RunResult:
    """Hunt in one sample of a target, and publish each finding as soon as it is confirmed.

    `announce` is called once for each finding, with the board before the run and the board at that moment.
    """
    try:
        client.renew()
        client.publish()
        client.read()
    except BoardUnreachable as error:
        client.tell(str(error))
    before = client.board
    announced: dict[str, Finding] = {}
    lock = threading.Lock()

    def publish(finding: Finding) -> None:
        publisher.publish(finding, before.findings)  # first: `show` must know whatever was printed
        with lock:
            is_new, announced[finding.id] = finding.id not in announced, finding
            if is_new:
                announce(finding, before, client.board.with_findings(announced.values()))

    with client.lease_kept():
        target = open_target()
        options = HuntOptions(sampling, before.findings.values(), max_findings=max_findings)
        outcome = hunt(target, options, before, publish)
        if not outcome.sample:
            raise UsageError("the sample is empty; raise --fraction or use fewer shards")
    client.flush_outbox()
    return RunResult(target, outcome, before, client.board.with_findings(announced.values()))
