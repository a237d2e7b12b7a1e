"""The search and the board."""

import random
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import Project, git

from kbisect import localize
from kbisect.base.files import digest
from kbisect.board.choice import free
from kbisect.board.lifecycle import Failure
from kbisect.engine.sample import Sampling
from kbisect.model.finding import Finding
from kbisect.model.finding_id import id_for_units
from kbisect.model.unit import Unit
from kbisect.settings.definition import Settings
from kbisect.wiring.board import open_board
from timing import medians


def _probes(planted: list[set[int]]) -> int:
    asked = []

    def fails(mix: frozenset[int]) -> bool:
        asked.append(mix)
        return any(culprits <= mix for culprits in planted)

    assert set(localize(range(512), fails)) == set(map(frozenset, planted))
    return len(asked)


def blind(folder: Path) -> Iterator[str]:
    for singles, pairs in ((1, 0), (5, 0), (0, 1), (5, 1)):
        chance = random.Random(0)
        draws = [chance.sample(range(512), singles + 2 * pairs) for _ in range(3000)]
        counts = [
            _probes([{item} for item in drawn[:singles]] + [set(drawn[singles:])] * pairs) for drawn in draws
        ]
        yield f"{singles} files and {pairs} pairs among 512: {sum(counts) / len(counts):.1f} probes"


def _simulated_run(size: int) -> None:
    """Sampling, weighing, searching and keying verdicts, with probes that take no time."""
    units = [Unit(f"drivers/d{n // 30}/f{n}.o", "", digest(n), True, True) for n in range(size)]
    objects = {unit.name: unit.oracle_digest for unit in units}
    sample = Sampling().draw(units)
    guilty = set(random.Random(0).sample(sample, 5))

    def fails(mix: frozenset[str]) -> bool:
        digest({unit: objects[unit] for unit in sorted(mix)})
        return not guilty.isdisjoint(mix)

    assert len(localize(sample, fails, weigh=lambda mix: dict.fromkeys(mix, 1.0))) == 5


def scale(folder: Path) -> Iterator[str]:
    for size in (3000, 30000):
        [time] = medians(3, partial(_simulated_run, size))
        tracemalloc.start()
        _simulated_run(size)
        yield f"{size} units: {time:.2f} s, {tracemalloc.get_traced_memory()[1] / 2**20:.1f} MiB"
        tracemalloc.stop()


def board(folder: Path) -> Iterator[str]:
    for size in (500, 5000):
        project = Project(folder / str(size), folder / "cache")
        git(project.folder, "init", "--bare", "board.git")
        project.configure(board="board.git", agent="a")
        settings = Settings(folder=str(project.folder), board=str(project.folder / "board.git"), agent="a")
        excerpt = "x" * 1500
        open_board(settings).publish([
            Failure(Finding(
                id=id_for_units("riscv", [f"f{n}.o"]), arch="riscv", kind="crash", title="Oops",
                units=[f"f{n}.o"], sources=[f"f{n}.c"], console=excerpt, disassembly=excerpt,
            ))
            for n in range(size)
        ])  # fmt: skip
        listing, claiming = medians(3, partial(project, "list"), partial(_claim, settings))
        yield f"{size} findings: list {listing:.2f} s; the claim in next {claiming:.2f} s"


def _claim(settings: Settings) -> None:
    team = open_board(settings)
    team.read()
    assert team.claim(lambda board: free(board, related=False)[0])


ALL = {"blind": blind, "scale": scale, "board": board}
