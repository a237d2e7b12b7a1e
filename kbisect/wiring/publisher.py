"""Sends an agent's findings to the board, each with the standing of the compiler that showed it."""

import threading
from collections.abc import Mapping

from kbisect.base.errors import KbisectError
from kbisect.board.client import BoardClient
from kbisect.board.lifecycle import UNKNOWN_STANDING, CompilerStanding, Failure, Transition, advance
from kbisect.model.finding import Finding
from kbisect.wiring.checkout import CandidateCheckout


class Publisher:
    """Publishes what one checkout's compiler fails. Any thread may call it."""

    def __init__(self, client: BoardClient, checkout: CandidateCheckout) -> None:
        self._client, self._checkout = client, checkout
        self._lock = threading.Lock()

    def publish(self, finding: Finding, before: Mapping[str, Finding]) -> None:
        """Publish a finding. `before` is the board when the test began, so that a later fix is not undone."""
        known = self._client.board.findings.get(finding.id)
        if known and advance(
            known, Failure(finding, known, CompilerStanding(self._checkout.commit))
        ) == Transition("known", known):
            return  # the board has all of this, and asking it again would take longer than a finished run
        # Save it in the outbox first: what follows may fetch and build, and be killed meanwhile.
        self._client.outbox.add(failure := Failure(finding, standing=UNKNOWN_STANDING))
        with self._lock:
            try:
                stored = before.get(finding.id)
                failure = Failure(finding, stored, self._checkout.standing_for_a_failure(finding, stored))
            except KbisectError as error:  # it is published all the same, and reopens nothing
                self._client.tell(str(error))
            for name, step in self._client.publish([failure]).items():
                self.report_refusal(name, step)

    def report_refusal(self, finding_id: str, step: Transition) -> None:
        """Tell the agent if the board refused its result for a finding."""
        if step.refusal:
            self._checkout.is_behind |= step.news == "stale"
            self._client.tell(f"{finding_id} {step.refusal}")
