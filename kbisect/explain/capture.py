"""Runs a failing mix once more, to capture the calls of one function."""

from collections.abc import Callable
from dataclasses import dataclass

from kbisect.base.progress import Progress
from kbisect.binary.objfile import OBJECT, Object
from kbisect.engine.probe import Probe, Runner
from kbisect.model.artifact import Artifact, BuildFailure
from kbisect.model.capture import Breakpoint, CapturedCall
from kbisect.model.verdict import Reference

Recorder = Callable[[Artifact, Reference, Breakpoint], list[CapturedCall]]


@dataclass(frozen=True)
class Capturer:
    """Builds a mix and has a judge's recorder run it. Some judges have none, and capture nothing."""

    runner: Runner
    recorder: Recorder | None

    def calls(self, probe: Probe, unit: str, function: str) -> list[CapturedCall]:
        if not self.recorder:
            return []
        source = Object.read(self.runner.cache.object_path(probe.mix[unit]), with_relocations=False)
        variables = [one.name for one in source.symbols if one.is_undefined or one.kind == OBJECT]
        with Progress(f"capturing the calls of {function}"), self.runner.built(probe) as built:
            if isinstance(built, BuildFailure):
                return []
            return self.recorder(built, self.runner.reference_for(probe), Breakpoint(function, variables))
