"""The agent's compiler as it stands now, and what its word is worth to the team."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace

from kbisect.base.errors import KbisectError
from kbisect.board.lifecycle import UNKNOWN_WITNESS, Failure, Step, Witness, advance
from kbisect.board.team import Team
from kbisect.model.finding import Finding
from kbisect.workflows.repository import CompilerRepo, run_setting, working_folder
from kbisect.workflows.settings import Settings
from kbisect.workflows.targets import Targets


class Checkout:
    """Make a new one after the agent has worked on the compiler."""

    def __init__(self, settings: Settings, team: Team, targets: Targets, log: Callable[[str], None]) -> None:
        self._settings, self._team, self._targets, self._log = settings, team, targets, log
        self._is_url = bool(settings.repo and not settings.checkout)
        self._repo = CompilerRepo(settings) if settings.checkout else None
        self._is_built = self._was_outdated = self._had_changes = False
        self._unshared: str | None = None
        self._lock = threading.Lock()
        # Read before any build: a commit made later is not in the binary.
        self.commit = self._repo.head() if self._repo else ""
        self.is_behind = False  # it has met a finding that it is too old to judge

    def build(self) -> None:
        if self._settings.build and not self._is_url and not self._is_built:
            tested = [plan.candidate for plan in self._targets.plans()]
            self._had_changes = bool(self._repo and self._repo.has_changes())  # they may be stashed later
            run_setting(self._settings, "build", working_folder(self._settings), self._log)
            self._was_outdated = any(candidate.why_unknown or candidate.has_changed() for candidate in tested)
            if self._was_outdated:
                self._targets.forget()
        self._is_built = True

    def lacks(self, stored: Finding | None) -> frozenset[str]:
        return self._repo.lacking(self.commit, stored) if self._repo else frozenset()

    def lacks_fix(self, stored: Finding | None) -> bool:
        return bool(stored and stored.fixed and stored.fixed_commit in self.lacks(stored))

    def has_moved(self) -> bool:
        return bool(self._repo and self._repo.head() != self.commit)

    def witness_to_a_pass(self, stored: Finding) -> Witness:
        outsider = self._why_unshared()
        if not outsider and self.has_moved():
            outsider = "the compiler's checkout moved during the test; recheck again"
        return self._targets.witness(stored.arch, self.commit, outsider, self.lacks(stored))

    def _why_unshared(self) -> str:
        if self._is_url:
            return "`repo` is a URL, so only `nightly` knows which commit it tests; point it at your checkout"
        if self._unshared is None:
            self._unshared = self._repo.why_unshared(self._had_changes) if self._repo else ""
        return self._unshared

    def publish(self, finding: Finding, before: Mapping[str, Finding]) -> None:
        """`before` is the board as it was when the test began: a fix that landed since is not undone.

        Any thread may call it.
        """
        known = self._team.board.findings.get(finding.id)
        if known and advance(known, Failure(finding, known, Witness(self.commit))) == Step("known", known):
            return  # the board has all of this, and asking it again would take longer than a finished run
        # What follows may fetch and build, and be killed at it.
        self._team.outbox.add(Failure(finding, witness=UNKNOWN_WITNESS))
        with self._lock:
            for name, step in self._team.publish([self._failure(finding, before.get(finding.id))]).items():
                self.heed(name, step)

    def heed(self, name: str, step: Step) -> None:
        if step.refusal:
            self.is_behind |= step.news == "stale"
            self._team.tell(f"{name} {step.refusal}")

    def _failure(self, finding: Finding, before: Finding | None) -> Failure:
        fixed = before if before and before.fixed else None
        try:
            witness = self._targets.witness(
                finding.arch, self.commit, self._why_unshared(), self.lacks(fixed)
            )
            if self._repo and fixed and advance(fixed, Failure(finding, fixed, witness)).finding:
                self.build()  # only a binary that is really this commit's may reopen it
            return Failure(finding, before, replace(witness, is_outdated=self._was_outdated))
        except KbisectError as error:  # it is published all the same, and reopens nothing
            self._team.tell(str(error))
            return Failure(finding, witness=UNKNOWN_WITNESS)
