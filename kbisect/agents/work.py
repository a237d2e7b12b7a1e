"""Does `work`, the loop around a coding agent. Only a recheck says what is fixed, never the agent."""

import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from kbisect.base import process
from kbisect.base.errors import BoardUnreachable, BuildFailed, UsageError
from kbisect.base.text import one_line
from kbisect.board.client import BoardClient
from kbisect.commands.briefing import briefing
from kbisect.commands.next import Assigner
from kbisect.commands.recheck import Rechecker, assess_everywhere
from kbisect.engine.assess import PassRules
from kbisect.model.finding import Finding, timestamp
from kbisect.settings.definition import Settings
from kbisect.settings.target_names import target_names
from kbisect.wiring.checkout import CandidateCheckout
from kbisect.wiring.repository import run_setting, working_folder
from kbisect.wiring.targets import Targets

FIRST_WAIT_SECONDS = 5
LONGEST_WAIT_SECONDS = 300
MAX_LOG_BYTES = 64 << 20


@dataclass
class Worker:
    """Gives an agent's command one finding after another, and rechecks each attempt."""

    settings: Settings
    client: BoardClient
    log: Callable[[str], None]
    command: Sequence[str]
    attempts: int
    say: Callable[[str], None]
    related: bool = False
    only: tuple[str, ...] = ()
    fixed: list[str] = field(default_factory=list)
    given_up: list[str] = field(default_factory=list)

    def run(self, max_tasks: int | None) -> str:
        """Work on findings until there is a reason to stop: "clean", "max-tasks", "stale" or "stuck".

        Give that reason. The agent's claims are released however the loop ends.
        """
        settings, wait, checked_again = self.settings, FIRST_WAIT_SECONDS, ""
        try:
            while max_tasks is None or len(self.fixed) + len(self.given_up) < max_tasks:
                run_setting(settings, "update", working_folder(settings), self.log)
                rechecker = self._rebuilt()
                checkout = rechecker.checkout
                assigner = Assigner(rechecker, self.related, self.only, self.given_up)
                assignment = assigner.next(target_names(settings))
                self.client.notices.extend(rechecker.targets.notices())
                self._pass_on_notices()
                if assignment.finding:
                    # A hunt takes minutes, and the fix may have landed meanwhile. The claim is kept.
                    if assignment.finding.id != checked_again and self._update_moves(checkout):
                        checked_again = assignment.finding.id
                        continue
                    with self.client.lease_kept():
                        self._work_on(assignment.finding, rechecker)
                    wait = FIRST_WAIT_SECONDS
                    continue
                if assignment.reason == "clean":
                    return "clean"
                # A fix that landed a moment ago is one `update` away.
                if assignment.reason == "none-known" and not (
                    checkout.is_behind and settings.update and wait < 60
                ):
                    return "stale" if checkout.is_behind else "stuck"
                self.say(f"nothing free; waiting about {wait} s")
                time.sleep(wait * random.SystemRandom().uniform(0.5, 1.5))
                wait = min(2 * wait, LONGEST_WAIT_SECONDS)
            return "max-tasks"
        finally:
            with suppress(BoardUnreachable):
                self.client.release_all()

    def _update_moves(self, checkout: CandidateCheckout) -> bool:
        """Run the `update` command, and say whether it moved the checkout to another commit."""
        run_setting(self.settings, "update", working_folder(self.settings), self.log)
        return checkout.has_moved()

    def _rebuilt(self) -> Rechecker:
        """Build the compiler, and give a rechecker for it, with new targets and a new checkout."""
        targets = Targets(self.settings, self.log)
        checkout = CandidateCheckout(targets)
        checkout.build()
        return Rechecker(self.client, targets, checkout)

    def _pass_on_notices(self) -> None:
        while self.client.notices:
            self.say(self.client.notices.pop(0))

    def _work_on(self, finding: Finding, rechecker: Rechecker) -> None:
        """Let the agent try until the finding is fixed, its claim is gone, or the attempts run out."""
        # What was broken before the agent started is not its doing.
        broken_before = self._relapses(rechecker).keys()
        problem = ""
        for attempt in range(1, self.attempts + 1):
            self.say(f"{finding.id}: attempt {attempt}: {one_line(finding.title, 80)}")
            with self._attempt(finding, attempt, problem) as write:
                problem = self._judge(finding, set(broken_before))
                write(f"\nkbisect: {problem or 'fixed'}\n".encode())
            self._pass_on_notices()
            self.say(f"{finding.id}: {problem or 'fixed'}")
            if not problem:
                self.fixed.append(finding.id)
                return
            board = self.client.read()
            if not self.client.holds(board, finding.id) and board.cause(finding).is_deferred:
                self.given_up.append(finding.id)
                return
            # The agent's own `recheck` ends the claim too, and knows nothing of what else it broke.
            if not self.client.holds(board, finding.id) and not board.lookup(finding.id).fixed:
                self.say(f"{finding.id}: the lease was lost, so it is left to its new owner")
                return
        self.client.note(finding.id, one_line(f"gave up after {self.attempts} attempts: {problem}", 1000))
        self.client.release(finding.id)
        self.given_up.append(finding.id)

    @contextmanager
    def _attempt(self, finding: Finding, attempt: int, problem: str) -> Iterator[Callable[[bytes], object]]:
        """Run the agent's command once on the brief, then yield a function that writes to its log.

        `problem` is what was still wrong after the last attempt, and is added to the brief.
        """
        settings = self.settings
        name = f"{timestamp().replace(':', '')}-{self.client.agent}-{finding.id}-{attempt}.log"
        log = settings.state / "work" / name
        log.parent.mkdir(exist_ok=True)
        brief = log.with_suffix(".md")
        last_time = (
            f"\n## Your last attempt was not enough\n    {one_line(problem, 4000)}\n" if problem else ""
        )
        brief.write_text(
            briefing(settings.bundles, self.client.read(), finding) + last_time, encoding="utf-8"
        )
        env = os.environ | {
            "KBISECT_AGENT": str(self.client.agent),
            "KBISECT_FINDING": finding.id,
            "KBISECT_BUNDLE": str(settings.bundles / finding.id),
            "KBISECT_BRIEF": str(brief),
            "KBISECT_SOURCES": "\n".join(finding.sources),
            "KBISECT_ATTEMPT": str(attempt),
        }
        with log.open("wb", buffering=0) as file, brief.open("rb") as stdin:
            process.run(
                self.command,
                env=env,
                stdin=stdin,
                keep_locale=True,
                stream=lambda chunk: file.tell() < MAX_LOG_BYTES and file.write(chunk),
            )
            yield file.write

    def _relapses(self, rechecker: Rechecker) -> dict[str, str]:
        """Give the ids of the fixed findings that fail again, each with the reason."""
        results = rechecker.recheck_fixed(self.client.read().findings.values())
        return {r.finding.id: r.assessment.reason for r in results if r.assessment.is_relapse}

    def _judge(self, finding: Finding, broken_before: set[str]) -> str:
        """Say what is still wrong after an attempt; "" once the finding is closed."""
        try:
            return self._recheck(finding, broken_before)
        except BuildFailed as error:
            return f"the compiler does not build: {error}"
        except UsageError as error:  # the same settings worked before the agent's change
            return f"the compiler can no longer be used: {error}"

    def _recheck(self, finding: Finding, broken_before: set[str]) -> str:
        """Rebuild and test the finding. Close it if it passes and nothing else broke; else say why not."""
        rechecker = self._rebuilt()
        finding = self.client.read().findings.get(finding.id, finding)
        assessment = assess_everywhere(rechecker.targets, finding, PassRules(), bundle=True)
        problems = [
            f"you broke {name}, which was fixed: {why}"
            for name, why in self._relapses(rechecker).items()
            if name not in broken_before
        ]
        if assessment.result != "fixed":
            problems.insert(
                0, f"{'still fails' if assessment.result == 'failing' else 'not tested'}: {assessment.reason}"
            )
        if problems:
            return "; ".join(problems)
        left_open = rechecker.conclude(finding, assessment, PassRules())[0].left_open
        return left_open and f"passes here, but {left_open}"
