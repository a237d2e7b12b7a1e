"""The targets of one command, and the way from a finding's labels back to one that can test it again.

A board only names a subject, its config and its test. Commands and paths come from this machine alone.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from kbisect.base.errors import UsageError
from kbisect.base.files import digest, load, store
from kbisect.board.lifecycle import Witness
from kbisect.model.finding import LINUX, Context, Finding
from kbisect.workflows.aims import Aim, aims, is_in_scope
from kbisect.workflows.projects import Entry
from kbisect.workflows.settings import Settings
from kbisect.workflows.wiring.compilers import spellings
from kbisect.workflows.wiring.linux import CONTEXT_SETTINGS, plan_linux, settings_for
from kbisect.workflows.wiring.project import plan_project
from kbisect.workflows.wiring.target import Plan, Target, open_target


class _Saved(msgspec.Struct):
    settings: dict[str, Any]
    schema: int = 1


class Targets:
    """They all use one build of the candidate."""

    def __init__(self, settings: Settings, log: Callable[[str], None]) -> None:
        self._settings, self._log = settings, log
        self._plans: dict[str, Plan] = {}
        self._open: dict[str, Target] = {}

    def forget(self) -> None:
        """Call after the candidate is rebuilt."""
        self._plans, self._open = {}, {}

    def plans(self) -> list[Plan]:
        return list(self._plans.values())

    def notices(self) -> list[str]:
        return [notice for target in self._open.values() for notice in target.notices]

    def costs(self) -> dict[str, int]:
        total = Counter(probes=0, extra_probes=0, cached_probes=0, compiles=0)
        for target in self._open.values():
            total.update(target.costs())
        return dict(total)

    def _why_altered(self) -> str:
        """Why the candidate is not the one that kbisect.toml describes; "" if it is."""
        if self._settings.cc_overridden:
            return "that is not the compiler in kbisect.toml; leave out --cc and --toolchain"
        names = (name for plan in self.plans() for name in plan.profile.variables)
        return next((f"{name} changes the compiler; unset it" for name in names if os.environ.get(name)), "")

    def witness(self, arch: str, commit: str, outsider: str, lacks: frozenset[str]) -> Witness:
        """`outsider` says what the compiler's repository has against it."""
        command = (
            () if self._settings.cc_agreed else spellings(self._settings, self._settings.architecture(arch))
        )
        outsider = self._why_altered() or outsider
        return Witness("" if outsider else commit, outsider, lacks, command=command)

    def plan(self, arch: str, only: tuple[str, ...] = (), **changes: object) -> Plan:
        settings = self._settings.but(arch=[arch], **changes)
        key = digest(settings)
        if key not in self._plans:
            if settings.project:
                plan = plan_project(settings)
                entry = settings.projects[settings.project].but(copy=plan.source_copy)
                saved = {"entry": entry, "oracle": settings.oracle, "same_output": settings.same_output}
            else:
                plan = plan_linux(settings, only)
                saved = {name: getattr(settings, name) for name in CONTEXT_SETTINGS}
            settings.make_state()
            store(self._home(arch, plan.context), _Saved(saved))
            self._plans[key] = plan
        return self._plans[key]

    def open(self, arch: str, only: tuple[str, ...] = (), **changes: object) -> Target:
        plan = self.plan(arch, only, **changes)
        key = digest(plan.settings)
        if key not in self._open:
            self._open[key] = open_target(plan, self._log)
        return self._open[key]

    def aimed_at(self, aim: Aim, only: tuple[str, ...] = ()) -> Target:
        return self.open(aim.arch, only, **aim.changes)

    def usual(self, arch: str, subject: str) -> Aim | None:
        """As today's settings have it. None for a project that they do not name."""
        if subject == LINUX:
            return Aim(arch)
        return Aim(arch, subject) if subject in self._settings.projects else None

    def in_scope(self, finding: Finding) -> bool:
        return is_in_scope(finding, self._settings)

    def matching(self, arch: str, context: Context, *, any_version: bool = False) -> Target | None:
        """Open a target with these labels, if there is one. `any_version` takes a project as it is now."""
        fits = context.is_same_setup if any_version else context.matches
        usual = self.usual(arch, context.subject)
        if usual and fits(self.plan(arch, (), **usual.changes).context):
            return self.aimed_at(usual)
        for changes in self._guesses(arch, context):
            found = None
            with suppress(UsageError):  # a file that it names is gone
                found = self.plan(arch, **changes).context
            if found and fits(found):
                return self.open(arch, **changes)
        return None

    def _guesses(self, arch: str, context: Context) -> Iterator[dict[str, Any]]:
        saved, subject = load(self._home(arch, context), _Saved), context.subject
        if subject == LINUX:
            earlier = (
                [{name: saved.settings[name] for name in CONTEXT_SETTINGS if name in saved.settings}]
                if saved
                else []
            )
            named = [aim.changes for aim in aims(self._settings) if aim.config and aim.arch == arch]
            yield from (
                {"project": None, **changes} for changes in (*earlier, *named, *settings_for(context))
            )
            return
        if subject in self._settings.projects:
            yield {"project": subject, "same_output": not self._settings.same_output}
        if saved:
            entry = msgspec.convert(saved.settings["entry"], Entry)
            rest: dict[str, Any] = {
                name: saved.settings[name] for name in ("oracle", "same_output") if name in saved.settings
            }
            for copy in dict.fromkeys(("", entry.copy)):  # the folder as it is now, then as it was
                yield {"project": subject, "projects": {subject: entry.but(copy=copy)}, **rest}

    def _home(self, arch: str, context: Context) -> Path:
        labels = (context.basics, context.version) if context.version else (context.basics,)
        return self._settings.state / "setups" / f"{digest(arch, *labels)}.json"
