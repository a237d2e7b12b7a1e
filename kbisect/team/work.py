"""`work`: the loop around a coding agent. It believes the oracle, never the agent."""

import os
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from kbisect import process
from kbisect.errors import BoardUnreachable, BuildFailed, KbisectError
from kbisect.findings.brief import bundle_path
from kbisect.findings.record import Finding, timestamp
from kbisect.recheck import Rigor
from kbisect.setups import Sessions
from kbisect.team.assign import Assigner
from kbisect.team.briefing import briefing
from kbisect.team.closing import Workbench, assess_everywhere
from kbisect.team.compiler import run_setting, working_folder
from kbisect.team.regressions import is_regression, recheck_fixed
from kbisect.team.team import Team
from kbisect.text import one_line

FIRST_WAIT_SECONDS = 5
LONGEST_WAIT_SECONDS = 300
MAX_LOG_BYTES = 64 << 20


@dataclass
class Worker:
    team: Team
    sessions: Sessions
    command: Sequence[str]
    attempts: int
    say: Callable[[str], None]
    related: bool = False
    only: tuple[str, ...] = ()
    fixed: list[str] = field(default_factory=list)
    given_up: list[str] = field(default_factory=list)

    def run(self, max_tasks: int | None) -> str:
        """Says why it stopped: "clean", "max-tasks", "stale" or "stuck"."""
        settings, wait = self.sessions.settings, FIRST_WAIT_SECONDS
        try:
            while max_tasks is None or len(self.fixed) + len(self.given_up) < max_tasks:
                run_setting(settings, "update", working_folder(settings), self.sessions.log)
                bench = self._rebuilt()
                assigner = Assigner(bench, related=self.related, only=self.only)
                assigner.passed_over.update(self.given_up)
                with self._lease_kept():
                    assignment = assigner.next(hunt=True)
                    self._pass_on_notices()
                    if assignment.finding:
                        self._work_on(assignment.finding, bench)
                        wait = FIRST_WAIT_SECONDS
                        continue
                if assignment.reason == "clean":
                    return "clean"
                # A fix that landed a moment ago is one `update` away.
                if assignment.reason == "none-known" and not (bench.stale and settings.update and wait < 60):
                    return "stale" if bench.stale else "stuck"
                self.say(f"nothing free; waiting about {wait} s")
                time.sleep(wait * random.SystemRandom().uniform(0.5, 1.5))
                wait = min(2 * wait, LONGEST_WAIT_SECONDS)
            return "max-tasks"
        finally:
            with suppress(BoardUnreachable):
                for finding in self.team.held(self.team.read()):
                    self.team.release(finding.id)

    def _rebuilt(self) -> Workbench:
        self.sessions.forget()
        bench = Workbench(self.team, self.sessions)
        bench.build()
        return bench

    def _pass_on_notices(self) -> None:
        while self.team.notices:
            self.say(self.team.notices.pop(0))

    @contextmanager
    def _lease_kept(self) -> Iterator[None]:
        done = threading.Event()
        keeper = self.team.twin()

        def keep() -> None:
            while not done.wait(keeper.lease / 4):
                with suppress(KbisectError):  # the next round tries again
                    keeper.renew()

        thread = threading.Thread(target=keep, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _work_on(self, finding: Finding, bench: Workbench) -> None:
        # What was broken before the agent started is not its doing.
        broken_before = self._broken(bench).keys()
        evidence = ""
        for attempt in range(1, self.attempts + 1):
            self.say(f"{finding.id}: attempt {attempt}: {one_line(finding.title, 80)}")
            with self._attempt(finding, attempt, evidence) as write:
                evidence = self._judge(finding, set(broken_before))
                write(f"\nkbisect: {evidence or 'fixed'}\n".encode())
            self._pass_on_notices()
            self.say(f"{finding.id}: {evidence or 'fixed'}")
            if not evidence:
                self.fixed.append(finding.id)
                return
            board = self.team.read()
            # The agent's own `recheck` ends the claim too, and knows nothing of what else it broke.
            if not self.team.holds(board, finding.id) and not board.lookup(finding.id).fixed:
                self.say(f"{finding.id}: the lease was lost, so it is left to its new owner")
                return
        self.team.note(finding.id, one_line(f"gave up after {self.attempts} attempts: {evidence}", 1000))
        self.team.release(finding.id)
        self.given_up.append(finding.id)

    @contextmanager
    def _attempt(self, finding: Finding, attempt: int, evidence: str) -> Iterator[Callable[[bytes], object]]:
        settings = self.sessions.settings
        log = (
            settings.state
            / "work"
            / f"{timestamp().replace(':', '')}-{self.team.agent}-{finding.id}-{attempt}.log"
        )
        log.parent.mkdir(exist_ok=True)
        brief = log.with_suffix(".md")
        last_time = f"\n## Your last attempt was not enough\n{evidence}\n" if evidence else ""
        brief.write_text(briefing(settings, self.team.read(), finding) + last_time, encoding="utf-8")
        env = os.environ | {
            "KBISECT_AGENT": str(self.team.agent),
            "KBISECT_FINDING": finding.id,
            "KBISECT_BUNDLE": str(bundle_path(settings, finding.id)),
            "KBISECT_BRIEF": str(brief),
            "KBISECT_SOURCES": "\n".join(finding.sources),
            "KBISECT_ATTEMPT": str(attempt),
        }
        with log.open("wb", buffering=0) as file, brief.open("rb") as stdin:
            process.run(
                self.command,
                env=env,
                stdin=stdin,
                stream=lambda chunk: file.tell() < MAX_LOG_BYTES and file.write(chunk),
            )
            yield file.write

    def _broken(self, bench: Workbench) -> dict[str, str]:
        results = recheck_fixed(bench, list(self.team.read().findings.values()))
        return {r.finding.id: r.assessment.reason for r in results if is_regression(r.assessment)}

    def _judge(self, finding: Finding, broken_before: set[str]) -> str:
        """What is still wrong; "" once the finding is closed."""
        try:
            bench = self._rebuilt()
        except BuildFailed as error:
            return f"the compiler does not build: {error}"
        finding = self.team.read().findings.get(finding.id, finding)
        assessment = assess_everywhere(self.sessions, finding, Rigor(), bundle=True)
        problems = [
            f"you broke {name}, which was fixed: {why}"
            for name, why in self._broken(bench).items()
            if name not in broken_before
        ]
        if assessment.result != "fixed":
            problems.insert(
                0, f"{'still fails' if assessment.result == 'failing' else 'not tested'}: {assessment.reason}"
            )
        if problems:
            return "; ".join(problems)
        if left_open := bench.settle(finding, assessment).left_open:
            return f"passes here, but {left_open}"
        bench.recheck_relatives([finding], Rigor())
        return ""
