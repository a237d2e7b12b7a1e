"""Builds the compiler in an agent's checkout, and works out its standing with the team."""

from dataclasses import replace
from functools import cached_property

from kbisect.board.lifecycle import CompilerStanding, Failure, advance
from kbisect.model.finding import Finding
from kbisect.wiring.repository import CompilerRepo, run_setting, working_folder
from kbisect.wiring.standing import CHECKOUT_MOVED, standing_of, why_checkout_is_unshared
from kbisect.wiring.targets import Targets


class CandidateCheckout:
    """The candidate's checkout at one commit. Make a new one after the agent has worked on the compiler."""

    def __init__(self, targets: Targets) -> None:
        settings = targets.settings
        self._settings, self._targets = settings, targets
        self._is_url = bool(settings.repo and not settings.checkout)
        self._repo = CompilerRepo(settings) if settings.checkout else None
        self._is_built = self._was_outdated = self._had_changes = False
        # Read before any build: a commit made later is not in the binary.
        self.commit = self._repo.head() if self._repo else ""
        self.is_behind = False  # it has met a finding that it is too old to judge

    def build(self) -> None:
        """Run the `build` command once, and forget the open targets if it may have changed the candidate."""
        if self._settings.build and not self._is_url and not self._is_built:
            tested = [config.candidate for config in self._targets.plans()]
            self._had_changes = bool(self._repo and self._repo.has_changes())  # they may be stashed later
            run_setting(self._settings, "build", working_folder(self._settings), self._targets.log)
            self._was_outdated = any(candidate.why_unknown or candidate.has_changed() for candidate in tested)
            if self._was_outdated:
                self._targets.forget()
        self._is_built = True

    def lacks(self, stored: Finding | None) -> frozenset[str]:
        """Give the commits that a finding names and that are not in this checkout's history."""
        return self._repo.missing_commits(self.commit, stored) if self._repo else frozenset()

    def lacks_fix(self, stored: Finding | None) -> bool:
        """Say whether a finding was fixed in a commit that this checkout does not have."""
        return bool(stored and stored.fixed and stored.fixed_commit in self.lacks(stored))

    def has_moved(self) -> bool:
        """Say whether HEAD has changed since this object was made."""
        return bool(self._repo and self._repo.head() != self.commit)

    def standing_for_a_pass(self, stored: Finding) -> CompilerStanding:
        """Give the compiler's standing for closing a finding that it has passed."""
        why = self._why_unshared or (CHECKOUT_MOVED if self.has_moved() else "")
        return standing_of(self._targets, stored.arch, self.commit, why, self.lacks(stored))

    def standing_for_a_failure(self, finding: Finding, before: Finding | None) -> CompilerStanding:
        """Give the compiler's standing for a failure. Build it first if that would reopen a fixed finding."""
        fixed = before if before and before.fixed else None
        standing = standing_of(
            self._targets, finding.arch, self.commit, self._why_unshared, self.lacks(fixed)
        )
        if self._repo and fixed and advance(fixed, Failure(finding, fixed, standing)).finding:
            self.build()  # only a binary that is really this commit's may reopen it
        return replace(standing, is_outdated=self._was_outdated)

    @cached_property
    def _why_unshared(self) -> str:
        return why_checkout_is_unshared(self._settings, self._repo, had_changes=self._had_changes)
