"""The targets of one command, and the way from a finding's labels back to one that can test it again.

A board only names a subject, its config and its test. Commands and paths come from this machine alone.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from kbisect.base.errors import UsageError
from kbisect.base.files import digest, load, store
from kbisect.model.finding import LINUX, Finding, Setup
from kbisect.settings.definition import Settings
from kbisect.settings.projects import ProjectEntry
from kbisect.settings.target_names import TargetName, is_in_scope, target_names
from kbisect.wiring.linux import SETUP_SETTINGS, plan_linux, settings_for
from kbisect.wiring.project import plan_project
from kbisect.wiring.target import Target, TargetConfig, open_target


class _Saved(msgspec.Struct):
    settings: dict[str, Any]
    schema: int = 1


class Targets:
    """They all use one build of the candidate."""

    def __init__(self, settings: Settings, log: Callable[[str], None]) -> None:
        self.settings, self._log = settings, log
        self._plans: dict[str, TargetConfig] = {}
        self._open: dict[str, Target] = {}

    def forget(self) -> None:
        """Call after the candidate is rebuilt."""
        self._plans, self._open = {}, {}

    def plans(self) -> list[TargetConfig]:
        return list(self._plans.values())

    def notices(self) -> list[str]:
        return [notice for target in self._open.values() for notice in target.notices]

    def costs(self) -> dict[str, int]:
        total = Counter(probes=0, extra_probes=0, cached_probes=0, compiles=0)
        for target in self._open.values():
            total.update(target.costs())
        return dict(total)

    def plan(self, arch: str, only: tuple[str, ...] = (), **changes: object) -> TargetConfig:
        settings = self.settings.but(arch=[arch], **changes)
        key = digest(settings)
        if key not in self._plans:
            if settings.project:
                plan = plan_project(settings)
                entry = settings.projects[settings.project].but(copy=plan.source_copy)
                saved = {"entry": entry, "oracle": settings.oracle, "same_output": settings.same_output}
            else:
                plan = plan_linux(settings, only)
                saved = {name: getattr(settings, name) for name in SETUP_SETTINGS}
            settings.make_state()
            store(self._home(arch, plan.setup), _Saved(saved))
            self._plans[key] = plan
        return self._plans[key]

    def open(self, arch: str, only: tuple[str, ...] = (), **changes: object) -> Target:
        plan = self.plan(arch, only, **changes)
        key = digest(plan.settings)
        if key not in self._open:
            self._open[key] = open_target(plan, self._log)
        return self._open[key]

    def open_named(self, target_name: TargetName, only: tuple[str, ...] = ()) -> Target:
        return self.open(target_name.arch, only, **target_name.changes)

    def usual(self, arch: str, subject: str) -> TargetName | None:
        """As today's settings have it. None for a project that they do not name."""
        if subject == LINUX:
            return TargetName(arch)
        return TargetName(arch, subject) if subject in self.settings.projects else None

    def in_scope(self, finding: Finding) -> bool:
        return is_in_scope(finding, self.settings)

    def matching(self, arch: str, setup: Setup, *, any_version: bool = False) -> Target | None:
        """Open a target with these labels, if there is one. `any_version` takes a project as it is now."""
        fits = setup.is_alike if any_version else setup.matches
        usual = self.usual(arch, setup.subject)
        if usual and fits(self.plan(arch, (), **usual.changes).setup):
            return self.open_named(usual)
        for changes in self._guesses(arch, setup):
            found = None
            with suppress(UsageError):  # a file that it names is gone
                found = self.plan(arch, **changes).setup
            if found and fits(found):
                return self.open(arch, **changes)
        return None

    def _guesses(self, arch: str, setup: Setup) -> Iterator[dict[str, Any]]:
        saved, subject = load(self._home(arch, setup), _Saved), setup.subject
        if subject == LINUX:
            earlier = (
                [{name: saved.settings[name] for name in SETUP_SETTINGS if name in saved.settings}]
                if saved
                else []
            )
            named = [
                target_name.changes
                for target_name in target_names(self.settings)
                if target_name.config and target_name.arch == arch
            ]
            yield from ({"project": None, **changes} for changes in (*earlier, *named, *settings_for(setup)))
            return
        if subject in self.settings.projects:
            yield {"project": subject, "same_output": not self.settings.same_output}
        if saved:
            entry = msgspec.convert(saved.settings["entry"], ProjectEntry)
            rest: dict[str, Any] = {
                name: saved.settings[name] for name in ("oracle", "same_output") if name in saved.settings
            }
            for copy in dict.fromkeys(("", entry.copy)):  # the folder as it is now, then as it was
                yield {"project": subject, "projects": {subject: entry.but(copy=copy)}, **rest}

    def _home(self, arch: str, setup: Setup) -> Path:
        labels = (setup.labels, setup.version) if setup.version else (setup.labels,)
        return self.settings.state / "setups" / f"{digest(arch, *labels)}.json"
