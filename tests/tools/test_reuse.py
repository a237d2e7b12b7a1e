"""What is known again: an object in another order, a source after an edit, an oracle on another libc."""

import struct
import subprocess
import time

import pytest
from harness import newer_libc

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
    first, second = (cache.keep_or_reuse_object(path, canonical_digest(path)) for path in (original, other))
    assert first == second
    cache.object_path(first).unlink()
    assert cache.object_path(cache.keep_or_reuse_object(other, canonical_digest(other))).exists()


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
