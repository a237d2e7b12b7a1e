"""Says whether the candidate is the team's compiler.

Each reason why it may not be is worded here, and "" means that it is. board/lifecycle.py then says what such
a compiler may do to a finding.
"""

import os

from kbisect.board.lifecycle import CompilerStanding
from kbisect.settings.definition import Settings
from kbisect.wiring.compilers import command_aliases
from kbisect.wiring.repository import CompilerRepo
from kbisect.wiring.targets import Targets

CHECKOUT_MOVED = "the compiler's checkout moved during the test; recheck again"


def standing_of(
    targets: Targets, arch: str, commit: str, why_unshared: str, lacks: frozenset[str]
) -> CompilerStanding:
    """Describe the candidate as the team sees it. `why_unshared` comes from one of the functions below."""
    settings = targets.settings
    command = () if settings.cc_in_file else command_aliases(settings, settings.architecture(arch))
    outsider = _why_altered(targets) or why_unshared
    return CompilerStanding("" if outsider else commit, outsider, lacks, command=command)


def _why_altered(targets: Targets) -> str:
    """Say why the candidate is not the one that kbisect.toml describes."""
    if targets.settings.cc_overridden:
        return "that is not the compiler in kbisect.toml; leave out --cc and --toolchain"
    names = (name for config in targets.plans() for name in config.profile.variables)
    return next((f"{name} changes the compiler; unset it" for name in names if os.environ.get(name)), "")


def why_checkout_is_unshared(settings: Settings, repo: CompilerRepo | None, *, had_changes: bool) -> str:
    """Say why the rest of the team cannot have the compiler in this agent's checkout."""
    if not repo:
        cure = "point it at your checkout"
        return (
            f"`repo` is a URL, so only `nightly` knows which commit it tests; {cure}" if settings.repo else ""
        )
    if had_changes or repo.has_changes():
        return "the compiler has uncommitted changes; commit and push them, then recheck"
    why = why_commit_is_unshared(settings, repo, repo.head())
    return why and f"{why}; push it, then recheck"


def why_commit_is_unshared(settings: Settings, repo: CompilerRepo | None, commit: str) -> str:
    """Say why the rest of the team cannot have the compiler of this commit."""
    if not repo:
        return "--cc is of no known commit" if settings.repo else ""
    return "" if repo.is_shared(commit) else f"{commit[:12]} is not on {settings.branch} upstream"
