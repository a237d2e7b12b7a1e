"""Sets up Linux as the subject from the settings, with a boot or --test as its judge."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import digest
from kbisect.base.text import split_words
from kbisect.compiler import packages
from kbisect.compiler.candidate import Candidate
from kbisect.compiler.identity import anchor
from kbisect.compiler.standard import C23, standard_of
from kbisect.explain.object_tools import object_tools
from kbisect.judge.boot.initramfs import (
    END_MARKER,
    FEW_OLD_PTYS,
    built_in_initramfs,
    require_known_check,
)
from kbisect.judge.boot.judge import BootJudge, machine_key
from kbisect.judge.boot.machine import Machine
from kbisect.judge.command import CommandJudge, script_digest
from kbisect.model.sighting import Setup
from kbisect.settings.definition import BOOT_SETTINGS, Settings, parse_size
from kbisect.subject.linux.baseline import Baseline, get_baseline
from kbisect.subject.linux.config import Request, config_names, configure, read_request
from kbisect.subject.linux.kbuild import Kbuild
from kbisect.subject.linux.source import DEBIAN_SOURCES, Source, check_against_source, get_source
from kbisect.subject.linux.subject import Linux
from kbisect.wiring import compilers
from kbisect.wiring.target import SubjectKit, TargetConfig, require_scheduler

_WORKLOAD = (*BOOT_SETTINGS, "test")
SETUP_SETTINGS = ("kernel", "config", "make_arg", "oracle", *_WORKLOAD)


def linux_config(settings: Settings, only: Sequence[str] = ()) -> TargetConfig:
    """Check the settings, fetch the source, and give the kernel's target config.

    The patterns in `only` are checked against the source before a baseline is built.
    """
    arch = settings.architecture(settings.arches[0])
    request = read_request(settings.config, arch)
    if settings.initramfs and not Path(arch.expand(settings.initramfs)).is_file():
        raise UsageError(f"no initramfs at {settings.initramfs}; check the path")
    if not settings.initramfs:
        require_known_check(settings.append)
    candidate = compilers.candidate_for(settings, arch)
    oracle, cache = candidate.oracle, candidate.cache
    require_scheduler(settings)
    source = get_source(settings.kernel, settings.kernel_mirror, cache)
    # Before 6.14, x86's boot code names no standard, and does not compile as C23.
    first_flags = ("-std=gnu11",) if standard_of(oracle, cache) == C23 else ()
    kbuild = Kbuild(source.path, arch, oracle, tuple(settings.make_arg), first_flags)
    oracle_key = compilers.oracle_identity(oracle, arch, cache, with_libc=False)
    tools_key = digest(arch.name, oracle_key, oracle, kbuild.make_args)
    configured = partial(configure, request, candidate.profile.config_off, kbuild, tools_key, cache)

    def before_building() -> None:
        if only:
            check_against_source(only, source.path)
        cache.prune(parse_size(settings.cache_limit), spare_recent=True)

    def prepare() -> SubjectKit:
        config = configured()
        baseline = get_baseline(kbuild, config, tools_key, cache, before_building)
        subject = Linux(baseline, cache, candidate)
        boots = None if settings.test else _boot_judge(settings, baseline, request.cpus, oracle_key, cache)
        judge = boots or CommandJudge(str(settings.test), Path(settings.folder), arch.name)
        return SubjectKit(
            subject=subject,
            judge=judge,
            object_tools=object_tools(subject, candidate),
            versions=partial(compilers.versions, candidate, digest(baseline.key, judge.key), arch.qemu[0]),
            check_worker=partial(_check_worker, baseline.tree, candidate, oracle_key, boots),
            debugger=boots.debug if boots else None,
            recorder=boots.capture if boots else None,
            notices=source.notices + config.notices,
            is_for_another_target=partial(_is_another_arch, baseline.kbuild),
        )

    # Name only the options that this config would have had on, so that two profiles which give the same
    # kernel give the same setup.
    unwanted = [name.removeprefix("CONFIG_") for name in candidate.profile.config_off]
    off = [name for name in sorted(unwanted) if name in configured().turned_off]
    setup = _setup(settings, source, request, candidate, off)
    return TargetConfig(settings, cache, setup, candidate, candidate.profile, prepare)


def settings_for(setup: Setup) -> Iterator[dict[str, object]]:
    """Give changes to the settings that may reproduce a setup.

    They are guessed from the shipped configs and Debian's tarballs.
    """
    guess: dict[str, object] = {"config": [setup.config]} if setup.config in config_names() else {}
    if setup.workload == "built-in":
        guess |= {name: getattr(Settings(), name) for name in _WORKLOAD}
    yield guess
    if release := re.match(r"\d+\.\d+", setup.kernel):
        for path in DEBIAN_SOURCES.glob(f"linux-source-{release[0]}.tar.*"):
            yield guess | {"kernel": str(path)}


def _setup(
    settings: Settings, source: Source, request: Request, candidate: Candidate, off: list[str]
) -> Setup:
    """Give the labels for this kernel, config and workload. The profile turned off the options in `off`."""
    config = request.label
    if settings.make_arg or settings.oracle != Settings().oracle:
        config += f"+options@{digest(settings.make_arg, [Path(word).name for word in candidate.oracle])[:8]}"
    initramfs = settings.initramfs and candidate.cache.file_digest(
        Path(candidate.arch.expand(settings.initramfs))
    )
    custom = (initramfs, settings.success, settings.qemu_args, settings.append, settings.test)
    workload = f"custom@{digest(custom)[:8]}" if any(custom) else "built-in"
    script = script_digest(settings.test or "", Path(settings.folder))
    return Setup(source.label, config, workload, " ".join(off), script)


def _is_another_arch(kbuild: Kbuild, pattern: str) -> bool:
    """Say whether a pattern names a path under another arch's folder in the kernel."""
    found = re.fullmatch(r"arch/(\w+)(/[^\s,]*)?", pattern)
    return bool(
        found and found[1] != kbuild.arch.kbuild_arch and (kbuild.source / "arch" / found[1]).is_dir()
    )


def _boot_judge(
    settings: Settings, baseline: Baseline, cpus: int, oracle_key: str, cache: Cache
) -> BootJudge:
    arch = baseline.kbuild.arch
    if settings.initramfs:
        initramfs = Path(arch.expand(settings.initramfs))
    else:
        # A clang oracle learns its target from Kbuild, so take that flag from a real command.
        target = [flag for flag in baseline.command("init/main.o").flags if flag.startswith("--target=")]
        compiler = [*baseline.kbuild.oracle, *target]
        key = digest(oracle_key, compiler, baseline.headers_digest)
        initramfs = built_in_initramfs(compiler, baseline.tree / "usr/include", key, cache)
    qemu_args = anchor(["", *split_words(settings.qemu_args, "qemu_args")], Path(settings.folder))[1:]
    success = settings.success or END_MARKER
    append = settings.append
    if not settings.initramfs and "CONFIG_LEGACY_PTYS=y" in (baseline.tree / ".config").read_text():
        append = f"{FEW_OLD_PTYS} {append}".strip()
    machine = Machine(arch, initramfs, success, tuple(qemu_args), append, cpus=cpus)
    return BootJudge(machine, cache, machine_key(machine, cache), learns_state=not settings.initramfs)


def _check_worker(tree: Path, candidate: Candidate, oracle_key: str, boots: BootJudge | None) -> None:
    """Raise if a cluster's worker lacks a tool, or has other compilers or another QEMU."""
    arch = candidate.arch
    compilers.require_same_compilers(candidate, oracle_key, tree, with_libc=False)
    packages.require(arch, [arch.tool("gcc"), *(() if boots else arch.qemu[:1])])
    if boots and boots.key != machine_key(boots.machine, candidate.cache):
        raise Undecided("it has a different QEMU or kbisect; install the same one everywhere")
