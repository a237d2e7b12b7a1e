"""What a builder makes of a mix."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kbisect.base.process import Result


def do_nothing() -> None:
    pass


class ModuleFunction(NamedTuple):
    """Where a function lies in its module, and which unit it comes from."""

    section: str
    offset: int
    size: int
    name: str
    unit: str


@dataclass(frozen=True)
class Module:
    """A loadable part of a kernel."""

    name: str
    path: Path
    needs: Sequence[str]  # the modules to load before it, in order
    functions: Sequence[ModuleFunction]


@dataclass(frozen=True)
class KernelFiles:
    """What only a built kernel has."""

    elf: Path = Path()
    symbols: str = ""  # the output of `nm -S`
    link_map: str = ""  # with objects named as units; not every builder has one
    modules: Sequence[Module] = ()


@dataclass(frozen=True)
class ProjectTree:
    """What only a built project has."""

    compiler: Path | None = None  # with which a test may build again
    defined_in: Mapping[str, Sequence[str]] = field(default_factory=dict)  # each function's units
    stamps: Mapping[str, str] = field(default_factory=dict)  # what shows each unit's object in a program
    loaded_by_build: Collection[str] = ()  # the mix's units that ran while it was built
    failed_step: Result | None = None  # of the build, other than a link; it stands in for the test
    require_intact: Callable[[], object] = do_nothing  # raises if the test has built without the mix
    reset: Callable[[], object] = do_nothing  # undoes what a test did to the tree


@dataclass(frozen=True)
class Artifact:
    """A built mix. It lasts as long as `scratch`, where a judge may write too, and until `release`."""

    units: Collection[str]  # those taken from the candidate
    scratch: Path
    image: Path  # what is run, or the tree in which a test runs
    kernel: KernelFiles = field(default_factory=KernelFiles)
    project: ProjectTree = field(default_factory=ProjectTree)
    release: Callable[[], object] = do_nothing


@dataclass(frozen=True)
class BuildFailure:
    """A mix that did not link."""

    output: str  # whole, or else with a line that says it is not
