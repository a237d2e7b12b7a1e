"""All that the engine knows of the world. Each part travels to cluster workers, so it must pickle."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from kbisect.base.process import Result
from kbisect.model.unit import Command, Compiled, Diagnostic, Mix, Switch, Unit
from kbisect.model.verdict import Reference, Verdict

Observation = TypeVar("Observation")
Effort = int  # how many times the baseline's work a mix may take before it counts as hung


class ModuleFunction(NamedTuple):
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
class Artifact:
    """A built mix. It lasts as long as `scratch`, where a judge may write too, and until `release`."""

    units: Collection[str]  # those taken from the candidate
    scratch: Path
    image: Path  # what is run, or the tree in which a test runs
    elf: Path
    symbols: str = ""  # the output of `nm -S`
    link_map: str = ""  # with objects named as units; not every builder has one
    defined_in: Mapping[str, Sequence[str]] = field(default_factory=dict)  # or else each function's units
    modules: Sequence[Module] = ()
    # The rest is for a test that runs in a built tree.
    compiler: Path | None = None  # with which it may build again
    stamps: Mapping[str, str] = field(
        default_factory=dict
    )  # what marks each of the mix's objects in a program
    loaded_by_build: Collection[str] = ()  # the mix's units that ran while it was built
    failed_step: Result | None = None  # of the build, other than a link; it stands in for the test
    require_intact: Callable[[], object] = bool  # raises if the test has built without the mix
    reset: Callable[[], object] = bool  # undoes what a test did to it
    release: Callable[[], object] = bool


@dataclass(frozen=True)
class BuildFailure:
    output: str  # whole, or else with a line that says it is not


class Builder(Protocol):
    @property
    def name(self) -> str:
        """As it reads in a sentence."""

    def build(self, mix: Mix, scratch: Path) -> Artifact | BuildFailure: ...


class Subject(Protocol):
    @property
    def key(self) -> str:
        """Stands for every command and every input of the baseline."""

    @property
    def units(self) -> Mapping[str, Unit]: ...

    @property
    def source(self) -> Path:
        """The folder that messages leave out of their paths."""

    def builders(self, units: Collection[str]) -> Sequence[Builder]:
        """Those that can take all of these from the candidate, fastest first. The last is its own build."""

    def command(self, unit: str) -> Command: ...

    def oracle_objects(self, units: Collection[str]) -> Mix:
        """A mix that takes these units the way of the candidate's, and is the baseline all the same."""

    def flaws(self, unit: str, content: str) -> list[Diagnostic]:
        """What the baseline's objects show to be wrong with this one."""

    def preprocessed(self, unit: str) -> str:
        """By the oracle, with line markers."""


class Judge(Protocol[Observation]):
    @property
    def key(self) -> str:
        """Stands for all that a verdict depends on, besides the artifact."""

    @property
    def efforts(self) -> Sequence[Effort]:
        """Least first. A hang at any but the last may steer the search, and is no verdict."""

    @property
    def is_deterministic(self) -> bool:
        """If not, it is asked several times, and its verdicts are not cached."""

    def learn(self, baseline: Artifact) -> Reference:
        """Raises BaselineFails if it does not pass."""

    def observe(self, artifact: Artifact, effort: Effort, reference: Reference) -> Observation:
        """Does the work. The reference says when to stop."""

    def compare(self, seen: Observation, reference: Reference) -> Verdict:
        """Pure."""


class Compiler(Protocol):
    """The candidate."""

    @property
    def words(self) -> Sequence[str]:
        """Its command."""

    @property
    def key(self) -> str:
        """Stands for all that an object depends on, besides the subject."""

    @property
    def why_unknown(self) -> str:
        """Why `key` may stay the same when the compiler does not; "" if it is known by content."""

    @property
    def switches(self) -> Sequence[Switch]: ...

    def switched(self, switch: Switch) -> "Compiler": ...

    def compile(self, command: Command) -> Compiled:
        """Leaves the object in the cache, unless that has one which no linker can tell from it."""

    def has_changed(self) -> bool:
        """Since `key` was worked out."""
