"""Assembles the engine's parts for one target from its subject and its judge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kbisect.base import slots
from kbisect.base.cache import Cache
from kbisect.base.files import digest
from kbisect.base.pool import Pool
from kbisect.base.progress import Progress
from kbisect.compiler.profile import Profile, shipped_profiles
from kbisect.engine.assess import Assessor
from kbisect.engine.describe import Describer
from kbisect.engine.hunt import Hunter, PassedObjects
from kbisect.engine.objects import Objects
from kbisect.engine.probe import Runner, verified_runner
from kbisect.engine.prober import Prober
from kbisect.engine.sample import Scope, tidy_patterns
from kbisect.engine.waves import WavePlanner
from kbisect.explain.bundle.bundler import Bundler
from kbisect.explain.capture import Capturer, Recorder
from kbisect.explain.diagnosis import Diagnoser
from kbisect.explain.evidence.cache import EvidenceCache
from kbisect.explain.mismatches import Mismatches
from kbisect.explain.object_tools import ObjectTools
from kbisect.explain.repair.confirm import Repairs
from kbisect.model.artifact import Artifact
from kbisect.model.program import Budget
from kbisect.model.protocols import Compiler, Judge, Subject
from kbisect.model.sighting import Setup
from kbisect.model.unit import Untested
from kbisect.model.verdict import Reference
from kbisect.settings.definition import Settings
from kbisect.wiring.compilers import command_aliases

Debugger = Callable[[Artifact, Reference, int, Callable[[str], None]], None]


@dataclass(frozen=True)
class SubjectKit:
    """The parts of a target that depend on the kind of subject."""

    subject: Subject
    judge: Judge[Any]
    object_tools: ObjectTools
    versions: Callable[[], dict[str, str]]  # of its tools
    check_worker: Callable[[], None]  # raises on a cluster worker that lacks the cache or has other tools
    debugger: Debugger | None = None
    recorder: Recorder | None = None
    notices: Sequence[str] = ()
    untested: Sequence[Untested] = ()  # all that is built and is no unit
    # One `pinned` list serves all targets, so a pattern that matches nothing here may be another's.
    is_for_another_target: Callable[[str], bool] = lambda pattern: False


@dataclass(frozen=True)
class TargetConfig:
    """A target whose settings have been checked. The long work waits for `prepare`."""

    settings: Settings
    cache: Cache
    setup: Setup
    candidate: Compiler
    profile: Profile
    prepare: Callable[[], SubjectKit]
    source_copy: str = ""  # of a project: the name of this version's copy in the cache


@dataclass(frozen=True)
class Target:
    """The working parts for one target. A command takes those that it uses, and hands only those down."""

    arch: str
    setup: Setup
    scope: Scope
    objects: Objects
    runner: Runner
    prober: Prober
    describer: Describer
    hunter: Hunter
    assessor: Assessor
    mismatches: Mismatches
    object_tools: ObjectTools
    evidence_cache: EvidenceCache
    repairs: Repairs
    bundler: Bundler
    explains: bool  # whether findings are explained by default
    pool: Pool
    versions: Callable[[], dict[str, str]]
    debugger: Debugger | None
    notices: list[str] = field(default_factory=list)
    untested: Sequence[Untested] = ()

    def costs(self) -> dict[str, int]:
        probes = {name: self.prober.counts[name] for name in ("probes", "extra_probes", "cached_probes")}
        return probes | {"compiles": self.objects.compiles}


def require_scheduler(settings: Settings) -> None:
    """Raise if the settings name a scheduler that cannot be reached."""
    if settings.scheduler:
        from kbisect.base.cluster import ClusterPool

        ClusterPool.check_reachable(settings.scheduler)


def open_target(config: TargetConfig, log: Callable[[str], None]) -> Target:
    """Assemble a target's parts. Build its baseline and verify that it passes, unless the cache has it."""
    settings, cache, use_cache = config.settings, config.cache, not config.settings.no_cache
    slots.limit(settings.jobs)
    with Progress(f"preparing {settings.project or 'Linux'} on {settings.arches[0]}"):
        kit = config.prepare()
        subject, notices = kit.subject, list(kit.notices)
        runner = verified_runner(subject, kit.judge, cache, settings.jobs)
    *faster, own = (builder.name for builder in subject.builders(()))
    for name in faster:
        if name not in runner.references:
            notices.append(f"{name} does not boot for this kernel, so every probe goes through {own}")
    pool = Pool(settings.jobs)
    if settings.scheduler:
        from kbisect.base.cluster import ClusterPool

        pool = ClusterPool(settings.scheduler, digest(runner.key, config.candidate.key), kit.check_worker)

    arch = settings.arches[0]
    pinned = tidy_patterns(settings.pinned)
    scope = Scope(subject.units, (*config.profile.pinned, *pinned), settings.asm)
    is_shipped = config.profile in shipped_profiles().values()  # these pin what only some configs build
    for pattern in scope.matching_nothing(pinned if is_shipped else (*config.profile.pinned, *pinned)):
        if not kit.is_for_another_target(pattern):
            notices.append(
                f"pinned {pattern!r} matches no unit on {arch}; write each like fs/pipe.c, in a list"
            )
    if config.candidate.why_unknown:
        notices.append(config.candidate.why_unknown)
    objects = Objects(subject, config.candidate, cache, pool, use_cache=use_cache, log=log)
    prober = Prober(runner, pool, repeats=settings.test_repeats, use_cache=use_cache, log=log)
    found_with = command_aliases(settings, settings.architecture(arch))
    describer = Describer(arch, config.setup, subject.units, subject.source, found_with)
    remembers = use_cache and prober.is_deterministic
    passed_file = cache.path("notes", digest("passed", runner.key)) if remembers else None
    evidence_cache = EvidenceCache(objects, prober, kit.object_tools.examiner, cache, notices.append)
    budget = Budget(settings.test_case_seconds, settings.jobs, use_cache)
    capturer = Capturer(runner, kit.recorder)
    repairs = Repairs(kit.object_tools, evidence_cache.case_of, use_cache, notices.append, log)
    diagnoser = Diagnoser(objects, kit.object_tools, pool, settings.max_probes, capturer, budget, repairs)
    mismatches = Mismatches(describer, kit.object_tools, budget)
    return Target(
        arch=arch,
        setup=config.setup,
        scope=scope,
        objects=objects,
        runner=runner,
        prober=prober,
        describer=describer,
        hunter=Hunter(
            scope,
            objects,
            prober,
            describer,
            WavePlanner(runner.functions),
            pool,
            PassedObjects(passed_file),
            settings.max_probes,
            settings.mix_check,
        ),
        assessor=Assessor(scope, objects, prober, describer, mismatches.assess),
        mismatches=mismatches,
        object_tools=kit.object_tools,
        evidence_cache=evidence_cache,
        repairs=repairs,
        bundler=Bundler(settings.bundles, evidence_cache, diagnoser, cache, notices.append),
        explains=not settings.no_explain,
        pool=pool,
        versions=kit.versions,
        debugger=kit.debugger,
        notices=notices,
        untested=kit.untested,
    )
