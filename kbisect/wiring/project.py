"""Sets up a C project as the subject from the settings, with its test as the judge."""

import os
import re
from functools import partial
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import digest, file_digest, is_elf
from kbisect.base.process import Result
from kbisect.base.read_only import read_only_prefix
from kbisect.compiler.messages import first_complaint
from kbisect.compiler.runtime import find_runtime
from kbisect.compiler.userland import runner
from kbisect.compiler.watch import build_watch
from kbisect.engine.probe import built_by
from kbisect.explain.object_tools import object_tools
from kbisect.judge.command import words_of
from kbisect.judge.program.execution import ProgramTest
from kbisect.judge.program.judge import BaselineBehaviour, ProgramJudge, verify_baseline
from kbisect.model.artifact import BuildFailure
from kbisect.model.finding import Setup
from kbisect.settings.definition import Settings
from kbisect.settings.projects import ProjectEntry, recipe_folder, recipes
from kbisect.subject.project.baseline import FORMAT, get_baseline, require_no_lto
from kbisect.subject.project.build_tree import BuildRecipe
from kbisect.subject.project.builder import ProjectBuild
from kbisect.subject.project.coverage import Coverage
from kbisect.subject.project.other_code import compiled_by_wrapper
from kbisect.subject.project.source import get_source, require_no_way_back
from kbisect.subject.project.subject import Project
from kbisect.subject.project.version import code_digest, version_digest
from kbisect.wiring import compilers
from kbisect.wiring.target import SubjectKit, TargetConfig, require_scheduler


def checked_entry(name: str, settings: Settings) -> ProjectEntry:
    """Give a project's entry. Raise if it lacks a source or a test, or its build names the user's folder."""
    entry = settings.projects[name]
    if not entry.copy and not os.path.exists(entry.source):
        raise UsageError(f"no source for {name} at {entry.source}; mend the path")
    if not (entry.test or "").strip():
        raise UsageError(
            f"{name} has no test; give --test COMMAND, or `test` in its entry (only {', '.join(recipes())} "
            "come with one)"
        )
    if os.path.isdir(entry.source) and _names_folder(f"{entry.configure} {entry.build}", entry.source):
        raise UsageError(
            f"the build of {name} runs in a copy, and would write to {entry.source}; use relative paths"
        )
    return entry


def project_config(settings: Settings) -> TargetConfig:
    """Check the settings, copy the source, and give the project's target config."""
    name, arch = str(settings.project), settings.architecture(settings.arches[0])
    entry = checked_entry(name, settings)
    candidate = compilers.candidate_for(settings, arch)
    oracle, cache = candidate.oracle, candidate.cache
    require_no_lto(candidate.words, "--cc")
    require_scheduler(settings)
    original = Path(entry.source)
    source = cache.path("sources", entry.copy).resolve() if entry.copy else get_source(original, cache)
    if not source.is_dir():
        raise UsageError(f"the cache no longer has that version of {name}")
    commands = entry.configure or "", entry.build or "make", str(entry.test)
    configure, build, test = (text.replace("{recipe}", str(recipe_folder(name))) for text in commands)
    guard = _guard(original, source, test, cache)
    oracle_key = compilers.oracle_identity(oracle, arch, cache, with_libc=True)
    files = _files_named(test, source, Path(entry.here))
    scripts = digest([*map(file_digest, files.values())])[:8] if files else ""

    def prepare() -> SubjectKit:
        watch, runtime = build_watch(arch, oracle, oracle_key, cache), find_runtime(candidate)
        key = digest(FORMAT, source.name, configure, build, arch.name, oracle, oracle_key)
        baseline = get_baseline(BuildRecipe(source, configure, build, arch, oracle, watch, guard), key, cache)
        program_test = ProgramTest(
            test, files, arch, watch, guard, cache, digest(baseline.key, test, scripts)
        )
        habits, coverage = _test_baseline(
            ProjectBuild(baseline, cache, runtime), program_test, settings.test_repeats
        )
        coverage.require_built_copies(original)
        subject = Project(baseline, cache, coverage, runtime)
        tree, judge = baseline.build_tree.tree, ProgramJudge(program_test, habits, settings.same_output)
        return SubjectKit(
            subject=subject,
            judge=judge,
            recorder=judge.capture,
            # Under QEMU's user mode the sanitizers are slow or missing.
            object_tools=object_tools(subject, candidate, sanitizes=not runner(arch)),
            versions=partial(compilers.versions, candidate, key, runner(arch)),
            check_worker=partial(
                compilers.require_same_compilers, candidate, oracle_key, tree, with_libc=True
            ),
            notices=coverage.notices(),
            untested=coverage.untested(),
            is_for_another_target=lambda pattern: True,
        )

    label = f"{name} (project, source {code_digest(source, cache)[:8]})"
    built = digest(commands[:2], [Path(word).name for word in oracle])[:8]
    workload = digest(commands[2])[:8] + " with --same-output" * settings.same_output
    version = version_digest(source, files.values(), cache)
    setup = Setup(label, f"{name}@{built}", workload, "", scripts, version, name)
    return TargetConfig(
        settings, cache, setup, candidate, candidate.profile, prepare, source_copy=source.name
    )


def _guard(original: Path, source: Path, test: str, cache: Cache) -> tuple[str, ...]:
    """Give the words that, before a command, keep it from writing to the user's folder.

    Raise if the build or the test might write there all the same.
    """
    if not original.is_dir():
        return ()
    guard = read_only_prefix(original, cache.root)
    require_no_way_back(original, source, cache, is_guarded=bool(guard))
    if not guard and _names_folder(test, str(original)):
        raise UsageError(f"the test runs in a copy, and could write to {original}; use relative paths")
    return guard


def _names_folder(command: str, folder: str) -> bool:
    return bool(re.search(re.escape(folder) + r"(?![\w.-])", command))


def _files_named(test: str, source: Path, here: Path) -> dict[str, Path]:
    """Give the scripts and data files that a test command names, by the word that names each.

    Programs are left out, as the build must make those.
    """
    found, before = {}, ""
    for word in words_of(test):
        path = next((base / word for base in (source, here) if os.path.isfile(base / word)), None)
        if path and before != ">" and not is_elf(path):
            found[word] = path
        before = word
    return found


def _test_baseline(
    builder: ProjectBuild, test: ProgramTest, repeats: int
) -> tuple[BaselineBehaviour, Coverage]:
    """Build the baseline again in a lane and test it. Give how the test behaves, and what it covers."""
    with built_by(builder, {}, test.cache) as built:
        if isinstance(built, BuildFailure) or built.project.failed_step:
            failure = (
                Result(1, built.output) if isinstance(built, BuildFailure) else built.project.failed_step
            )
            raise Undecided(
                f"the project builds once but not again ({failure and first_complaint(failure)}); "
                "make its build depend on nothing outside its folder, and compile the same files each time"
            )
        habits, run = verify_baseline(test, built, repeats)
        compiled = sorted({*compiled_by_wrapper(run.commands, Path(str(built.project.compiler)))})
    return habits, Coverage(builder.baseline, run.loaded, compiled)
