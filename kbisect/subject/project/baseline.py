"""Builds a project's baseline with the oracle, and indexes what the wrapper recorded of it."""

import os
import re
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import msgspec

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import KbisectError, Undecided, UsageError
from kbisect.base.files import digest, file_digest, load, remove_tree, store
from kbisect.base.progress import Progress
from kbisect.base.text import escaped_name
from kbisect.base.trouble import raise_if_machine_fault
from kbisect.binary.objfile import FUNC, Object, Unreadable
from kbisect.compiler.messages import first_complaint
from kbisect.compiler.userland import WRITES_TO_THE_ORIGINAL
from kbisect.compiler.watch import ask_for_commands, loaded_files, seen_commands
from kbisect.subject.project.build_tree import BuildRecipe, BuildTree, stamps
from kbisect.subject.project.compiles import Compile, recorded_compiles
from kbisect.subject.project.other_code import CANNOT_REPEAT, OtherCode, other_code
from kbisect.subject.project.views import places_to_compile, remove_precompiled_headers
from kbisect.subject.project.wrapper.record import Recorder

FORMAT = 6  # raise it when the wrapper records differently


class Record(msgspec.Struct, frozen=True):
    """What the baseline's index holds for one unit."""

    compile: Compile
    place: str  # the folder in which the candidate compiles it: "tree", a view, or "" if it cannot
    oracle_digest: str
    functions: dict[str, int]  # with the size of each

    @property
    def key(self) -> str:
        return self.compile.key


class Index(msgspec.Struct, frozen=True):
    """All that is known of a baseline."""

    records: dict[str, Record]  # by unit
    products: dict[str, list[str]]  # each program, library and archive, with the keys of the units in it
    run_by_the_build: list[str]  # the products that the build itself runs
    other_code: list[OtherCode]
    prebuilt: list[str]  # archives that came with the source
    precompiled: dict[str, str]  # the header behind each precompiled one
    outside: dict[str, str]  # a digest of each header outside the tree that a unit read
    seconds: float  # how long the build took
    implied_flags: list[str]  # what the oracle does unasked, and another compiler may not
    needs_repository: bool = False


@dataclass(frozen=True)
class Baseline:
    """The finished all-oracle build."""

    key: str
    build_tree: BuildTree
    index: Index


def get_baseline(recipe: BuildRecipe, key: str, cache: Cache) -> Baseline:
    """Give the cached baseline, or build one. A changed header outside the tree voids it."""
    while True:
        build_tree = BuildTree(cache.path("baselines", key).resolve(), recipe)
        if not (index := load(build_tree.home / "index.json", Index)):
            with cache.lock(key, "baseline"):
                index = load(build_tree.home / "index.json", Index) or _build(build_tree)
            break
        if (outside := _digests(index.outside)) == index.outside:
            break
        key = digest(key, outside)
    return Baseline(key, _with_repository(build_tree) if index.needs_repository else build_tree, index)


def _with_repository(build_tree: BuildTree) -> BuildTree:
    return replace(build_tree, recipe=replace(build_tree.recipe, needs_repository=True))


def _digests(paths: Iterable[str]) -> dict[str, str]:
    return {path: file_digest(path) for path in paths if os.path.isfile(path)}


def _build(build_tree: BuildTree) -> Index:
    start, recipe = time.monotonic(), build_tree.recipe
    with Progress("building the baseline, once"):
        step, result, recorder = _attempt(build_tree, in_parallel=True)
        if not result.ok and "not a git repository" in result.output.lower():  # the copy has no .git
            build_tree = _with_repository(build_tree)
            step, result, recorder = _attempt(build_tree, in_parallel=True)
        if not result.ok and step == "build":  # not every makefile can take -j
            step, result, recorder = _attempt(build_tree, in_parallel=False)
        if not result.ok:
            raise _failure(build_tree, step, result)
        index = _index(build_tree, recorder, time.monotonic() - start, _implied_flags(recipe.oracle))
    store(build_tree.home / "index.json", index)
    return index


def _attempt(build_tree: BuildTree, *, in_parallel: bool) -> tuple[str, process.Result, Recorder]:
    """Configure and build a fresh copy of the source. Give the last step that ran, and what came of it."""
    recipe, recorder = build_tree.recipe, Recorder(str(build_tree.home), build_tree.recipe.oracle_command)
    remove_tree(build_tree.home)
    build_tree.start_afresh()
    (build_tree.home / "texts").mkdir()
    ask_for_commands(build_tree.reports)
    now = {"SOURCE_DATE_EPOCH": str(int(time.time()))}  # the candidate gets the same __DATE__ and __TIME__
    with build_tree.answered_by(recorder) as require_no_failure:
        step, result = "configure", build_tree.run(recipe.configure, more=now) if recipe.configure else None
        if not result or result.ok:
            recorder.splits = True
            step, result = "build", build_tree.run(recipe.build, in_parallel=in_parallel, more=now)
        require_no_failure()
    return step, result, recorder


def _failure(build_tree: BuildTree, step: str, result: process.Result) -> KbisectError:
    """Write the log of a failed step, and give the error to raise for it."""
    result = build_tree.redacted(result)
    (log := build_tree.home / "build.log").write_text(result.output, errors="replace")
    if build_tree.recipe.guard and (refusal := WRITES_TO_THE_ORIGINAL.search(result.output)):
        return UsageError(
            f"the project's {step} tries to write outside its copy ({refusal[0].strip()[:200]}); "
            "give a folder that is not configured, as after `make distclean`, and use relative paths"
        )
    if result.status not in (126, 127):
        raise_if_machine_fault(result, build_tree.home, "building the baseline")
    return Undecided(
        f"the project's {step} fails with the oracle: {first_complaint(result)}; "
        f"mend that command, and see {log}"
    )


def _index(build_tree: BuildTree, recorder: Recorder, seconds: float, implied_flags: list[str]) -> Index:
    tree, source = build_tree.tree, build_tree.recipe.source
    products = {name: sorted({key for key, _ in found}) for name, found in _products(tree)}
    linked = {key for keys in products.values() for key in keys}
    compiles = [one for one in recorded_compiles(build_tree, recorder) if _is_unit(one, tree, linked)]
    _require_units(recorder, compiles)
    commands = list(seen_commands(build_tree.reports))
    others = other_code(build_tree, commands, {one.output for one in compiles})
    precompiled = remove_precompiled_headers(tree, commands)
    places = places_to_compile(build_tree, compiles, precompiled)
    others += [OtherCode(one.source_name, CANNOT_REPEAT, []) for one in compiles if one.key not in places]
    known = {one.key for one in compiles}
    products = {name: keys for name, keys in products.items() if known.intersection(keys)}
    ran = sorted({file.path for file in loaded_files(build_tree.reports, tree)} & products.keys())
    prebuilt = sorted({str(path.relative_to(source)) for path in source.rglob("*.a")} - products.keys())
    outside = _digests({path for one in compiles if one.key in places for path in one.outside})
    for folder in (build_tree.reports, build_tree.home / "texts"):
        remove_tree(folder)
    records = _records(build_tree, compiles, places)
    needs_repository = build_tree.recipe.needs_repository
    return Index(
        records,
        products,
        ran,
        others,
        prebuilt,
        precompiled,
        outside,
        seconds,
        implied_flags,
        needs_repository,
    )


def _is_unit(one: Compile, tree: Path, linked: Collection[str]) -> bool:
    """Say whether a compile is the project's own, and not a trial that `configure` made and deleted."""
    if os.path.isabs(one.source) and not (tree / one.folder).exists():
        return False  # CMake keeps the program that it made from a source of its own
    return one.key in linked or (one.key in dict(stamps(tree / one.output)) and (tree / one.source).exists())


def _products(tree: Path) -> Iterator[tuple[str, set[tuple[str, str]]]]:
    """Give each program, library and archive in the tree that holds stamps, with those stamps."""
    for path in sorted(tree.rglob("*")):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                head = file.read(18)
            is_linked = head.startswith(b"\x7fELF") and head[16:] not in (b"\1\0", b"\0\1")
            if (is_linked or head.startswith(b"!<arch>")) and (found := stamps(path)):
                yield str(path.relative_to(tree)), found


def _records(
    build_tree: BuildTree, compiles: Sequence[Compile], places: Mapping[str, str]
) -> dict[str, Record]:
    """Name each unit after its object. Of several objects with one path, the second is `name~2.o`."""
    records: dict[str, Record] = {}
    times = Counter((one.output, one.source) for one in compiles)
    for one in sorted(compiles, key=lambda one: (one.output, one.source, one.flags, one.started)):
        elf = build_tree.home / "records" / one.key / "object"
        functions = {}
        with suppress(Unreadable):
            symbols = Object.read(elf, with_relocations=False).symbols
            functions = {one.name: one.size for one in symbols if one.kind == FUNC and one.section}
        stem, suffix = os.path.splitext(escaped_name(one.output))
        names = (f"{stem}~{number}{suffix}" if number > 1 else stem + suffix for number in count(1))
        # From here on, headers only tell apart the units that share their names.
        is_shared = times[one.output, one.source] > 1
        texts = {name: text for name, text in one.texts.items() if is_shared or name == one.source}
        lean = one.but(outside={}, texts=texts)
        record = Record(lean, places.get(one.key, ""), file_digest(elf), functions)
        records[next(name for name in names if name not in records)] = record
    return records


def _require_units(recorder: Recorder, compiles: Sequence[Compile]) -> None:
    if not recorder.was_called:
        raise UsageError(
            "the build never called kbisect's compiler wrapper; hand it over, as in "
            "--project-build 'make CC={cc}'"
        )
    if not compiles and recorder.wrote_outside:
        raise UsageError(
            "the build puts its objects outside the project's folder; build in a folder inside it"
        )
    if not compiles:
        raise UsageError("the build compiled no C file with the wrapper; make it use {cc} for them")
    for one in compiles:
        require_no_lto(one.flags, f"the project's flags for {one.output}")


def require_no_lto(flags: Sequence[str], where: str) -> None:
    if [flag for flag in flags if re.fullmatch(r"-flto(=.*)?|-fno-lto", flag)][-1:] not in ([], ["-fno-lto"]):
        raise UsageError(f"objects made for LTO cannot be mixed; take -flto out of {where}")


def _implied_flags(oracle: Sequence[str]) -> list[str]:
    """Give the flags for what the oracle does by default, and another compiler may not."""
    macros = process.output_of([*oracle, "-dM", "-E", "-xc", os.devnull])
    return ["-fPIE"] if "#define __PIE__ " in macros else []
