"""Which units go to the candidate. Each unit's place depends on its name and the seed alone."""

import hashlib
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from kbisect.errors import UsageError
from kbisect.kernel.units import Unit

DEFAULT_FRACTION = 0.1


def _hash(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256("\0".join(map(str, parts)).encode()).digest()[:8])


def seed_for(name: str) -> int:
    return _hash("agent", name) >> 33


def parse_shard(text: str) -> tuple[int, int]:
    shard = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    if not shard or not 1 <= int(shard[1]) <= int(shard[2]):
        raise UsageError(f"bad shard {text!r}; write I/N with I from 1 to N, like 2/4")
    return int(shard[1]), int(shard[2])


def tidy_patterns(patterns: Iterable[str]) -> tuple[str, ...]:
    return tuple(posixpath.normpath(pattern.strip()).replace("**/", "*") for pattern in patterns)


@dataclass(frozen=True)
class Sampling:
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


def check_against_source(patterns: Sequence[str], source: Path) -> None:
    """Catches a mistyped --only before the baseline is built. Which units exist is known only after."""
    paths = [
        os.path.join(folder, name)[len(str(source)) + 1 :]
        for folder, _, names in os.walk(source)
        for name in names
    ]
    for pattern in patterns:
        stem = re.sub(r"\.[coS]$", "", pattern)
        if not any(fnmatchcase(path, f"{stem}[./]*") or fnmatchcase(path, pattern) for path in paths):
            # Some units are generated, or made from another folder's source (lib-fdt.o).
            makefile = source / posixpath.dirname(pattern) / "Makefile"
            if not (makefile.is_file() and re.split("[/-]", stem)[-1] + ".o" in makefile.read_text()):
                raise UsageError(
                    f"--only {pattern} matches nothing in the kernel; give a path like fs/pipe.c"
                )
