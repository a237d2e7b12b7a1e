"""Turns a command's flags into settings."""

from typing import Any

import msgspec

from kbisect.base.errors import UsageError
from kbisect.base.files import load, store
from kbisect.settings.definition import KERNEL_ONLY, Settings
from kbisect.settings.loading import load_settings
from kbisect.settings.projects import ProjectEntry

DEMO_NOTICE = "Using the demo compiler: GCC with faults planted in a few files. Give --cc to test your own."


class _LastRun(msgspec.Struct):
    """The stored flags of the last run, so that `list` and `recheck` can follow it without a kbisect.toml."""

    cc: str | None
    cc_folder: str
    toolchain: str | None
    projects: dict[str, ProjectEntry] = {}
    schema: int = 1


def require_candidate(settings: Settings) -> None:
    if settings.cc is None and not settings.is_demo:
        raise UsageError("no candidate; give --cc, or set `cc` in kbisect.toml")


def settings_for_run(flags: dict[str, Any]) -> Settings:
    """Load the settings for `run`. With no `cc` and no kbisect.toml, it uses the demo compiler."""
    settings = load_settings(flags)
    return settings.but(is_demo=settings.cc is None and not settings.has_file)


def remember_run(settings: Settings) -> None:
    """Store the run's compiler and projects for later commands, unless there is a kbisect.toml."""
    if not settings.has_file:
        store(
            settings.make_state() / "last-run.json",
            _LastRun(settings.cc, settings.cc_folder, settings.toolchain, settings.projects),
        )


def settings_after_run(flags: dict[str, Any]) -> Settings:
    """Load the settings, and without a kbisect.toml fill in the last run's compiler and projects.

    The demo compiler is used only if that run used it. As a default, it would call another compiler's
    findings fixed.
    """
    settings = load_settings(flags)
    last = None if settings.has_file else load(settings.state / "last-run.json", _LastRun)
    is_for_the_kernel = any(getattr(settings, name) for name in (*KERNEL_ONLY, "test"))
    if last and last.projects and not (settings.project or settings.targets or is_for_the_kernel):
        settings = settings.but(projects=last.projects, targets=list(last.projects))
    last = last if settings.cc is None else None
    if last and last.cc:
        settings = settings.but(
            cc=last.cc, cc_folder=last.cc_folder, toolchain=settings.toolchain or last.toolchain
        )
    return settings.but(is_demo=bool(last and not last.cc and not settings.board))


def named_settings(flags: dict[str, Any]) -> Settings:
    """Load the settings, and raise if they name no agent."""
    found = settings_after_run(flags)
    if not found.agent:
        raise UsageError("this command needs to know who you are; give --agent NAME")
    return found
