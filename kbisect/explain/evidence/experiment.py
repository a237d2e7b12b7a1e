"""Holds the steps that rules share: read the failing objects, change them, and probe beside a control."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from kbisect.binary.objfile import Object
from kbisect.explain.case import Case
from kbisect.explain.examine import Examiner
from kbisect.explain.narrow import Narrowing
from kbisect.model.arch import Architecture
from kbisect.model.finding import Evidence
from kbisect.model.unit import Mix, Switch
from kbisect.model.verdict import Verdict

# Mends the candidate's object in place, given its path and the oracle's. It gives None if there is no fault.
Repair = Callable[[Architecture, Object, Path, Path], Evidence | None]


@dataclass(frozen=True)
class Experiment:
    """One failing mix, as a rule gets it.

    `case.finding` is the finding, `case.mix` has the digest of each of its objects, and `case.seen` is the
    verdict. `examiner` has the subject and the candidate.
    """

    case: Case
    examiner: Examiner
    narrowing: Narrowing | None = None  # only for NARROWING_RULES, and then always exact

    @property
    def arch(self) -> Architecture:
        return self.examiner.candidate.arch

    @property
    def is_boot_failure(self) -> bool:
        """Whether a kernel's boot failed. Only such a failure has a trace, and repeats exactly."""
        return not self.case.finding.is_flaw and self.case.prober.is_deterministic

    def candidate_object(self, unit: str) -> Path:
        return self.examiner.cache.object_path(self.case.mix[unit])

    def oracle_object(self, unit: str) -> Path:
        return self.examiner.subject.command(unit).oracle_object

    def recompiled(self, switch: Switch) -> list[Path]:
        """Give the mix's objects as the candidate makes them under a switch; none if one does not compile."""
        other = self.examiner.candidate.switched(switch)
        contents = [other.compile(self.examiner.subject.command(unit)).object for unit in self.case.mix]
        return [*map(self.examiner.cache.object_path, contents)] if all(contents) else []

    def proven_by_repair(self, repair: Repair) -> Evidence | None:
        """Mend each object, and give the repair's evidence if the failure then goes.

        A repair must move no code. Then the failing mix itself is the control.
        """
        mended, found, cache = {}, [], self.examiner.cache
        for unit in self.case.mix:
            source = Object.read(path := self.candidate_object(unit))
            if evidence := repair(self.arch, source, path, self.oracle_object(unit)):
                found.append(evidence)
                with cache.scratch() as scratch:
                    source.write(scratch / "unit.o")
                    mended[unit] = cache.keep_object(scratch / "unit.o")
        verdict = self._probe(mended) if found else None
        if not verdict or verdict.signature == self.case.seen.signature:
            return None
        proof = f"{found[0].description}; mending that ends this failure"
        return replace(found[0], key=f"{found[0].key} {self.arch.name}", description=proof)

    def change_flips_result(
        self, unit: str, rebuild: Callable[[bool], str], *, fails_unchanged: bool
    ) -> bool:
        """Say whether a change to one unit ends the failure or, made to a passing object, brings it on.

        `rebuild(True)` gives the digest of the changed object. `rebuild(False)` gives the control: the same
        steps without the change, since the steps alone can hide a bug.
        """
        return (
            self._fails_with(unit, rebuild(True)) is (not fails_unchanged)
            and self._fails_with(unit, rebuild(False)) is fails_unchanged
        )

    def _fails_with(self, unit: str, content: str) -> bool | None:
        """Say whether the finding comes with this object; None if that cannot be told."""
        finding = self.case.finding
        if content and finding.is_flaw:
            return finding.signature in {flaw.message for flaw in self.examiner.subject.flaws(unit, content)}
        verdict = self._probe({unit: content}) if content else None
        return verdict.symptom == self.case.seen.symptom if verdict else None

    def _probe(self, changed: Mix) -> Verdict | None:
        verdict = self.case.verdict_for({**self.case.mix, **changed})
        return None if verdict.kind == "skip" or verdict.refused else verdict


Rule = Callable[[Experiment], Evidence | None]
