"""Defines what kbisect and a worker say to each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import msgspec

from kbisect.compiler.candidate import Candidate
from kbisect.model.difference import Compared, Plan
from kbisect.model.unit import Command, Compiled

if TYPE_CHECKING:
    from kbisect.emulate.runtime import Runtime

R = TypeVar("R", covariant=True)
RuntimeFor = Callable[[Candidate, Sequence[str]], "Runtime"]  # by a candidate's oracle, and a file's flags


class Recompiler(Protocol):
    """What made the object that is compared: the candidate, or a stand-in for it. It must pickle."""

    def compile(self, command: Command) -> Compiled:
        """Compile a unit, and store its object in the cache."""


@dataclass(frozen=True)
class Request:
    """The functions of one unit to compare."""

    candidate: Candidate
    recompiler: Recompiler | None  # None if the object cannot be made again
    command: Command
    source: Path  # the subject's, which file names leave out
    references_key: str  # under which the unit's references are cached; "" for not at all
    content: str  # the digest of the candidate's object
    functions: Sequence[str]
    plan: Plan
    are_suspects: bool = False  # a probe has shown them to be at fault


class Job(Protocol[R]):
    """Other work in the emulator, with one result. It must pickle."""

    def run(self, runtime_for: RuntimeFor) -> R:
        """Do the work, in the worker."""


class Reply(msgspec.Struct, omit_defaults=True):
    """One line of a worker's output. An empty one says that the unit is loaded."""

    compared: Compared | None = None
    result: Any = None  # of a Job
    trouble: str = ""  # with the machine
