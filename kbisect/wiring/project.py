"""Sets up a C project as the subject from the settings, with its test as the judge."""

import os
import re
import shlex
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.errors import BaselineFails, KbisectError, Undecided, UsageError
from kbisect.base.files import digest, file_digest, is_elf
from kbisect.base.process import Result
from kbisect.base.read_only import read_only_prefix
from kbisect.base.redaction import redacted_command
from kbisect.compiler.messages import first_complaint
from kbisect.compiler.runtime import find_runtime
from kbisect.compiler.userland import runner
from kbisect.compiler.watch import build_watch
from kbisect.engine.probe import built_by
from kbisect.explain.object_tools import object_tools
from kbisect.judge.command import words_of
from kbisect.judge.program.execution import ProgramTest
from kbisect.judge.program.judge import BaselineBehaviour, ProgramJudge, verify_baseline
from kbisect.model.arch import Architecture
from kbisect.model.artifact import BuildFailure
from kbisect.model.sighting import Setup
from kbisect.settings.definition import Settings
from kbisect.settings.projects import ProjectEntry, recipe_folder, recipes
from kbisect.subject.project.baseline import FORMAT, Baseline, get_baseline, require_no_lto
from kbisect.subject.project.build_systems import usual_commands
from kbisect.subject.project.build_tree import BuildRecipe
from kbisect.subject.project.builder import ProjectBuild
from kbisect.subject.project.coverage import Coverage
from kbisect.subject.project.other_code import compiled_by_wrapper
from kbisect.subject.project.source import get_source, require_no_way_back
from kbisect.subject.project.subject import Project
from kbisect.subject.project.version import code_digest, version_digest
from kbisect.subject.project.wrapper.server import build_client
from kbisect.wiring import compilers
from kbisect.wiring.target import SubjectKit, TargetConfig, require_scheduler


def checked_entry(name: str, settings: Settings) -> ProjectEntry:
    """Give a project's entry. Raise if it lacks a source, or its build names the user's folder."""
    entry = settings.projects[name]
    if not entry.copy and not os.path.exists(entry.source):
        raise UsageError(f"no source for {name} at {entry.source}; mend the path")
    if os.path.isdir(entry.source) and _names_folder(f"{entry.configure} {entry.build}", entry.source):
        raise UsageError(
            f"the build of {name} runs in a copy, and would write to {entry.source}; use relative paths"
        )
    return entry


def commands_for(
    name: str, entry: ProjectEntry, source: Path, arch: Architecture
) -> tuple[tuple[str, ...], str]:
    """Give the commands that configure, build and test a project, and a line on those that kbisect chose."""
    usual = usual_commands(source, bool(runner(arch)))
    is_given = bool(entry.configure or entry.build)
    # The usual test of a system that configures looks in the usual folder, so it needs the usual build.
    given = {
        "configure": entry.configure,
        "build": entry.build,
        "test": (entry.test or "").strip() and entry.test,
    }
    chosen = {} if is_given else {"configure": usual.configure, "build": usual.build}
    chosen |= (
        {} if given["test"] or (is_given and usual.system in ("CMake", "Meson")) else {"test": usual.test}
    )
    if chosen.keys() == given.keys() and usual.test_programs:
        chosen["build"] += f" && {usual.test_programs}"
    configure, build, test = (given[step] or chosen.get(step, "") for step in given)
    if not test and usual.likely_test and not is_given:
        offer = shlex.quote("{run} " * bool(runner(arch)) + shlex.quote(usual.likely_test))
        raise UsageError(
            f"{name} has no test for ctest; give --test {offer} if that exits 0 only when all is well"
        )
    if not test:
        raise UsageError(
            f"{name} has no test; give --test COMMAND, or `test` in its entry (only {', '.join(recipes())} "
            "come with one)"
        )
    said = "; ".join(f"{step} `{command}`" for step, command in chosen.items() if command not in ("", "make"))
    return (
        configure,
        build or "make",
        test,
    ), said and f"{name} uses {usual.system}, so kbisect chose: {said}"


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
    commands, chosen = commands_for(name, entry, source, arch)
    configure, build, test = (text.replace("{recipe}", str(recipe_folder(name))) for text in commands)
    guard = _guard(original, source, test, cache)
    oracle_key = compilers.oracle_identity(oracle, arch, cache, with_libc=True)
    files = _files_named(test, source, Path(entry.here))
    scripts = digest([*map(file_digest, files.values())])[:8] if files else ""
    runtime = lru_cache(partial(find_runtime, candidate))

    def tested_baseline(oracle: tuple[str, ...]) -> tuple[Baseline, ProgramTest, BaselineBehaviour, Coverage]:
        watch, key = build_watch(arch, oracle, oracle_key, cache), baseline_key(oracle)
        recipe = BuildRecipe(source, configure, build, arch, oracle, watch, build_client(cache), guard)
        baseline = get_baseline(recipe, key, cache)
        program_test = ProgramTest(
            test, files, arch, watch, guard, cache, digest(baseline.key, test, scripts)
        )
        builder = ProjectBuild(baseline, cache, runtime())
        try:
            return baseline, program_test, *_test_baseline(builder, program_test, settings.test_repeats)
        except BaselineFails:
            if (level := _optimization_level(baseline)) and passes((*oracle, "-O0")):
                raise BaselineFails(_advice(settings, level)) from None
            raise

    def passes(oracle: tuple[str, ...]) -> bool:
        with suppress(KbisectError):
            return bool(tested_baseline(oracle))
        return False

    def baseline_key(oracle: tuple[str, ...]) -> str:
        return digest(FORMAT, source.name, configure, build, arch.name, oracle, oracle_key)

    def prepare() -> SubjectKit:
        key = baseline_key(oracle)
        try:
            baseline, program_test, habits, coverage = tested_baseline(oracle)
        except Undecided as error:
            raise type(error)(f"{error} ({chosen})" if chosen else str(error)) from None
        coverage.require_built_copies(original)
        subject = Project(baseline, cache, coverage, runtime())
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
            notices=[*filter(None, [chosen]), *coverage.notices()],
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


def _optimization_level(baseline: Baseline) -> str:
    """Give the flag with which the oracle optimized some unit; "" if it optimized none."""
    oracle = baseline.build_tree.recipe.oracle_command
    levels = (
        [one for one in oracle(record.compile.flags) if one.startswith("-O")]
        for record in baseline.index.records.values()
    )
    return next((flags[-1] for flags in levels if flags and flags[-1] != "-O0"), "")


def _advice(settings: Settings, level: str) -> str:
    """Give the message for a project that fails only when it is optimized."""
    entry, oracle = (
        settings.projects[str(settings.project)],
        settings.architecture(settings.arches[0]).expand(settings.oracle),
    )
    options = ["--oracle", f"{oracle} -O0", "--cc", oracle]
    options = [*settings.project_options, *(["--test", entry.test] if entry.test else []), *options]
    command = redacted_command(
        shlex.join(["kbisect", "run", *["--arch", settings.arches[0]] * bool(settings.arch), *options])
    )
    return f"the test fails on the baseline at {level}, and passes at -O0; to find the file, run: {command}"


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
