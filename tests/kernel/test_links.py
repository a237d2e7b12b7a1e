"""Kbuild's link of a mix, with and without its visit to the source folders."""

import pytest
from harness import open_target

from kbisect.base.files import file_digest
from kbisect.engine.objects import mix_of
from kbisect.engine.probe import OWN_BUILD, Probe

pytestmark = pytest.mark.kernel


@pytest.mark.parametrize(
    ("arch", "config"), [("riscv", "tiny"), ("arm64", "tiny"), ("x86_64", "tiny"), ("riscv", "broad")]
)
def test_the_kernel_is_the_one_that_the_whole_build_gives(project, arch, config):
    project.plant({}, arch, {"config": [config]})
    target = open_target(project)
    baseline, mix = target.runner.subject.baseline, mix_of(target.objects.compile(["fs/stat.o", "lib/idr.o"]))
    with target.runner.built(Probe(mix, OWN_BUILD)) as built:
        lane, image = built.kernel.elf.resolve().parent, file_digest(built.image)
        assert (lane / "fs/built-in.a").stat().st_mtime < (lane / "fs/stat.o").stat().st_mtime
        assert image != file_digest(baseline.tree / baseline.kbuild.arch.image)
        assert baseline.kbuild.make(lane, *baseline.kbuild.goals(config == "broad")).ok
        assert (lane / "fs/built-in.a").stat().st_mtime > (lane / "fs/stat.o").stat().st_mtime
        assert file_digest(built.image) == image
