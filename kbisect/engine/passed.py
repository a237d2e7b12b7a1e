"""Remembers which of the candidate's objects have passed, so that the next hunt looks elsewhere first."""

from dataclasses import dataclass
from pathlib import Path

from kbisect.base.files import load, store
from kbisect.model.unit import Mix


@dataclass(frozen=True)
class PassedObjects:
    """The last object of each unit that passed."""

    path: Path | None  # None where a pass proves too little to be remembered

    def read(self) -> dict[str, str]:
        return (self.path and load(self.path, dict[str, str])) or {}

    def add(self, mix: Mix) -> None:
        before = self.read()
        if self.path and not mix.items() <= before.items():
            store(self.path, {**before, **mix})
