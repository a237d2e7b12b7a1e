"""The targets of one command, and the way from a finding's labels back to one that can test it again.

A board only names a kernel, a config and a workload. Commands and paths come from this machine alone.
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
from kbisect.model.finding import Context
from kbisect.workflows.settings import Settings
from kbisect.workflows.wiring.linux import CONTEXT_SETTINGS, plan_linux, settings_for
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
        command = () if self._settings.cc_agreed else self.plan(arch).spellings()
        outsider = self._why_altered() or outsider
        return Witness("" if outsider else commit, outsider, lacks, command=command)

    def plan(self, arch: str, only: tuple[str, ...] = (), **changes: object) -> Plan:
        settings = self._settings.but(arch=[arch], **changes)
        key = digest(settings)
        if key not in self._plans:
            plan = self._plans[key] = plan_linux(settings, only)
            settings.make_state()
            store(
                self._home(arch, plan.context),
                _Saved({name: getattr(settings, name) for name in CONTEXT_SETTINGS}),
            )
        return self._plans[key]

    def open(self, arch: str, only: tuple[str, ...] = (), **changes: object) -> Target:
        plan = self.plan(arch, only, **changes)
        key = digest(plan.settings)
        if key not in self._open:
            self._open[key] = open_target(plan, self._log)
        return self._open[key]

    def matching(self, arch: str, context: Context) -> Target | None:
        if self.plan(arch).context.matches(context):
            return self.open(arch)
        for changes in self._guesses(arch, context):
            found = None
            with suppress(UsageError):  # a file that it names is gone
                found = self.plan(arch, **changes).context
            if found and found.matches(context):
                return self.open(arch, **changes)
        return None

    def _guesses(self, arch: str, context: Context) -> Iterator[dict[str, Any]]:
        if saved := load(self._home(arch, context), _Saved):
            yield {name: saved.settings[name] for name in CONTEXT_SETTINGS if name in saved.settings}
        yield from settings_for(context)

    def _home(self, arch: str, context: Context) -> Path:
        return self._settings.state / "setups" / f"{digest(arch, context.basics)}.json"
