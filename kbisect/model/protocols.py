"""Defines the protocols through which the engine uses a subject, a judge and a compiler.

Each implementation travels to cluster workers, so it must pickle.
"""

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
        """The builder's name, as it reads in a sentence."""

    def build(self, mix: Mix, scratch: Path) -> Artifact | BuildFailure:
        """Link the mix, using the empty folder `scratch`. Raise Undecided if the machine is at fault."""


class Subject(Protocol):
    """What is built: Linux, or a C project.

    An implementation wraps a finished baseline. It lists the units, says how the oracle compiled each, and
    offers at least one Builder. tests/support/scripted.py has the smallest example.
    """

    @property
    def key(self) -> str:
        """A cache key that stands for every command and every input of the baseline."""

    @property
    def units(self) -> Mapping[str, Unit]:
        """Every compilation that the candidate may take over, by name."""

    @property
    def source(self) -> Path:
        """The source folder, which messages leave out of their paths."""

    def builders(self, units: Collection[str]) -> Sequence[Builder]:
        """Give the builders that can take all of these units from the candidate, fastest first.

        The last is the subject's own build.
        """

    def command(self, unit: str) -> Command:
        """Give the command with which the subject's own build compiled a unit."""

    def oracle_objects(self, units: Collection[str]) -> Mix:
        """Give a mix of the oracle's own objects for these units. It is a control for the build path."""

    def flaws(self, unit: str, content: str) -> list[Diagnostic]:
        """List the flaws that the baseline's objects reveal in a unit's object, whose digest is `content`."""


class Judge(Protocol[Observation]):
    """What says whether a built mix works: a boot, or a command.

    `survey` and `learn` run the baseline, `observe` runs a mix, and `compare` turns what was observed into a
    verdict. An Observation is whatever `observe` needs to hand to `compare`.
    """

    @property
    def key(self) -> str:
        """A cache key that stands for all that a verdict depends on, besides the artifact."""

    @property
    def efforts(self) -> Sequence[Effort]:
        """The work limits, least first. A hang at any but the last only steers the search."""

    @property
    def is_deterministic(self) -> bool:
        """Whether a mix always gets one verdict. If not, it is judged several times and never cached."""

    def survey(self, baseline: Artifact) -> str:
        """Give the `state` that the references of all builders share, from the own build; "" for none."""

    def learn(self, baseline: Artifact, stable_state: str) -> Reference:
        """Run the baseline, and give the reference for mixes. Raise BaselineFails if it does not pass."""

    def observe(self, artifact: Artifact, effort: Effort, reference: Reference) -> Observation:
        """Run a mix, and give what was seen. The effort and the reference say when to stop it."""

    def compare(self, seen: Observation, reference: Reference) -> Verdict:
        """Turn an observation into a verdict, without running anything or touching any file."""


class Compiler(Protocol):
    """The candidate: the compiler under test."""

    @property
    def words(self) -> Sequence[str]:
        """The words of the compiler's command."""

    @property
    def key(self) -> str:
        """A cache key that stands for all that an object depends on, besides the subject."""

    @property
    def why_unknown(self) -> str:
        """The reason why `key` may stay the same when the compiler changes; "" if it is known by content."""

    @property
    def switches(self) -> Sequence[Switch]:
        """The changes to this compiler that might cure a finding."""

    def switched(self, switch: Switch) -> "Compiler":
        """Give this compiler with one switch applied."""

    def compile(self, command: Command) -> Compiled:
        """Compile a unit, and store its object unless the cache has one that no linker can tell from it."""

    def preprocessed_by_oracle(self, command: Command) -> str:
        """Give the unit's text after the oracle's preprocessor, with line markers."""

    def has_changed(self) -> bool:
        """Say whether the compiler has changed since `key` was worked out."""
