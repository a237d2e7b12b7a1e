"""All that the engine knows of the world. Each part travels to cluster workers, so it must pickle."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from kbisect.model.artifact import Artifact, BuildFailure
from kbisect.model.unit import Command, Compiled, Diagnostic, Mix, Switch, Unit
from kbisect.model.verdict import Reference, Verdict

Observation = TypeVar("Observation")
Effort = int  # how many times the baseline's work a mix may take before it counts as hung


class Builder(Protocol):
    """One way to turn a mix into something that a judge can run.

    Implement `build` so that the mix's objects, and the baseline's for all other units, are what gets linked.
    It must leave the baseline alone, and several calls may run at once.
    """

    @property
    def name(self) -> str:
        """Its name, as it reads in a sentence."""

    def build(self, mix: Mix, scratch: Path) -> Artifact | BuildFailure:
        """Link the mix, using the empty folder `scratch`. Raise Undecided if the machine is at fault."""


class Subject(Protocol):
    """What is built: Linux, or a C project.

    An implementation wraps a finished baseline. It lists the units, says how the oracle compiled each, and
    offers at least one Builder. tests/support/scripted.py has the smallest example.
    """

    @property
    def key(self) -> str:
        """Stands for every command and every input of the baseline."""

    @property
    def units(self) -> Mapping[str, Unit]:
        """Every compilation that the candidate may take over, by name."""

    @property
    def source(self) -> Path:
        """The folder that messages leave out of their paths."""

    def builders(self, units: Collection[str]) -> Sequence[Builder]:
        """Those that can take all of these from the candidate, fastest first. The last is its own build."""

    def command(self, unit: str) -> Command:
        """Give the command with which the subject's own build compiled a unit."""

    def oracle_objects(self, units: Collection[str]) -> Mix:
        """A mix that takes these units the way of the candidate's, and is the baseline all the same."""

    def flaws(self, unit: str, content: str) -> list[Diagnostic]:
        """What the baseline's objects show to be wrong with this one."""


class Judge(Protocol[Observation]):
    """What says whether a built mix works: a boot, or a command.

    Implement three steps. `learn` runs the baseline once, `observe` runs a mix, and `compare` turns what was
    observed into a verdict. An Observation is whatever `observe` needs to hand to `compare`.
    """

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

    def preprocessed_by_oracle(self, command: Command) -> str:
        """Give the unit's text after the oracle's preprocessor, with line markers."""

    def has_changed(self) -> bool:
        """Since `key` was worked out."""
