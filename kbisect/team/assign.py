"""`next`: what should this agent work on?"""

from dataclasses import dataclass
from typing import Literal

from kbisect.findings.record import Finding
from kbisect.hunt import Hunt, draw, not_yet_passed
from kbisect.recheck import Rigor
from kbisect.sample import Sampling, seed_for
from kbisect.team.board import Board
from kbisect.team.closing import Workbench, assess_everywhere

FRACTIONS = (0.1, 0.2, 0.4, 0.7, 1.0)

Reason = Literal["clean", "all-claimed", "none-known"]


@dataclass(frozen=True)
class Assignment:
    finding: Finding | None
    reason: Reason | None = None


class Assigner:
    def __init__(self, bench: Workbench, *, related: bool, only: tuple[str, ...] = ()) -> None:
        self._bench, self._team, self._related, self._only = bench, bench.team, related, only
        self._settings = bench.sessions.settings
        self.passed_over: set[str] = set()

    def next(self, *, hunt: bool) -> Assignment:
        self._team.publish([])
        if finding := self._take():
            return Assignment(finding)
        clean = hunt
        for fraction in FRACTIONS if hunt else ():
            clean = True
            for arch in self._settings.arches:
                found_nothing = self._hunt(arch, fraction)
                clean &= found_nothing
                if not found_nothing and (finding := self._take()):
                    return Assignment(finding)
        board = self._team.read()
        unfixed = [finding for finding in board.unfixed() if self._in_scope(finding)]
        if any(finding.id not in self.passed_over or board.owner(finding) for finding in unfixed):
            return Assignment(None, "all-claimed")
        return Assignment(None, "clean" if clean and not unfixed else "none-known")

    def _in_scope(self, finding: Finding) -> bool:
        return finding.arch in (self._settings.arch or [finding.arch])

    def _choose(self, board: Board) -> Finding | None:
        choices = self._team.held(board) or (
            finding
            for finding in board.free(related=self._related)
            if self._in_scope(finding) and finding.id not in self.passed_over
        )
        return next(iter(choices), None)

    def _take(self) -> Finding | None:
        """Claim first and check after: the other way round, every agent would check the same finding."""
        was_held = {finding.id for finding in self._team.held(self._team.read())}
        while finding := self._team.claim(self._choose):
            keep = finding.id in was_held
            try:
                quick = Rigor(fresh=False, confirm=False)
                assessment = assess_everywhere(self._bench.sessions, finding, quick, bundle=True)
                why = assessment.reason
                if assessment.result == "fixed":
                    rechecked = self._bench.recheck(finding, Rigor())
                    assessment, why = rechecked.assessment, rechecked.left_open or rechecked.assessment.reason
                    if not why:
                        self._team.tell(f"{finding.id} passes now, and is closed")
                        continue
                keep |= assessment.result == "failing"
                if assessment.result != "failing" or not assessment.current:
                    self._team.tell(
                        f"{finding.id}: {'passes here, but ' * (assessment.result == 'fixed')}{why}"
                    )
                if keep:
                    return finding
                self.passed_over.add(finding.id)
            finally:
                if not keep:
                    self._team.release(finding.id)
        return None

    def _hunt(self, arch: str, fraction: float) -> bool:
        session = self._bench.sessions.get(arch, self._only)
        sample = draw(session, Sampling(seed_for(str(self._team.agent)), fraction, self._only))
        # The last round leaves nothing out, since two units that passed apart can fail together.
        if fraction < 1:
            sample = not_yet_passed(session, sample)
        outcome = Hunt(session, sample, known=self._team.read().findings.values()).run()
        self._bench.publish(outcome.findings)
        if fraction == 1 and len(outcome.identical) == len(sample):
            self._team.tell("every object is identical to the oracle's, so the candidate was not tested")
            return False
        return outcome.complete and not outcome.findings
