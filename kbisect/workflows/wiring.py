"""Everything that settings imply for one arch: the baseline, the candidate and the way to probe."""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from kbisect import tools
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import digest, load, store
from kbisect.base.pool import Pool
from kbisect.base.progress import Progress
from kbisect.engine.probe import Rig
from kbisect.engine.prober import Prober
from kbisect.engine.sample import check_against_source, tidy_patterns
from kbisect.judge.boot.initramfs import END_MARKER, built_in_initramfs
from kbisect.judge.boot.machine import Machine
from kbisect.judge.command import UserTest
from kbisect.model.arch import Architecture, architecture
from kbisect.model.finding import Context
from kbisect.subject.linux.baseline import get_baseline
from kbisect.subject.linux.config import configure, read_request
from kbisect.subject.linux.kbuild import Kbuild
from kbisect.subject.linux.source import get_source
from kbisect.subject.linux.units import Unit
from kbisect.toolchain.candidate import Candidate, get_candidate
from kbisect.toolchain.compile import Compiled, compile_unit, object_path
from kbisect.toolchain.identity import anchor, identify, split_command
from kbisect.toolchain.profile import choose_profile
from kbisect.workflows.settings import Settings, parse_size, split_words

# Raise it when a change to kbisect makes old verdicts or compile results wrong.
RULES_VERSION = 1
CHECKPOINT_SECONDS = 10


class Session:
    """Making one checks the settings and fetches the source. The long work waits for first use."""

    def __init__(self, settings: Settings, log: Callable[[str], None], only: Sequence[str] = ()) -> None:
        self.settings, self.log, self.only = settings, log, only
        self.arch = architecture(settings.arches[0])
        self.notices: list[str] = []
        self.compiles = 0
        self._request = read_request(settings.config, self.arch)
        if settings.initramfs and not Path(self.arch.expand(settings.initramfs)).is_file():
            raise UsageError(f"no initramfs at {settings.initramfs}; check the path")
        self.oracle = get_oracle(settings, self.arch)
        self.cache = Cache.open(Path(settings.cache))
        self.candidate = get_candidate(settings, self.arch, self.oracle, self.cache)
        if settings.scheduler:
            from kbisect.base.cluster import ClusterPool

            ClusterPool.check_reachable(settings.scheduler)
        self.source = get_source(settings.kernel, settings.kernel_mirror, self.cache)

    @cached_property
    def context(self) -> Context:
        settings = self.settings
        config = self._request.label
        if settings.make_arg or settings.oracle != Settings().oracle:
            config += f"+options@{digest(settings.make_arg, [Path(word).name for word in self.oracle])[:8]}"
        initramfs = settings.initramfs and self.cache.file_digest(Path(self.arch.expand(settings.initramfs)))
        custom = (initramfs, settings.success, settings.qemu_args, settings.append, settings.test)
        return Context(
            self.source.label, config, f"custom@{digest(custom)[:8]}" if any(custom) else "built-in"
        )

    @cached_property
    def prober(self) -> Prober:
        settings, arch, cache = self.settings, self.arch, self.cache
        kbuild = Kbuild(self.source.path, arch, self.oracle, tuple(settings.make_arg))
        oracle_identity = _oracle_identity(self.oracle, arch, cache)
        tools_key = digest(self.source.key, arch.name, oracle_identity, self.oracle, kbuild.make_args)
        config = configure(self._request, self.candidate.profile.config_off, kbuild, tools_key, cache)
        self.notices += config.notices
        baseline = get_baseline(kbuild, config, tools_key, cache, settings.jobs, self._before_building)
        judge: Machine | UserTest
        if settings.test:
            judge = UserTest(settings.test, Path(settings.folder))
        else:
            given = settings.initramfs and Path(arch.expand(settings.initramfs))
            qemu_args = anchor(["", *split_words(settings.qemu_args, "qemu_args")], Path(settings.folder))[1:]
            initramfs = given or built_in_initramfs(baseline, cache)
            judge = Machine(
                arch, initramfs, settings.success or END_MARKER, tuple(qemu_args), settings.append
            )
        key = digest(RULES_VERSION, baseline.key, arch, _judge_identity(judge, cache))
        rig = Rig(cache, baseline, self.candidate, judge, key).proven()
        if False not in rig.references:
            self.notices.append(
                "the short link does not boot for this kernel, so every probe goes through Kbuild"
            )
        pool = Pool(settings.jobs)
        if settings.scheduler:
            from kbisect.base.cluster import ClusterPool

            pool = ClusterPool(
                settings.scheduler, digest(key, self.candidate.key), partial(_vet, rig, oracle_identity)
            )
        return Prober(rig, pool, not settings.no_cache, self.log)

    @property
    def is_started(self) -> bool:
        return "prober" in vars(self)

    def _before_building(self) -> None:
        if self.only:
            check_against_source(self.only, self.source.path)
        self.cache.prune(parse_size(self.settings.cache_limit), spare_recent=True)

    @property
    def units(self) -> dict[str, Unit]:
        return self.prober.rig.baseline.units

    def is_pinned(self, unit: Unit) -> bool:
        return unit.matches((*self.candidate.profile.pinned, *tidy_patterns(self.settings.pinned)))

    def eligible(self) -> list[Unit]:
        """The units that a sample is drawn from."""
        units = self.units.values()
        return [
            unit for unit in units if (self.settings.asm or not unit.is_assembly) and not self.is_pinned(unit)
        ]

    def cached_compile(self, unit: str, candidate: Candidate) -> Compiled | None:
        found = load(self._compile_record(unit, candidate), Compiled)
        return (
            found if found and (not found.object or object_path(self.cache, found.object).exists()) else None
        )

    def _compile_record(self, unit: str, candidate: Candidate) -> Path:
        # The baseline's key stands for the command and every input.
        return self.cache.path(
            "compiles", digest(RULES_VERSION, candidate.key, self.prober.rig.baseline.key, unit)
        )

    def compile(
        self, units: Sequence[str], *, fresh: bool = False, candidate: Candidate | None = None
    ) -> dict[str, Compiled]:
        candidate = candidate or self.candidate
        results = {}
        if not (fresh or self.settings.no_cache):
            results = {unit: found for unit in units if (found := self.cached_compile(unit, candidate))}
        missing = [unit for unit in units if unit not in results]
        unchecked: list[str] = []

        def checkpoint() -> None:
            # An object is only filed under this compiler once the compiler is seen to be still the same.
            candidate.check_unchanged(self.cache)
            while unchecked:
                unit = unchecked.pop()
                store(self._compile_record(unit, candidate), results[unit])

        task = partial(compile_unit, candidate, self.prober.rig.baseline, self.cache)
        last_checkpoint = time.monotonic()
        with Progress("compiling", len(missing)) as progress:
            for index, compiled in self.prober.pool.each(task, missing):
                unit = missing[index]
                results[unit] = compiled
                unchecked.append(unit)
                self.compiles += 1
                progress.advance()
                if compiled.errors:
                    self.log(f"compile {unit}: {compiled.errors[0].text}")
                if time.monotonic() - last_checkpoint > CHECKPOINT_SECONDS:
                    checkpoint()
                    last_checkpoint = time.monotonic()
        if unchecked:
            checkpoint()
        return {unit: results[unit] for unit in units}


def get_oracle(settings: Settings, arch: Architecture) -> tuple[str, ...]:
    oracle = anchor(split_command(arch.expand(settings.oracle), "--oracle"), Path(settings.folder))
    unused = {arch.tool("gcc")} - {oracle[0]}
    tools.require(arch, unused | ({arch.qemu[0]} if settings.test else set()))
    if not shutil.which(oracle[0]):
        raise UsageError(f"cannot run the oracle {oracle[0]}; install it, or mend --oracle")
    return tuple(oracle)


def _oracle_identity(oracle: Sequence[str], arch: Architecture, cache: Cache) -> str:
    linker = Path(shutil.which(arch.tool("ld")) or arch.tool("ld"))
    return identify(oracle, cache, helpers=choose_profile(None, oracle).helpers, extra_files=[linker])


def _judge_identity(judge: Machine | UserTest, cache: Cache) -> str:
    if isinstance(judge, UserTest):
        return judge.command
    # QEMU's own file stands for the emulator: its hundred shared libraries do not change what a guest does.
    qemu = Path(shutil.which(judge.arch.qemu[0]) or judge.arch.qemu[0])
    named = [Path(part) for word in judge.qemu_args for part in word.replace("=", ",").split(",")]
    files = [qemu, judge.initramfs, *(path for path in named if path.is_absolute() and path.is_file())]
    argv = replace(judge, initramfs=Path("initramfs")).argv(Path("image"))
    return digest(argv, judge.success, [cache.file_digest(path) for path in files])


def _vet(rig: Rig, oracle_identity: str) -> None:
    """Runs on each cluster worker."""
    baseline, cache = rig.baseline, rig.cache
    if not baseline.tree.is_dir():
        raise Undecided(f"it does not see the cache at {cache.root}; share that folder under the same path")
    Cache.open(cache.root.parent)
    arch = baseline.kbuild.arch
    tools.require(arch, [arch.tool("gcc"), *(arch.qemu[:1] if isinstance(rig.judge, UserTest) else ())])
    same = {
        "candidate": rig.candidate.current_identity(cache) == rig.candidate.identity,
        "oracle or linker": _oracle_identity(baseline.kbuild.oracle, arch, cache) == oracle_identity,
        "QEMU or kbisect": rig.key
        == digest(RULES_VERSION, baseline.key, arch, _judge_identity(rig.judge, cache)),
    }
    for what, is_same in same.items():
        if not is_same:
            raise Undecided(f"it has a different {what}; install the same one everywhere")
