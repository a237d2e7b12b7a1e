"""The all-oracle build of a project, and what the wrapper recorded of it."""

import marshal
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import file_digest, load, store
from kbisect.base.progress import Progress
from kbisect.base.trouble import blame_the_machine_first
from kbisect.subject.project.site import Recipe, Site, stamps
from kbisect.subject.project.wrapper import TREE
from kbisect.toolchain.messages import first_complaint
from kbisect.toolchain.userland import programs_run, watching

FORMAT = 2  # raise it when the wrapper records differently


class Record(msgspec.Struct, frozen=True):
    """One unit. Paths are relative to the tree, and TREE stands for that in the flags."""

    key: str
    output: str
    source: str
    folder: str
    given: str  # the source, as the command names it
    flags: list[str]
    oracle_digest: str
    functions: list[str]


class Index(msgspec.Struct, frozen=True):
    records: dict[str, Record]  # by unit
    # Each program, library and archive, with the keys of the units in it.
    products: dict[str, list[str]]
    run_by_the_build: list[str]
    # What is not tested: each program's C that is compiled and linked in one step, and ready-made archives.
    in_one_step: dict[str, list[str]]
    prebuilt: list[str]
    seconds: float
    implied_flags: list[str]  # what the oracle does unasked, and another compiler may not


@dataclass(frozen=True)
class Baseline:
    key: str
    site: Site
    index: Index

    @property
    def records(self) -> Path:
        return self.site.home / "records"


def get_baseline(recipe: Recipe, key: str, watch: Path, cache: Cache) -> Baseline:
    site = Site(cache.path("baselines", key).resolve(), recipe)
    index = load(site.home / "index.json", Index)
    if not index:
        with cache.lock(key, "baseline"):
            index = load(site.home / "index.json", Index) or _build(site, watch)
    return Baseline(key, site, index)


def _build(site: Site, watch: Path) -> Index:
    start = time.monotonic()
    with Progress("building the baseline, once"):
        step, result = _attempt(site, watch, in_parallel=True)
        if not result.ok and step == "build":  # not every makefile can take -j
            step, result = _attempt(site, watch, in_parallel=False)
    if not result.ok:
        (site.home / "build.log").write_text(result.output, errors="replace")
        if result.status not in (126, 127):
            blame_the_machine_first(result, site.home, "building the baseline")
        raise Undecided(
            f"the project's {step} fails with the oracle: {first_complaint(result)}; "
            f"mend that command, and see {site.home / 'build.log'}"
        )
    products = {name: sorted({key for key, _ in found}) for name, found in _products(site.tree)}
    records = _records(site, {key for keys in products.values() for key in keys})
    _require_units(site, records)
    known = {record.key for record in records.values()}
    products = {name: keys for name, keys in products.items() if known.intersection(keys)}
    ran = sorted(programs_run(site.home, site.tree) & products.keys())
    source = site.recipe.source
    prebuilt = sorted({str(path.relative_to(source)) for path in source.rglob("*.a")} - products.keys())
    seconds, flags = time.monotonic() - start, _implied_flags(site.recipe.oracle)
    index = Index(records, products, ran, _in_one_step(site), prebuilt, seconds, flags)
    store(site.home / "index.json", index)
    return index


def _attempt(site: Site, watch: Path, *, in_parallel: bool) -> tuple[str, process.Result]:
    recipe = site.recipe
    site.start_afresh()
    site.instruct()
    watched = watching(recipe.arch, watch, site.home)
    if recipe.configure and not (result := site.run(recipe.configure, more=watched)).ok:
        return "configure", result
    return "build", site.run(recipe.build, in_parallel=in_parallel, more=watched)


def _products(tree: Path) -> Iterator[tuple[str, set[tuple[str, str]]]]:
    for path in sorted(tree.rglob("*")):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                head = file.read(18)
            is_linked = head.startswith(b"\x7fELF") and head[16:] not in (b"\1\0", b"\0\1")
            if (is_linked or head.startswith(b"!<arch>")) and (found := stamps(path)):
                yield str(path.relative_to(tree)), found


def _records(site: Site, linked: set[str]) -> dict[str, Record]:
    found = []
    for home in (site.home / "records").glob("*"):
        ((output, source), flags), folder, given = marshal.loads((home / "call").read_bytes())
        output, source = (path.removeprefix(f"{TREE}/") for path in (output, source))
        # What configure only tried out is gone by now.
        is_kept = home.name in linked or all((site.tree / path).exists() for path in (output, source))
        if is_kept and os.path.isdir(folder):
            if not (site.tree / source).exists():
                (site.tree / source).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(home / "source", site.tree / source)
            listing = process.run([site.recipe.arch.tool("nm"), home / "object"], limit=256 << 20).output
            functions = re.findall(r"^\w+ [tTW] ([^.$\s]\S*)$", listing, re.M)
            folder = os.path.relpath(folder, site.tree)
            found.append(
                Record(
                    home.name,
                    output,
                    source,
                    folder,
                    given,
                    [*flags],
                    file_digest(home / "object"),
                    functions,
                )
            )
    records: dict[str, Record] = {}
    for record in sorted(found, key=lambda one: (one.output, one.source, one.flags)):
        stem, suffix = os.path.splitext(record.output)
        names = (f"{stem}~{number}{suffix}" if number > 1 else record.output for number in count(1))
        records[next(name for name in names if name not in records)] = record
    return records


def _in_one_step(site: Site) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for line in os.fsdecode((site.home / "calls").read_bytes()).splitlines():
        output, _, source = line.partition("\0")
        if (site.tree / output).exists() and source.startswith(f"{site.tree}/") and os.path.exists(source):
            found.setdefault(output, []).append(source.removeprefix(f"{site.tree}/"))
    return found


def _require_units(site: Site, records: dict[str, Record]) -> None:
    if not (site.home / "calls").exists():
        raise UsageError(
            "the build never called kbisect's compiler wrapper; hand it over, as in "
            "--project-build 'make CC={cc}'"
        )
    if not records and (site.home / "outside").exists():
        raise UsageError(
            "the build puts its objects outside the project's folder; build in a folder inside it"
        )
    if not records:
        raise UsageError(
            "the build compiled no C file to an object with the wrapper; make it use {cc} with -c, "
            "and link in a step of its own"
        )
    for unit, record in records.items():
        require_no_lto(record.flags, f"the project's flags for {unit}")


def require_no_lto(flags: Sequence[str], where: str) -> None:
    if [flag for flag in flags if re.fullmatch(r"-flto(=.*)?|-fno-lto", flag)][-1:] not in ([], ["-fno-lto"]):
        raise UsageError(f"objects made for LTO cannot be mixed; take -flto out of {where}")


def _implied_flags(oracle: Sequence[str]) -> list[str]:
    macros = process.output_of([*oracle, "-dM", "-E", "-xc", os.devnull])
    return ["-fPIE"] if "#define __PIE__ " in macros else []
