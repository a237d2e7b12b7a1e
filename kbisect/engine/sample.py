"""Chooses which units go to the candidate.

Whether a unit is drawn depends on its name and the seed, never on the other units.
"""

import hashlib
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from kbisect.base.errors import UsageError
from kbisect.model.unit import Unit

DEFAULT_FRACTION = 0.1


def _hash(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256("\0".join(map(str, parts)).encode()).digest()[:8])


def seed_for(name: str) -> int:
    """Derive a stable seed from an agent's name."""
    return _hash("agent", name) >> 33


def parse_shard(text: str) -> tuple[int, int]:
    shard = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not shard or not 1 <= int(shard[1]) <= int(shard[2]):
        raise UsageError(f"bad shard {text!r}; write I/N with I from 1 to N, like 2/4")
    return int(shard[1]), int(shard[2])


def tidy_patterns(patterns: Iterable[str]) -> tuple[str, ...]:
    """Normalize path patterns, and turn `**/` into `*`, which matches across folders."""
    return tuple(posixpath.normpath(pattern.strip()).replace("**/", "*") for pattern in patterns)


@dataclass(frozen=True)
class Sampling:
    """The options that select a sample: a seeded fraction, path patterns and a shard."""

    seed: int = 0
    fraction: float = 1.0
    only: tuple[str, ...] = ()
    shard: tuple[int, int] = (1, 1)

    def draw(self, units: Iterable[Unit]) -> list[str]:
        index, shards = self.shard
        return [
            unit.name
            for unit in units
            if _hash(self.seed, unit.name) < self.fraction * 2**64
            # Not keyed by the seed, so that shards are disjoint between agents too.
            and _hash("shard", unit.name) % shards == index - 1
            and (not self.only or unit.matches(self.only))
        ]


@dataclass(frozen=True)
class Scope:
    """The units that may go to the candidate at all."""

    units: Mapping[str, Unit]
    pinned: tuple[str, ...] = ()  # patterns for the units that always stay with the oracle
    asm: bool = False

    def is_pinned(self, unit: str) -> bool:
        return self.units[unit].matches(self.pinned)

    def eligible(self) -> list[Unit]:
        """Give the units that are not pinned. Assembly units count only if `asm` is set."""
        return [
            unit
            for unit in self.units.values()
            if (self.asm or not unit.is_assembly) and not self.is_pinned(unit.name)
        ]

    def matching_nothing(self, patterns: Iterable[str]) -> list[str]:
        return [
            pattern
            for pattern in patterns
            if not any(unit.matches([pattern]) for unit in self.units.values())
        ]

    def draw(self, sampling: Sampling) -> list[str]:
        """Draw a sample of the eligible units. Raise if an --only pattern matches none of them."""
        eligible = self.eligible()
        for pattern in sampling.only:
            if not any(unit.matches([pattern]) for unit in eligible):
                matched = [unit.name for unit in self.units.values() if unit.matches([pattern])]
                if not matched:
                    raise UsageError(
                        f"--only {pattern} matches no unit that this config builds; check the path"
                    )
                cure = "unpin it" if self.is_pinned(matched[0]) else "add --asm"
                raise UsageError(f"--only {pattern} matches only units that stay with the oracle; {cure}")
        return sampling.draw(eligible)
