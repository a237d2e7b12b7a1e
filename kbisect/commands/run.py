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

# Gets a finding, the board before the command, and the board at that moment.
Announce = Callable[[Finding, Board, Board], None]


@dataclass(frozen=True)
class RunResult:
    """The outcome of a run, with its target and the board before and after it."""

    target: Target
    outcome: Outcome
    before: Board  # when the run began
    after: Board  # with all of its findings, even if the board is out of reach


class Announcer:
    """Publishes one command's findings, and announces each once. It works with the board out of reach too."""

    def __init__(self, client: BoardClient, publisher: Publisher, announce: Announce) -> None:
        try:
            client.renew()
            client.publish()
            client.read()
        except BoardUnreachable as error:
            client.tell(str(error))
        self._client, self._publisher, self._announce = client, publisher, announce
        self.before, self._announced, self._lock = client.board, dict[str, Finding](), threading.Lock()

    @property
    def now(self) -> Board:
        """The board with all of this command's findings."""
        return self._client.board.with_findings(self._announced.values())

    def publish(self, finding: Finding) -> None:
        self._publisher.publish(finding, self.before.findings)  # first: `show` must know whatever was printed
        with self._lock:
            is_new, self._announced[finding.id] = finding.id not in self._announced, finding
            if is_new:
                self._announce(finding, self.before, self.now)


def run(
    client: BoardClient,
    publisher: Publisher,
    open_target: Callable[[], Target],
    sampling: Sampling,
    max_findings: int | None,
    announce: Announce,
) -> RunResult:
    """Hunt in one sample of a target, and publish each finding as soon as it is confirmed."""
    announcer = Announcer(client, publisher, announce)
    before = announcer.before
    with client.lease_kept():
        target = open_target()
        options = HuntOptions(sampling, before.findings.values(), max_findings=max_findings)
        outcome = hunt(target, options, before, announcer.publish)
        if not outcome.sample:
            raise UsageError("the sample is empty; raise --fraction or use fewer shards")
    client.flush_outbox()
    return RunResult(target, outcome, before, announcer.now)
