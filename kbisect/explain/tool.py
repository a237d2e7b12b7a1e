"""Holds the base of the parts of `explain` that run compilers and binutils on real objects."""

from dataclasses import dataclass

from kbisect.base.cache import Cache
from kbisect.compiler.candidate import Candidate
from kbisect.model.protocols import Subject


@dataclass(frozen=True)
class ObjectTool:
    """A part that works on one subject's units, with one candidate and its cache."""

    subject: Subject
    candidate: Candidate

    @property
    def cache(self) -> Cache:
        return self.candidate.cache
