"""Settings -> a C project as the subject, and its test as the judge."""

import os
import re
from functools import partial
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import digest, file_digest, load, store
from kbisect.base.process import Result
from kbisect.engine.probe import built_by
from kbisect.explain.instruments import instruments
from kbisect.judge.command import words_of
from kbisect.judge.program.judge import ProgramJudge
from kbisect.model.finding import Context
from kbisect.model.protocols import BuildFailure
from kbisect.subject.project.baseline import FORMAT, Baseline, get_baseline, require_no_lto
from kbisect.subject.project.builder import ProjectBuild
from kbisect.subject.project.site import Recipe
from kbisect.subject.project.source import code_digest, get_source
from kbisect.subject.project.subject import Project
from kbisect.toolchain.messages import first_complaint
from kbisect.toolchain.userland import runner, watch_library
from kbisect.workflows.projects import Entry, recipe_folder, recipes
from kbisect.workflows.settings import Settings
from kbisect.workflows.wiring.compilers import (
    get_candidate,
    get_oracle,
    oracle_identity,
    require_same_compilers,
    versions,
)
from kbisect.workflows.wiring.target import Parts, Plan


def checked_entry(name: str, settings: Settings) -> Entry:
    entry = settings.projects[name]
    if not os.path.exists(entry.source):
        raise UsageError(f"no source for {name} at {entry.source}; mend the path")
    if not (entry.test or "").strip():
        raise UsageError(
            f"{name} has no test; give --test COMMAND, or `test` in its entry (only {', '.join(recipes())} "
            "come with one)"
        )
    own = re.escape(entry.source) + r"(?![\w.-])"
    if os.path.isdir(entry.source) and re.search(own, f"{entry.configure} {entry.build}"):
        raise UsageError(
            f"the build of {name} runs in a copy, and would write to {entry.source}; use relative paths"
        )
    return entry


def plan_project(settings: Settings) -> Plan:
    name, arch = str(settings.project), settings.architecture(settings.arches[0])
    entry, oracle = checked_entry(name, settings), get_oracle(settings, arch)
    cache = Cache.open(Path(settings.cache))
    candidate = get_candidate(settings, arch, oracle, cache)
    require_no_lto(candidate.words, "--cc")
    if settings.scheduler:
        from kbisect.base.cluster import ClusterPool

        ClusterPool.check_reachable(settings.scheduler)
    source, source_key = get_source(Path(entry.source), cache)
    commands = entry.configure or "", entry.build or "make", str(entry.test)
    configure, build, test = (text.replace("{recipe}", str(recipe_folder(name))) for text in commands)
    oracle_key = oracle_identity(oracle, arch, cache, with_libc=True)
    files = _files_named(test, source, Path(entry.here))
    scripts = digest([*map(file_digest, files.values())])[:8] if files else ""

    def prepare() -> Parts:
        watch = watch_library(arch, oracle, oracle_key, cache)
        key = digest(FORMAT, source_key, configure, build, arch.name, oracle, oracle_key)
        baseline = get_baseline(Recipe(source, configure, build, arch, oracle), key, watch, cache)
        judge = ProgramJudge(
            test, files, arch, watch, settings.test_repeats, cache, digest(key, test, scripts)
        )
        subject = Project(baseline, cache, _programs_tested(baseline, judge, Path(entry.source)))
        return Parts(
            subject=subject,
            judge=judge,
            # Under QEMU's user mode they are slow or missing.
            instruments=instruments(subject, candidate, cache, sanitizes=not runner(arch)),
            versions=partial(versions, candidate, key, runner(arch)),
            vet_worker=partial(
                require_same_compilers, candidate, oracle_key, baseline.site.tree, with_libc=True
            ),
            notices=subject.notices(),
            is_for_another_target=lambda pattern: True,
        )

    label = f"{name} (project, source {code_digest(source, source_key, cache)[:8]})"
    built = digest(commands[:2], [Path(word).name for word in oracle])[:8]
    context = Context(label, f"{name}@{built}", digest(commands[2])[:8], "", scripts)
    return Plan(settings, cache, context, candidate, candidate.profile, prepare)


def _files_named(test: str, source: Path, here: Path) -> dict[str, Path]:
    """Its scripts and data, by their names in it. Not programs: those the build must make."""
    found, before = {}, ""
    for word in words_of(test):
        path = next((base / word for base in (source, here) if os.path.isfile(base / word)), None)
        if path and before != ">":
            with path.open("rb") as file:
                if file.read(4) != b"\x7fELF":
                    found[word] = path
        before = word
    return found


def _programs_tested(baseline: Baseline, judge: ProgramJudge, original: Path) -> list[str]:
    home = judge.cache.path("notes", f"{judge.key}.programs")
    programs = load(home, list[str])
    if programs is None:
        with built_by(ProjectBuild(baseline, judge.cache), {}, judge.cache) as built:
            if isinstance(built, BuildFailure) or built.failed_step:
                failure = Result(1, built.output) if isinstance(built, BuildFailure) else built.failed_step
                raise Undecided(
                    f"the project builds once but not again ({failure and first_complaint(failure)}); "
                    "make its build depend on nothing outside its folder"
                )
            programs = sorted(judge.steady(built).programs)
        for program in filter(os.path.isabs, programs):
            if any(
                Path(program).is_relative_to(folder) for folder in (original.resolve(), baseline.site.tree)
            ):
                raise UsageError(
                    f"the test runs {program}, which no mix is built into; name it as it is in the built tree"
                )
        store(home, programs)
    return programs
