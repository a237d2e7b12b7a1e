"""The own build, with real make on a kernel of two files."""

import subprocess
from dataclasses import dataclass

import pytest

from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided
from kbisect.engine.probe import built_by
from kbisect.model.arch import architecture
from kbisect.model.unit import Compiled
from kbisect.subject.linux.baseline import Baseline
from kbisect.subject.linux.kbuild import Kbuild
from kbisect.subject.linux.kbuild_link import KbuildLink
from kbisect.subject.linux.recipe import LinkRecipe

# As x86's decompressor does, b.o includes a header that is made from other objects.
# File times advance in clock ticks, so the header waits out the tick in which b.o was put in.
MAKEFILE = """
bzImage:
	@$(MAKE) -C $(O) -f $(CURDIR)/Makefile vmlinux
vmlinux: a.o b.o
	ld -r -o $@ a.o b.o
made.h: a.o $(ALWAYS)
	sleep 0.05; touch $@
b.o: made.h
a.o b.o:
	echo 'int oracle_$(basename $@);' | gcc -xc -c -o $@ -
	echo 'savedcmd_$@ := gcc -O2 -c -o $@ $(basename $@).c' >.$@.cmd
FORCE:
"""


@dataclass
class Candidate:
    cache: Cache

    def compile(self, command):
        with self.cache.scratch() as scratch:
            source = f"int candidate_{command.unit[0]};"
            subprocess.run(
                ["gcc", "-xc", "-c", "-o", scratch / "o", "-"], input=source, text=True, check=True
            )
            return Compiled(self.cache.keep_object(scratch / "o"))

    def has_changed(self):
        return False


def link(folder, units, *make_args, earlier=()):
    cache, tree = Cache.open(folder / "cache"), folder / "tree"
    tree.mkdir()
    (folder / "Makefile").write_text(MAKEFILE)
    kbuild = Kbuild(folder, architecture("x86"), ("gcc",), make_args)
    assert kbuild.make(tree, "bzImage").ok
    baseline, candidate = Baseline("key", tree, kbuild, {}, LinkRecipe([], {}, [])), Candidate(cache)
    before = {path: path.stat().st_ctime_ns for path in tree.iterdir()}
    for some in (earlier, units):
        mix = {unit: candidate.compile(baseline.command(unit)).object for unit in some}
        with built_by(KbuildLink(baseline, cache, candidate), mix, cache) as built:
            symbols = built.kernel.symbols
    assert {path: path.stat().st_ctime_ns for path in tree.iterdir()} == before
    return sorted(line.split()[-1] for line in symbols.splitlines())


def test_the_mix_is_linked_and_the_baseline_is_left_alone(tmp_path):
    assert link(tmp_path, ["a.o"]) == ["candidate_a", "oracle_b"]


def test_a_unit_that_make_gives_back_to_the_oracle_is_taken_again(tmp_path):
    assert link(tmp_path, ["a.o", "b.o"]) == ["candidate_a", "candidate_b"]


def test_a_unit_that_make_always_recompiles_is_no_pass(tmp_path):
    with pytest.raises(Undecided, match=r"keeps recompiling b\.o"):
        link(tmp_path, ["b.o"], "ALWAYS=FORCE")


def test_a_lane_keeps_nothing_of_the_mix_before(tmp_path):
    assert link(tmp_path, ["a.o"], earlier=["b.o"]) == ["candidate_a", "oracle_b"]
    assert len(list(tmp_path.glob("cache/v1/lanes/*"))) == 1
