"""What is known again: an object in another order, a source after an edit, an oracle on another libc."""

import struct
import subprocess
import time

import plants
import pytest
from harness import Project, cache_with_shared_baselines, newer_libc, only, open_target

from kbisect.base.cache import Cache
from kbisect.binary.canonical import canonical_digest
from kbisect.binary.objfile import WEAK, Object
from kbisect.model.arch import architecture
from kbisect.subject.linux import head_start
from kbisect.subject.linux.config import Config
from kbisect.subject.linux.kbuild import Kbuild
from kbisect.subject.trees import cached_tree
from kbisect.wiring.compilers import oracle_identity

SOURCE = (
    "static int a, b; int c = 1, d = 2; int g(void), h(void); int f() { return a++ + b++ + c + g() - h(); }"
)


@pytest.fixture(params=["x86_64", "riscv64", "i686"])
def original(request, tmp_path):
    path = tmp_path / "a.o"
    argv = [f"{request.param}-linux-gnu-gcc", "-xc", "-c", "-o", path, "-"]
    subprocess.run(argv, input=SOURCE, text=True, check=True)
    Object.read(path).write(path)
    return path


def changed(path, change):
    change(copy := Object.read(path))
    copy.write(path.with_name("b.o"))
    return path.with_name("b.o")


def named(source, name):
    return next(one for one in (*source.symbols, *source.sections) if one.name == name)


def test_the_order_of_symbols_is_no_part_of_an_object(original, tmp_path):
    other = changed(original, lambda copy: copy.symbols.reverse())
    assert other.read_bytes() != original.read_bytes()
    cache = Cache.open(tmp_path / "cache")
    first, second = (cache.keep_object_like(path, canonical_digest(path)) for path in (original, other))
    assert first == second
    cache.object_path(first).unlink()
    assert cache.object_path(cache.keep_object_like(other, canonical_digest(other))).exists()


def test_everything_else_is(original):
    def swap_calls(copy):
        named(copy, "g").name, named(copy, "h").name = "-", "g"
        named(copy, "-").name = "h"

    changes = [
        swap_calls,
        lambda copy: setattr(named(copy, "c"), "bind", WEAK),
        lambda copy: setattr(named(copy, "c"), "size", 2),
        lambda copy: setattr(named(copy, "d"), "other", 2),
        lambda copy: setattr(named(copy, ".data"), "align", 64),
        lambda copy: setattr(named(copy, ".data"), "flags", 2),
        lambda copy: setattr(named(copy, ".bss"), "size", 99),
        lambda copy: named(copy, ".data").data.reverse(),
        lambda copy: named(copy, ".text").relocations.reverse(),
        lambda copy: setattr(named(copy, ".text").relocations[0], "kind", 3),
    ]
    seen = {canonical_digest(original), *(canonical_digest(changed(original, change)) for change in changes)}
    data = bytearray(original.read_bytes())
    first_global = len(data) - (64 + 20 if data[4] == 2 else 40 + 12)  # in the last section header but one
    struct.pack_into("<I", data, first_global, 1)
    for damaged in (data, data[:-30], b"not ELF"):
        original.write_bytes(damaged)
        seen.add(canonical_digest(original))
    assert len(seen) == len(changes) + 4


def test_a_new_libc_is_a_new_oracle_only_for_projects(tmp_path, monkeypatch):
    def identities():
        cache, arch = Cache.open(tmp_path / "cache"), architecture("x86_64")
        return [oracle_identity(["gcc"], arch, cache, with_libc=with_libc) for with_libc in (False, True)]

    kernel, project = identities()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(newer_libc(tmp_path)))
    assert identities()[0] == kernel and identities()[1] != project


class Kernel:
    """A user's folder, and baselines that hold only Kbuild's record of one command."""

    def __init__(self, folder):
        self.folder, self.cache = folder / "linux", Cache.open(folder / "cache")
        self.folder.mkdir()
        self.edit({"a.c": "a", "b.c": "b"})

    def edit(self, files):
        time.sleep(0.02)  # file times advance in clock ticks
        for name, text in files.items():
            (self.folder / name).write_text(text)
        self.copy, _ = cached_tree(self.folder, self.cache, bool)

    def baseline(self, name, config="CONFIG_A=y", tools="gcc"):
        """Whether it got a head start."""
        origin = head_start.Origin(tools, str(self.copy), Config(config, [], [], []))
        tree = self.cache.path("baselines", name) / "tree"
        tree.parent.mkdir()
        is_begun = head_start.copy_the_nearest(origin, Kbuild(self.copy, None, (), ()), tree, self.cache)
        if not is_begun:
            tree.mkdir()
            (tree / ".a.o.cmd").write_text(f"{self.copy}/a.c")
        assert (tree / ".a.o.cmd").read_text() == f"{self.copy}/a.c"
        head_start.record(tree.parent, origin)
        return is_begun


def test_an_edit_copies_one_file_and_starts_from_the_last_baseline(tmp_path):
    kernel = Kernel(tmp_path)
    first = kernel.copy
    assert not kernel.baseline("cold")
    kernel.edit({"a.c": "new", "a.c~": "a"})
    assert [(first / name).read_text() for name in ("a.c", "b.c")] == ["a", "b"]
    assert (kernel.copy / "a.c").read_text() == "new" and (kernel.copy / "b.c").samefile(first / "b.c")
    assert kernel.baseline("edited") and kernel.baseline("option", "CONFIG_A=y\nCONFIG_B=y")
    assert not kernel.baseline("oracle", tools="clang") and not kernel.baseline(
        "paths", "CONFIG_DEBUG_INFO=y"
    )


def test_no_head_start_where_make_could_miss_a_change(tmp_path):
    kernel = Kernel(tmp_path)
    kernel.edit({"a.c": "new"})
    kernel.baseline("later than the first copy")
    kernel.edit({"a.c": "a"})
    assert not kernel.baseline("a change to an older file")
    kernel.edit({"shadow.h": ""})
    assert not kernel.baseline("a new header")


@pytest.mark.kernel
def test_a_config_with_one_more_option_and_back_gives_the_objects_of_a_cold_build(project, tmp_path):
    project.plant({})
    cold = open_target(project).runner.subject.baseline
    private = Project(project.folder, cache_with_shared_baselines(tmp_path / "private"))
    (shelf := private.cache / "v1/baselines").unlink()
    shelf.mkdir()
    (shelf / "cold").symlink_to(cold.tree.parent)
    (tmp_path / "leaf.config").write_text("CONFIG_CRC16=y\n")
    more = open_target(private, config=[str(tmp_path / "leaf.config")]).runner.subject.baseline
    assert more.units.keys() - cold.units.keys() == {"lib/crc16.o"}
    (shelf / "cold").unlink()
    back = open_target(private).runner.subject.baseline
    assert back.tree != cold.tree and back.units == cold.units
    assert (back.tree.parent / "build.log").read_text().count(" -c -o ") < 20


@pytest.mark.kernel
def test_objects_that_were_judged_before_take_no_probe_in_any_order(project):
    def probes(*command, status):
        result = project.json(*command, status=status)
        return result["probes"] + result["extra_probes"]

    project.plant(plants.CRASH, shuffles=True)
    assert probes("run", *only(*plants.CRASH), status=1)
    project.plant(plants.CRASH, shuffles=True, rebuilt=True)
    assert probes("recheck", status=1) == probes("next", "--agent", "a", status=0) == 0
    project.plant({}, shuffles=True)
    assert probes("recheck", "--agent", "a", status=0) == 2
