"""Does `team`: runs several `work` loops, each in a container, and restarts them until they are done."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from kbisect.agents.containers import CANNOT_START, Engine
from kbisect.agents.workspace import AgentWorkspace
from kbisect.base.cache import Cache
from kbisect.base.errors import BoardUnreachable, UsageError
from kbisect.base.files import digest
from kbisect.base.pool import Background, Pool
from kbisect.base.text import one_line
from kbisect.board.snapshot import Board
from kbisect.wiring.board import open_board

LOOK_SECONDS = 5
FIRST_BACKOFF_SECONDS = 5
MOST_DEATHS = 6  # in a row
HEALTHY_SECONDS = 600  # an agent that lived this long starts its count of deaths again
# Statuses that a restart would not change: `work` is done, gave up, has bad settings or cannot start.
_FINAL_STATUSES = (0, 1, 2, *CANNOT_START)


@dataclass
class AgentRecord:
    """One agent's name and log, how often it was restarted, and how it last ended."""

    name: str
    log: Path
    restarts: int = 0
    status: int = 3
    last_line: str = ""


@dataclass
class Supervisor:
    """Runs a container for each agent, restarts those that die, and reports what changes on the board."""

    workspace: AgentWorkspace
    engine: Engine
    work_arguments: Sequence[str]
    say: Callable[[str], None]
    fixed: list[str] = field(default_factory=list)
    _owners: dict[str, str] = field(default_factory=dict)
    _stopping: threading.Event = field(default_factory=threading.Event)

    def run(self, names: Sequence[str]) -> list[AgentRecord]:
        """Run the named agents until all have ended, and give their records."""
        settings = self.workspace.settings
        client = open_board(settings)
        before = client.read()
        Cache.open(Path(settings.cache))
        members = [AgentRecord(name, self.workspace.clone(f"{name}.log")) for name in names]
        # The pool has one job more than there are agents, so that even a single agent runs in the background.
        with self._team_lock(), Pool(len(names) + 1).background() as loops:
            self.engine.remove(self._label())  # a team that was killed leaves its containers
            try:
                for member in members:
                    loops.start(partial(self._run_with_restarts, member))
                looked = 0.0
                while len(loops.finished()) < len(members):
                    if time.monotonic() - looked > LOOK_SECONDS:
                        with suppress(BoardUnreachable):
                            self._report_changes(client.read(), before)
                        looked = time.monotonic()
                    time.sleep(0.1)
            except BaseException:
                self._stop(loops, names)
                raise
        self._report_changes(client.read(), before)
        return members

    @contextmanager
    def _team_lock(self) -> Iterator[None]:
        """Hold the lock that allows one team in a folder. Raise if another team has it."""
        settings = self.workspace.settings
        try:
            with FileLock(settings.make_state() / "team.lock", blocking=False):
                yield
        except Timeout:
            raise UsageError(f"a team is at work in {settings.folder} already; stop it first") from None

    def _stop(self, loops: Background[None], names: Sequence[str]) -> None:
        """Remove the team's containers, and release every agent's claims."""
        self._stopping.set()
        is_busy = True
        while is_busy:  # a loop may have been about to start its container
            is_busy = bool(loops.busy())
            self.engine.remove(self._label())
        for name in names:
            self._release(name)

    def _label(self, name: str = "") -> str:
        """Give the label of the named agent's containers, or with no name that of the whole team's."""
        return f"kbisect.{'agent' if name else 'team'}={digest(self.workspace.settings.folder, name)}"

    def _run_with_restarts(self, member: AgentRecord) -> None:
        """Run one agent's container, and start it again after a growing pause whenever it dies."""
        workspace, name, deaths = self.workspace, member.name, 0
        argv = ["kbisect", "work", "--agent", name, *self.work_arguments]
        while not self._stopping.is_set():
            workspace.prepare(name)
            start = time.monotonic()
            labels, folder = [self._label(), self._label(name)], Path(workspace.settings.folder)
            with member.log.open("ab", buffering=0) as log:
                result = self.engine.run(
                    labels, argv, folder, workspace.mounts(name), workspace.variables(), log.write
                )
            self.engine.remove(self._label(name))  # the container may outlive the engine's command
            member.status, member.last_line = result.status, result.last_line
            deaths = 1 if time.monotonic() - start > HEALTHY_SECONDS else deaths + 1
            if result.status in _FINAL_STATUSES or deaths == MOST_DEATHS or self._stopping.is_set():
                self._release(name)
                return
            pause = FIRST_BACKOFF_SECONDS * 2 ** (deaths - 1)
            self.say(f"{name} died with status {result.status}, and starts again in {pause} s")
            member.restarts += 1
            self._stopping.wait(pause)

    def _release(self, name: str) -> None:
        """Release the agent's claims. `work` does that itself, unless it is killed."""
        settings = self.workspace.settings.but(agent=name)
        client = open_board(settings, tokens_in=self.workspace.folder(name) / settings.state.name)
        try:
            client.release_all()
        except BoardUnreachable as error:
            self.say(f"{name}'s claims stay until their leases end: {error}")

    def _report_changes(self, board: Board, before: Board) -> None:
        """Report each finding that was newly fixed, and each cause that has a new owner."""
        for name, finding in board.findings.items():
            was_fixed = name in before.findings and before.findings[name].fixed
            if finding.fixed and not was_fixed and name not in self.fixed:
                self.fixed.append(name)
                self.say(f"{name} is fixed")
        owners = {
            cause.id: owner
            for cause in board.causes(board.unfixed())
            if (owner := board.owner(cause.members[0]))
        }
        for name, owner in sorted(owners.items() - self._owners.items()):
            self.say(f"{owner} has {name}: {one_line(board.findings[name].title, 80)}")
        self._owners = owners
