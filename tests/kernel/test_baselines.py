"""Configs, baselines and object checks, on a real kernel."""

import plants
import pytest
from harness import Project, cache_with_shared_baselines, found, only, open_target

from kbisect.base.cache import Cache
from kbisect.judge.boot.initramfs import built_in_initramfs
from kbisect.model.arch import architecture
from kbisect.subject.linux.config import configure, read_request
from kbisect.subject.linux.kbuild import Kbuild
from kbisect.subject.linux.source import get_source

pytestmark = pytest.mark.kernel


def test_a_table_out_of_shape_is_found_though_the_kernel_boots(project):
    stray = 'asm(".pushsection __bug_table, \\"aw\\"; .8byte 0; .popsection");'
    project.plant({"fs/eventfd.c": plants.append(stray)}, settings={"no_explain": False})
    result = project.json("run", *only("fs/eventfd.c", "lib/math"), status=1)
    assert found(result) == [("compile", "fs/eventfd.o")] and "fs/eventfd.o" in result["ran"]
    assert "entries of __bug_table are out of shape" in project("show", result["findings"][0]["id"]).out
    project.plant({})
    assert project.json("recheck")["findings"][0]["state"] == "fixed"


def test_the_workload_builds_as_c23(project):
    project.plant({})
    runner = open_target(project).runner
    compiler = ["clang-19", "--target=riscv64-linux-gnu", "-std=gnu23"]
    headers = runner.subject.baseline.tree / "usr/include"
    assert b"kbisect: " in built_in_initramfs(compiler, headers, "C23", runner.cache).read_bytes()


def test_says_what_kconfig_dropped_and_turns_off_what_cannot_be_mixed(project, tmp_path):
    cache, arch = Cache.open(project.cache), architecture("arm64")
    kbuild = Kbuild(get_source(None, "", cache).path, arch, (arch.tool("gcc"),), ())
    (tmp_path / "more").write_text("CONFIG_EXT4_FS=y\nCONFIG_SHADOW_CALL_STACK=y\n")
    config = configure(
        read_request([str(tmp_path / "more")], arch), ["CC_HAS_ASM_INLINE"], kbuild, "test", cache
    )
    assert "CC_HAS_ASM_INLINE=y" not in config.text and "CONFIG_SHADOW_CALL_STACK=y" not in config.text
    assert config.notices == [
        "turned off, as it cannot be mixed: CONFIG_SHADOW_CALL_STACK, CONFIG_CC_HAS_ASM_INLINE",
        "Kconfig dropped or changed: CONFIG_EXT4_FS",
    ]
    (tmp_path / "full").write_text(config.text)
    again = configure(
        read_request([str(tmp_path / "full")], arch), ["CC_HAS_ASM_INLINE"], kbuild, "test", cache
    )
    assert sorted(again.text.splitlines()) == sorted(config.text.splitlines())


@pytest.mark.parametrize("name", ["arm64", "x86_64"])
def test_defconfig_configures(project, name):
    cache, arch = Cache.open(project.cache), architecture(name)
    kbuild = Kbuild(get_source(None, "", cache).path, arch, (arch.tool("gcc"),), ())
    text = configure(read_request(["defconfig"], arch), [], kbuild, name, cache).text
    assert "CONFIG_EXT4_FS=y" in text and "CONFIG_RANDOMIZE_BASE=y" not in text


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


def test_objects_that_were_judged_before_take_no_probe_in_any_order(project):
    def probes(*command, status):
        result = project.json(*command, status=status)
        return result["probes"] + result["extra_probes"]

    unique = {"shuffles": True, "flags": ["-fno-ident"]}  # no other test has judged these objects
    project.plant(plants.CRASH, **unique)
    assert probes("run", *only(*plants.CRASH), status=1)
    project.plant(plants.CRASH, rebuilt=True, **unique)
    assert probes("recheck", status=1) == probes("next", "--agent", "a", status=0) == 0
    project.plant({}, **unique)
    assert probes("recheck", "--agent", "a", status=0) == 2
