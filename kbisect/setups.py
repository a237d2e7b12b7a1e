"""From the labels on a finding back to settings that can test it again.

A board only names a kernel, a config and a workload. Commands and paths come from this machine alone.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from kbisect.errors import UsageError
from kbisect.files import digest, load, store
from kbisect.findings.record import Context
from kbisect.kernel.config import config_names
from kbisect.kernel.source import DEBIAN_SOURCES
from kbisect.session import Session
from kbisect.settings import Settings

_WORKLOAD = ("initramfs", "success", "qemu_args", "append", "test")
_SETUP = ("kernel", "config", "make_arg", "oracle", *_WORKLOAD)


class _Saved(msgspec.Struct):
    settings: dict[str, Any]
    schema: int = 1


class Sessions:
    """The sessions of one command, which all use one build of the candidate."""

    def __init__(self, settings: Settings, log: Callable[[str], None]) -> None:
        self.settings, self.log = settings, log
        self._open: dict[str, Session] = {}

    def __iter__(self) -> Iterator[Session]:
        return iter(self._open.values())

    def forget(self) -> None:
        """Call after the candidate is rebuilt."""
        self._open.clear()

    def why_altered(self) -> str:
        """Why the candidate is not the one that kbisect.toml describes; "" if it is."""
        if self.settings.cc_overridden:
            return "that is not the compiler in kbisect.toml; leave out --cc and --toolchain"
        names = (name for session in self for name in session.candidate.profile.variables)
        return next((f"{name} changes the compiler; unset it" for name in names if os.environ.get(name)), "")

    def get(self, arch: str, only: tuple[str, ...] = (), **changes: object) -> Session:
        settings = self.settings.but(arch=[arch], **changes)
        key = digest(settings)
        if key not in self._open:
            session = self._open[key] = Session(settings, self.log, only)
            saved = _Saved({name: getattr(settings, name) for name in _SETUP})
            settings.make_state()
            store(self._home(arch, session.context), saved)
        return self._open[key]

    def matching(self, arch: str, context: Context) -> Session | None:
        if self.get(arch).context == context:
            return self.get(arch)
        attempts: list[dict[str, Any]] = []
        if saved := load(self._home(arch, context), _Saved):
            attempts.append({name: saved.settings[name] for name in _SETUP if name in saved.settings})
        guess: dict[str, Any] = {"config": [context.config]} if context.config in config_names() else {}
        if context.workload == "built-in":
            guess |= {name: getattr(Settings(), name) for name in _WORKLOAD}
        attempts.append(guess)
        if release := re.match(r"\d+\.\d+", context.kernel):
            attempts += [
                guess | {"kernel": str(path)}
                for path in DEBIAN_SOURCES.glob(f"linux-source-{release[0]}.tar.*")
            ]
        for changes in attempts:
            with suppress(UsageError):  # a file that it names is gone
                if (session := self.get(arch, **changes)).context == context:
                    return session
        return None

    def _home(self, arch: str, context: Context) -> Path:
        return self.settings.state / "setups" / f"{digest(arch, context)}.json"
