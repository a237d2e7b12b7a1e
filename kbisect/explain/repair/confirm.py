"""Gives a finding its repair: the patch of its units with which a real probe gets past its failure."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from kbisect.base.progress import Progress
from kbisect.emulate.errors import CannotCompare
from kbisect.engine.objects import all_compiled
from kbisect.explain.case import Case
from kbisect.explain.differences import Differences
from kbisect.explain.object_tools import ObjectTools
from kbisect.explain.repair.repairer import Site, repair_of
from kbisect.model.difference import CHANGED_REGISTER, LOST_REGISTER, Difference
from kbisect.model.finding import Finding
from kbisect.model.repair import Patch, Repair
from kbisect.model.verdict import Verdict
from kbisect.search.search import LARGEST_EXACT_SET

MOST_FUNCTIONS = 16  # of one unit, that are searched for a patch
MOST_NAMES, MOST_EXPRESSIONS = 3, 2  # the kinds of edit that are probed, and the kinds of expression

Placed = tuple[str, Site]  # with its unit


@dataclass(frozen=True)
class Repairs:
    """Looks for the repairs of one target's findings."""

    tools: ObjectTools
    case_of: Callable[[Finding], Case]
    use_cache: bool
    tell: Callable[[str], None]
    log: Callable[[str], None]

    def with_repair(self, finding: Finding) -> Finding:
        """Give the finding with a repair that a probe has confirmed, or else unchanged.

        It takes no narrowing: all the functions that differ are patched, so one probe is usually enough.
        No one instruction mends a register that is not saved, so such a finding gets that trait instead.
        """
        is_wrong_code = not (finding.is_build_error or finding.is_mismatch or finding.links.from_objects)
        is_small = finding.nature in ("plain", "mix-only") and len(finding.units) <= LARGEST_EXACT_SET
        if finding.repair or not (is_wrong_code and is_small):
            return finding
        try:
            with Progress(f"repairing {finding.id}"):
                case = self.case_of(finding)
                if not (all_compiled(case.compiled) and case.seen.failed):
                    return finding
                differences = Differences(case, self.tools.comparer, self.tools.comparer.candidate)
                if (kind := differences.usual_kind()) in (CHANGED_REGISTER, LOST_REGISTER):
                    return finding.but(traits=finding.traits or [f"kind {kind}"])
                return finding.but(repair=self._confirmed(case, differences))
        except Exception as error:  # whatever it is, the finding stands, as a cause of its own
            self.tell(f"no repair was sought for {finding.id}, as that failed: {error!r}")
            return finding

    def patch_of(self, unit: str, content: str, function: str, difference: Difference) -> Patch | None:
        """Give the patch of one function that differs, as the emulator alone sees it."""
        try:
            found = self.tools.repairer.patches(unit, content, {function: difference.values}, self.use_cache)
        except CannotCompare as error:
            self.tell(f"no repair was sought for {function}, as {error}")
            return None
        return next(iter(found), None)

    def unconfirmed(self, unit: str, content: str, function: str, difference: Difference) -> Repair | None:
        patch = self.patch_of(unit, content, function, difference)
        sites = self.tools.repairer.file(unit, content).sites([patch]) if patch else []
        return repair_of(sites) if sites else None

    def _confirmed(self, case: Case, differences: Differences) -> Repair | None:
        repairer = self.tools.repairer
        files = {unit: repairer.file(unit, content) for unit, content in case.mix.items()}
        placed = [
            (unit, site)
            for unit, inputs in differences.inputs().items()
            for first in [dict(islice(inputs.items(), MOST_FUNCTIONS))]
            for site in files[unit].sites(repairer.patches(unit, case.mix[unit], first, self.use_cache))
        ]

        def ends_it(some: Sequence[Placed]) -> bool:
            edits = {unit: [site.edit for owner, site in some if owner == unit] for unit, _ in some}
            mended = {unit: files[unit].with_edits(own) for unit, own in edits.items()}
            self.log(f"trying a repair of {case.finding.id}: {repair_of([site for _, site in some])}")
            return all(mended.values()) and _gets_past(case.verdict_for({**case.mix, **mended}), case)

        for same_name in islice(_grouped(placed, lambda site: site.patch.name), MOST_NAMES):
            if ends_it(same_name):
                parts = [
                    part
                    for part in _grouped(same_name, lambda site: site.expression)
                    if part[0][1].expression
                ]
                needed = next(filter(ends_it, parts[:MOST_EXPRESSIONS]), same_name)
                return repair_of([site for _, site in needed], "a real probe")
        return None


def _gets_past(verdict: Verdict, case: Case) -> bool:
    """Say whether a probe passes, or fails only at a later stage, as where the bug strikes once more."""
    # A stage that has a name and is not listed is the bare boot, which comes first.
    places, seen = {name: place for place, name in enumerate(case.prober.stages)}, case.seen
    is_later = bool(seen.stage) and places.get(verdict.stage, -1) > places.get(seen.stage, -1)
    return verdict.kind == "pass" or (is_later and verdict.symptom != seen.symptom)


def _grouped(placed: Sequence[Placed], key: Callable[[Site], str]) -> Iterator[list[Placed]]:
    for wanted in dict.fromkeys(key(site) for _, site in placed):
        yield [pair for pair in placed if key(pair[1]) == wanted]
