"""`next`: what should this agent work on?"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from kbisect.base.progress import Progress
from kbisect.board.choice import free
from kbisect.board.snapshot import Board
from kbisect.board.team import Team
from kbisect.engine.assess import QUICK_LOOK, PassRules
from kbisect.engine.sample import Sampling, seed_for
from kbisect.model.finding import Finding
from kbisect.workflows.aims import Aim
from kbisect.workflows.checkout import Checkout
from kbisect.workflows.hunting import hunt
from kbisect.workflows.recheck import Rechecker, assess_everywhere
from kbisect.workflows.targets import Targets

FRACTIONS = (0.1, 0.2, 0.4, 0.7, 1.0)

Reason = Literal["clean", "all-claimed", "none-known"]


@dataclass(frozen=True)
class Assignment:
    finding: Finding | None
    reason: Reason | None = None


@dataclass(frozen=True)
class Assigner:
    team: Team
    targets: Targets
    checkout: Checkout
    rechecker: Rechecker
    related: bool = False
    only: tuple[str, ...] = ()
    given_up: Collection[str] = ()  # their whole causes are passed over
    passed_over: set[str] = field(default_factory=set)
    held_back: set[str] = field(default_factory=set)  # of those: somebody else may have the same bug
    seen: set[str] = field(default_factory=set)  # by this call's hunts

    def next(self, hunt_on: Sequence[Aim]) -> Assignment:
        """If the board has nothing to give, it hunts on these targets."""
        self.team.catch_up()
        self.team.read()
        with self.team.lease_kept(), Progress("looking for work"):
            return self._next(hunt_on)

    def _next(self, hunt_on: Sequence[Aim]) -> Assignment:
        if finding := self._take():
            return Assignment(finding)
        found_nothing: dict[Aim, bool] = {}
        for fraction in FRACTIONS:
            # A project is small, so all of it is taken at once.
            for aim in [aim for aim in hunt_on if not (aim.project and aim in found_nothing)]:
                found_nothing[aim] = self._hunt(aim, 1 if aim.project else fraction)
                if not found_nothing[aim] and (finding := self._take()):
                    return Assignment(finding)
        clean = bool(hunt_on) and all(found_nothing.values())
        if any(one.kin.is_deferred for one in self.team.board.unfixed()) and (
            finding := self._take(deferred=True)
        ):
            return Assignment(finding)
        board = self.team.read()
        self.checkout.is_behind |= any(
            self.checkout.lacks_fix(board.findings.get(name)) for name in self.seen
        )
        unfixed = list(filter(self.rechecker.in_scope, board.unfixed()))
        unwanted = self._unwanted(board) - self.held_back
        if any(finding.id not in unwanted or board.owner(finding) for finding in unfixed):
            return Assignment(None, "all-claimed")
        clean &= not board.damaged and not self.team.outbox.waiting()
        return Assignment(None, "clean" if clean and not unfixed else "none-known")

    def _choose(self, board: Board, deferred: bool) -> Finding | None:
        unwanted = self._unwanted(board)
        choices = self.team.held(board) or (
            finding
            for finding in free(board, related=self.related)
            if self.rechecker.in_scope(finding) and finding.id not in unwanted
            if deferred or not board.cause(finding).is_deferred
        )
        return next(iter(choices), None)

    def _unwanted(self, board: Board) -> set[str]:
        causes = board.causes(board.findings[name] for name in self.given_up if name in board.findings)
        return self.passed_over | {member.id for cause in causes for member in cause.members}

    def _take(self, *, deferred: bool = False) -> Finding | None:
        """Claim first and check after: the other way round, every agent would check the same finding."""
        self.team.publish()
        board = self.team.read()
        was_held = {one.id for one in self.team.held(board) if not board.claims[one.id].is_checking}
        choose = partial(self._choose, deferred=deferred)
        while finding := self.team.claim(choose, related=self.related, checking=True):
            keep = finding.id in was_held
            try:
                result, current = self._check(finding)
                keep = result != "closed" and (keep or result == "failing")
                if not keep:
                    self.passed_over.add(finding.id)
                elif given := self._hand_out(current or finding, finding.id in was_held):
                    return given
                else:
                    keep = False
            finally:
                if not keep:
                    self.team.release(finding.id)
        return None

    def _hand_out(self, current: Finding, was_held: bool) -> Finding | None:
        """Give the finding with what its check showed, if it is still this agent's to work on.

        The check can outlast a lease. And only its bundle may show that somebody else has the same bug.
        """
        self.team.renew()
        board = self.team.read().with_findings([current])
        finding = board.lookup(current.id)
        relatives = () if was_held or self.related else board.relatives(finding, fixed_too=True)
        if fixed := next(filter(self.checkout.lacks_fix, relatives), None):
            self.checkout.is_behind = True
            self.passed_over.add(finding.id)
            self.team.tell(f"{finding.id} is related to {fixed.id}, whose fix you lack; update and rebuild")
            return None
        if self.team.hand_out(finding):
            return finding
        self.passed_over.add(finding.id)
        self.held_back.add(finding.id)
        return None

    def _check(self, finding: Finding) -> tuple[Literal["failing", "closed", "unsure"], Finding | None]:
        """Test the finding with this agent's compiler. Gives it as it fails now too, if it does."""
        assessment = assess_everywhere(self.targets, finding, QUICK_LOOK, bundle=True)
        why = assessment.reason
        if assessment.result == "fixed":
            rechecked, *_ = self.rechecker.recheck(finding, PassRules())
            if rechecked.closed:
                self.team.tell(f"{finding.id} passes now, and is closed")
                return "closed", None
            assessment = rechecked.assessment
            why = f"passes here, but {rechecked.left_open}" if rechecked.left_open else assessment.reason
        if assessment.current:
            self.checkout.publish(assessment.current, {finding.id: finding})
        else:
            self.team.tell(f"{finding.id}: {why}")
        return "failing" if assessment.result == "failing" else "unsure", assessment.current

    def _hunt(self, aim: Aim, fraction: float) -> bool:
        target = self.targets.aimed_at(aim, self.only)
        sample = target.scope.draw(Sampling(seed_for(str(self.team.agent)), fraction, self.only))
        # The last round leaves nothing out, since two units that passed apart can fail together.
        if fraction < 1:
            sample = target.hunter.not_yet_passed(sample)
        before = self.team.read().findings
        outcome = hunt(
            target, sample, before.values(), lambda finding: self.checkout.publish(finding, before)
        )
        if fraction == 1 and (why := outcome.why_untested()):
            self.team.tell(f"{why}, so the candidate was not tested")
            return False
        self.seen.update(finding.id for finding in outcome.findings)
        return outcome.complete and not outcome.findings
