"""Does `compare`: runs a sample's functions from both compilers, and makes findings of what differs."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from kbisect.base.errors import MissingTool, UsageError
from kbisect.base.progress import Progress
from kbisect.base.text import some
from kbisect.binary.objfile import Unreadable
from kbisect.board.likeness import ALIKE, likeness_of_traits
from kbisect.board.snapshot import Board
from kbisect.commands.hunt import Publish
from kbisect.engine.sample import Sampling
from kbisect.explain.compare.comparer import Task
from kbisect.explain.narrow import Place
from kbisect.model.difference import Compared, Difference
from kbisect.model.finding import Finding
from kbisect.wiring.target import Target

DEFAULT_FINDINGS = 10
TRIES_PER_FINDING = 3  # the differences that may be looked into for each finding that is wanted


class NothingToCompare(UsageError):
    """The sample has no function."""


@dataclass(frozen=True)
class CompareOptions:
    """The options that differ between the commands that compare."""

    sampling: Sampling
    max_findings: int = DEFAULT_FINDINGS  # that the board lacks
    only_unlike: bool = False  # pass over the differences that are like an open finding's, and try all others
    skipped: Collection[str] = ()  # the ids of findings not to make again
    explains: bool = True
    input_seed: int | None = None  # by default, the sample's


@dataclass
class CompareResult:
    """What came of comparing a sample."""

    sample: Sequence[str]
    results: dict[str, list[Compared]] = field(default_factory=dict)  # by unit
    left_out: dict[str, str] = field(default_factory=dict)  # the units with no object to run, and why
    objects: dict[str, str] = field(default_factory=dict)  # the digest of each other unit's
    # What came of the differences, by their unit and function. One that is in neither was not looked into.
    found: dict[Place, Finding] = field(default_factory=dict)
    unproven: dict[Place, str] = field(default_factory=dict)  # with the reason why it has no test case
    fresh: list[Finding] = field(default_factory=list)  # those whose test cases were made now

    @property
    def findings(self) -> list[Finding]:
        """The mismatches, new and known. Other findings' differences are not this command's to report."""
        return [finding for finding in self.found.values() if finding.is_mismatch]

    @property
    def not_looked_into(self) -> int:
        return len(self.differences) - len(self.found) - len(self.unproven)

    @property
    def functions(self) -> list[Compared]:
        return [one for results in self.results.values() for one in results]

    @property
    def compared(self) -> int:
        return sum(not one.why_not for one in self.functions)

    @property
    def differences(self) -> list[tuple[str, str, Difference]]:
        """Each difference, after its unit and its function."""
        return [
            (unit, one.function, one.difference)
            for unit, results in self.results.items()
            for one in results
            if one.difference
        ]

    @property
    def reasons(self) -> dict[str, int]:
        """Why functions were not compared, commonest first, each with its count."""
        return dict(Counter(one.why_not for one in self.functions if one.why_not).most_common())


def compare(
    target: Target, options: CompareOptions, board: Board, publish: Publish, log: Callable[[str], None]
) -> CompareResult:
    """Compare every function in a sample, and publish a finding for each difference whose test case holds."""
    seed = options.sampling.seed if options.input_seed is None else options.input_seed
    result = _differences(target, options.sampling, seed, log)
    unfixed = [one for one in board.unfixed() if target.describer.is_of_this_target(one)]
    pending = _without_known(target, result, unfixed, publish)
    if pending and target.mismatches.budget.seconds:
        try:
            target.object_tools.maker.require_tools()
        except MissingTool as error:
            target.notices.append(f"no difference was looked into: {error}")
            return result
        _look_into(target, options, result, pending, unfixed, publish)
    for (unit, function), why in result.unproven.items():
        log(f"no finding for {function} in {unit}: {why}")
    return result


def compare_if_possible(
    target: Target, options: CompareOptions, board: Board, publish: Publish, log: Callable[[str], None]
) -> CompareResult:
    """Compare for a command that has other work too. A missing tool or an empty sample does not end it."""
    try:
        return compare(target, options, board, publish, log)
    except MissingTool as error:
        target.notices.append(f"nothing was compared: {error}")
    except NothingToCompare:
        pass
    return CompareResult(())


def _without_known(
    target: Target, result: CompareResult, unfixed: Sequence[Finding], publish: Publish
) -> dict[Place, Difference]:
    """Link each difference to the open finding of its function, and give the rest.

    A known mismatch counts only if its test case fails with this candidate (rule 6).
    """
    known = {
        (unit, name): one
        for one in sorted(unfixed, key=lambda one: one.is_mismatch)
        for unit in one.units
        for name in one.functions
        if not one.is_build_error
    }
    pending = {}
    for unit, function, difference in result.differences:
        finding = known.get((unit, function))
        if (
            finding
            and finding.is_mismatch
            and (finding := target.mismatches.still_failing(finding, {unit: result.objects[unit]}))
        ):
            publish(finding)
        if finding:
            result.found[unit, function] = finding
        else:
            pending[unit, function] = difference
    return pending


def _look_into(
    target: Target,
    options: CompareOptions,
    result: CompareResult,
    pending: dict[Place, Difference],
    known: Sequence[Finding],
    publish: Publish,
) -> None:
    """Make test cases, each time for the difference that is least like those already taken."""
    mismatches = target.mismatches
    tries = len(pending) if options.only_unlike else TRIES_PER_FINDING * options.max_findings
    traits = {place: set(difference.traits) for place, difference in pending.items()}
    like_found = {
        place: max((likeness_of_traits(own, one.traits) for one in known), default=0)
        for place, own in traits.items()
    }
    like_tried, repairs = dict(like_found), {one.specific_repair for one in known} - {""}
    with Progress("looking into differences", options.max_findings) as progress:
        while pending and tries and len(result.fresh) < options.max_findings:
            place = min(pending, key=lambda place: (like_tried[place], len(pending[place].values), place))
            (unit, function), difference = place, pending.pop(place)
            is_skipped = mismatches.id_for(unit, function) in options.skipped
            if is_skipped or (options.only_unlike and like_found[place] >= ALIKE):
                continue
            # A repair costs a second, and a test case a minute.
            is_open = repairs and like_found[place] < 1
            patch = is_open and target.repairs.patch_of(unit, result.objects[unit], function, difference)
            if patch and patch.name in repairs:
                like_tried[place] = like_found[place] = 1
                pending[place] = difference
                continue
            tries -= not mismatches.was_tried(unit, result.objects[unit], function)
            finding = mismatches.finding_for(unit, result.objects[unit], function, difference)
            for other in pending:
                likeness = likeness_of_traits(traits[other], traits[place])
                like_tried[other] = max(like_tried[other], likeness)
                like_found[other] = max(like_found[other], likeness * isinstance(finding, Finding))
            if isinstance(finding, str):
                result.unproven[place] = finding
                continue
            publish(finding)
            repairs |= {finding.specific_repair} - {""}
            result.found[place] = target.bundler.write(finding, explain=options.explains)
            publish(result.found[place])
            result.fresh.append(result.found[place])
            progress.advance()


def _differences(target: Target, sampling: Sampling, seed: int, log: Callable[[str], None]) -> CompareResult:
    """Compile a sample of the target's C units with the candidate, and compare every function in them."""
    comparer = target.object_tools.comparer
    comparer.require_tools()
    sample = [unit for unit in target.scope.draw(sampling) if not target.scope.units[unit].is_assembly]
    if not sample:
        raise NothingToCompare("the sample has no C file; raise --fraction or use fewer shards")
    result, tasks = CompareResult(sample), []
    for unit, compiled in target.objects.compile(sample).items():
        try:
            if not compiled.object:
                result.left_out[unit] = f"does not compile: {compiled.errors[0].text}"
            elif functions := comparer.functions_in(compiled.object):
                tasks.append(Task(unit, compiled.object, comparer.candidate, functions))
        except Unreadable as error:
            result.left_out[unit] = f"has an object that cannot be read: {error}"
    if not tasks and not result.left_out:
        sources = some([target.scope.units[unit].source for unit in sample], 3)
        raise NothingToCompare(f"there is no function to compare in {sources}; choose other files")
    result.objects, budget = {task.unit: task.content for task in tasks}, target.mismatches.budget
    compared = comparer.compare(tasks, seed, budget.jobs, use_cache=budget.use_cache)
    result.results = {
        task.unit: found
        for task, found in sorted(zip(tasks, compared, strict=True), key=lambda pair: pair[0].unit)
    }
    for unit, results in result.results.items():
        for one in results:
            if one.why_not:
                log(f"not compared: {one.function} in {unit}: {one.why_not}")
            elif difference := one.difference:
                log("\n    ".join([f"{one.function} in {unit}: {difference}", *difference.details()]))
    return result
