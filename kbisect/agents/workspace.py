"""Prepares what an agent's container is given: a clone of its own, and what the team shares.

The clone is mounted at the checkout's path and all else at its own, so kbisect.toml means the same inside.
"""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from kbisect.agents.containers import Mount
from kbisect.base.errors import Undecided, UsageError
from kbisect.board.git import attempt, git
from kbisect.settings.definition import FILE_NAME, Settings
from kbisect.wiring.repository import CompilerRepo


@dataclass(frozen=True)
class AgentWorkspace:
    """The clones, mounts and environment variables for a team's containers."""

    settings: Settings
    checkout: Path
    upstream: str

    @staticmethod
    def of(settings: Settings, *, has_network: bool) -> "AgentWorkspace":
        """Make the workspace for these settings. Raise if agents in containers could not work with them."""
        checkout = settings.checkout
        if not (
            checkout
            and settings.board
            and settings.has_file
            and Path(settings.folder).is_relative_to(checkout)
        ):
            raise UsageError(
                f"a team needs a {FILE_NAME} in the compiler's checkout; set `repo` and `board` in it"
            )
        upstream = CompilerRepo(settings).remote_url()
        if not upstream:
            raise UsageError(
                f"{checkout} has no remote for the agents to push to; add one with `git remote add`"
            )
        upstream = os.path.normpath(upstream) if os.path.isabs(upstream) else upstream
        for place in (upstream, settings.board):
            if not os.path.isabs(place) and not has_network:
                raise UsageError(
                    f"the agents cannot reach {place}; give --network, or use a path on this machine"
                )
        for place in (upstream, settings.board, settings.cache):
            if Path(place).is_relative_to(checkout):
                raise UsageError(f"{place} is in the checkout, which no agent sees; move it out")
        if not attempt(Path(settings.folder), "diff", "--quiet", "HEAD", "--", FILE_NAME).ok:
            raise UsageError(f"the agents would not have your changes to {FILE_NAME}; commit and push them")
        return AgentWorkspace(settings, checkout, upstream)

    def clone(self, agent: str) -> Path:
        """Give the path of the agent's clone on the host."""
        return self.settings.state / "team" / agent

    def folder(self, agent: str) -> Path:
        """Give the folder of the agent's clone that holds kbisect.toml, as a path on the host."""
        return self.clone(agent) / Path(self.settings.folder).relative_to(self.checkout)

    def prepare(self, agent: str) -> None:
        """Clone the compiler for the agent, unless it has a clone, and remove a stale index lock.

        A clone is kept for its claims and unpushed work. Its agent controls its hooks, so never run git in
        it.
        """
        clone, draft = self.clone(agent), self.clone(f".{agent}")
        if not clone.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.parent.mkdir(parents=True, exist_ok=True)
            config = ["-c", f"user.name={agent}", "-c", f"user.email={agent}@kbisect.invalid"]
            options = ["--quiet", "--no-hardlinks", "--recurse-submodules", "--branch", self.settings.branch]
            reply = attempt(draft.parent, "clone", *options, *config, "--", self.upstream, str(draft))
            if not reply.ok:
                raise Undecided(
                    f"cannot clone the compiler: {reply.explained('check its remote and `branch`')}"
                )
            draft.rename(clone)
        (clone / ".git/index.lock").unlink(missing_ok=True)  # left by a container that was killed

    def mounts(self, agent: str) -> list[Mount]:
        """Give the agent's mounts: its clone, what the team shares, and the read-only inputs."""
        settings, file = self.settings, Path(self.settings.folder, FILE_NAME)
        shared = _existing_paths(self.upstream, settings.board, settings.cache)
        sources = (entry.source for entry in settings.projects.values())
        named = (
            settings.kernel,
            settings.toolchain,
            settings.initramfs,
            *settings.config,
            *settings.cc_files,
        )
        inputs = [
            path for path in _existing_paths(*named, *sources) if not path.is_relative_to(self.checkout)
        ]
        inputs += [] if git(file.parent, "ls-files", FILE_NAME).text else [file]
        return [
            Mount(self.clone(agent), self.checkout),
            *(Mount(path, path) for path in shared),
            *(Mount(path, path, is_writable=False) for path in inputs),
        ]

    def variables(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if name.startswith("KBISECT_")}
        return inherited | {"KBISECT_CACHE": self.settings.cache, "HOME": "/tmp"}


def _existing_paths(*places: str | None) -> list[Path]:
    """Give the places that are absolute paths and exist on the host, each once."""
    return list(
        dict.fromkeys(Path(one) for one in places if one and os.path.isabs(one) and os.path.exists(one))
    )
