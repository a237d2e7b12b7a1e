import os
import subprocess
import time

import pytest

from kbisect.base import process
from kbisect.base.cache import DAY, Cache
from kbisect.base.errors import UsageError
from kbisect.binary.executed_path import follow, render
from kbisect.binary.listing import elf_differences, instruction_diff
from kbisect.compiler.identity import identify
from kbisect.compiler.messages import compile_errors, link_errors
from kbisect.compiler.profile import choose_profile
from kbisect.model.arch import architecture
from kbisect.model.finding_id import id_for_message, id_for_units
from kbisect.settings.definition import Settings
from kbisect.subject.linux.link import refusal
from kbisect.subject.linux.units import read_command
from kbisect.wiring.compilers import get_candidate


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (
            "/src/fs/a.c: In function 'f':\n/src/fs/a.c:12:3: error: 'x12' undeclared\nb.c:1: error: later",
            "'x' undeclared",
        ),
        ("a.c:1:1: warning: no error here\n\x1b[1m./b.h:9:\x1b[31m fatal error: \x1b[0mno\r\n", "no"),
        ("ccc: error: /src/mm/slub.c:40:7: expected ';' in and/or", "expected ';' in and/or"),
        ("/tmp/cc1x.s: Assembler messages:\n/tmp/cc1x.s:91: Error: bad immediate 0x1f", "bad immediate"),
        ("cannot do that in fork.c\n", "cannot do that in"),
        ('a.c:1:1: warning: odd\n    1 |  say("I/O error: %d", x);\na.c:2:1: error: no', "no"),
        ("a.s:1: Error: unknown opcode fence.i", "unknown opcode fence.i"),
        ("", "failed without a message"),
    ],
)
def test_compile_errors_are_normalized(output, message):
    assert compile_errors(output)[0].message == message


def test_link_errors_are_normalized():
    outputs = [
        "arm-linux-ld: fs/a.o: in function `f':\na.c:(.text+0x1c): undefined reference to `assert_12'",
        "ld: warning: orphan section\nld: mm/b.o:(.data.rel+0x8): undefined reference to `assert_7'",
        "ld: x.o: in function `g':\n/src/x.c:40: undefined reference to `assert_3'\nmake: *** Error 1",
    ]
    assert {error.message for output in outputs for error in link_errors(output)} == {
        "undefined reference to `assert_'"
    }


def test_ids_never_change():
    assert id_for_units("arm64", ["init/main.o"]) == "arm64-main-7e92fa6d"
    assert id_for_message("arm64", "compile", "cannot encode bitmask immediate") == "arm64-compile-48c8197c"
    assert (
        id_for_units("riscv", ["a.o", "b.o"])
        == id_for_units("riscv", ["b.o", "a.o"])
        != id_for_units("i386", ["a.o", "b.o"])
    )


def test_a_cmd_file_is_unescaped_and_keeps_its_tail(tmp_path):
    line = """savedcmd_a.o := ccache gcc -Wp,-MMD,.a.o.d -DX='"$(pound)$$"' -c -o a.o /s/a.c"""
    line += """  ; ./objtool --orc  a.o\n"""
    (tmp_path / ".a.o.cmd").write_text(line)
    command = read_command(tmp_path, "a.o", 2)
    assert (command.flags, command.source, command.tail) == (['-DX="#$"'], "/s/a.c", './objtool --orc  "$1"')


def test_flags_are_translated_only_between_families(tmp_path):
    def argv(cc, oracle):
        candidate = get_candidate(Settings(cc=cc), architecture("x86"), (oracle,), Cache.open(tmp_path))
        return " ".join(candidate.argv(["-Os", "-fconserve-stack", "-mpreferred-stack-boundary=3"])[1:])

    assert argv("clang-19", "gcc").endswith("-w -Os -mstack-alignment=8")
    assert (
        argv("clang-19", "clang-16")
        == argv("true", "gcc")
        == "-Os -fconserve-stack -mpreferred-stack-boundary=3"
    )
    assert argv("{triple}-gcc -O3", "gcc").endswith("=3 -O3")
    names = [
        choose_profile(None, command.split()).name
        for command in ("ccache gcc-13", "/x/ccc-arm", "tcc --like gcc")
    ]
    assert names == ["gcc", "ccc", "generic"]


@pytest.mark.parametrize("repo", ["{folder}", "https://example.com/cc.git"])
def test_a_commit_is_tested_with_its_own_build(tmp_path, repo):
    private = tmp_path / ".kbisect/compiler"
    (private / "out").mkdir(parents=True)
    (private / "out/cc").touch()
    folders = {"folder": str(tmp_path), "cc_folder": str(tmp_path), "repo_folder": str(private)}
    settings = Settings(repo=repo.format(folder=tmp_path), **folders)

    def words(cc):
        return get_candidate(settings.but(cc=cc), architecture("x86"), ("gcc",), Cache.open(tmp_path)).words

    assert words("sh out/cc -Bout -O2") == ("sh", f"{private}/out/cc", f"-B{private}/out", "-O2")
    with pytest.raises(UsageError, match="nothing in `cc` comes from `repo`"):
        words("gcc")


def test_a_compiler_is_known_by_content(tmp_path, monkeypatch):
    def build(value):
        library = ["gcc", "-shared", "-xc", "-", "-o", tmp_path / "libcc.so"]
        subprocess.run(library, input=f"int f(void) {{ return {value}; }}", text=True, check=True)

    def identity():
        return identify(
            [str(tmp_path / "cc")],
            Cache.open(tmp_path),
            variables=["PASSES"],
            extra_files=[tmp_path / "include"],
        )

    build(1)
    stub = ["gcc", "-xc", "-", "-o", tmp_path / "cc", f"-L{tmp_path}", "-lcc", f"-Wl,-rpath,{tmp_path}"]
    subprocess.run(stub, input="int f(void); int main() { return f(); }", text=True, check=True)
    (tmp_path / "include").mkdir()
    seen = [identity()]
    (tmp_path / "cc").touch()
    assert identity() == seen[0]
    for change in (
        lambda: build(2),
        lambda: monkeypatch.setenv("PASSES", "1"),
        (tmp_path / "include/a.h").touch,
    ):
        change()
        assert identity() not in seen
        seen.append(identity())


def test_the_bundle_shows_a_weak_call_that_lost_its_relocation(tmp_path):
    for name, target in (("good", "hook"), ("bad", ".Lhook")):
        text = f".globl caller\n.weak hook\ncaller: bl {target}\nret\n.Lhook:\nhook: ret\n"
        subprocess.run(["aarch64-linux-gnu-as", "-o", tmp_path / name], input=text, text=True, check=True)
    good, bad = tmp_path / "good", tmp_path / "bad"
    assert elf_differences(good, bad)[0].startswith("symbol hook: oracle STB_WEAK in .text, called by")
    assert "+R_AARCH64_CALL26 hook" in instruction_diff(architecture("arm64"), bad, good, [])


def riscv(tmp_path, name, text):
    subprocess.run(["riscv64-linux-gnu-as", "-o", tmp_path / name], input=text, text=True, check=True)
    return tmp_path / name


def test_riscv_relocations_and_functions_have_their_names(tmp_path):
    calls = riscv(tmp_path, "a.o", ".type f, @function\nf: beqz a0, .LBB755\nnop\n.LBB755: call gone\n")
    assert "R_RISCV_CALL_PLT" in "".join(elf_differences(calls, riscv(tmp_path, "b.o", "nop\n")))
    result = process.run(["riscv64-linux-gnu-ld", "-e0", "a.o"], cwd=tmp_path)
    assert "in function `f'" in refusal("the linker", result, {"a.o": calls}, tmp_path).output


def test_the_path_taken_shows_the_code_as_the_kernel_patched_it(tmp_path):
    riscv(tmp_path, "a.o", ".option norvc\nf: nop\nret\n")
    subprocess.run(["riscv64-linux-gnu-ld", "-e0", "-Ttext=0x1000", "a.o"], cwd=tmp_path, check=True)
    ebreak = {0x1000: bytes.fromhex("73001000")}
    trail = follow(architecture("riscv"), tmp_path / "a.out", {"f": range(0x1000, 0x1008)}, [], ebreak)
    lines = render(trail, [0x1000])
    assert [" ".join(line.split()) for line in lines.splitlines()[-2:]] == [
        "=> 1000: ebreak (patched in by the kernel; linked as nop)",
        "1004: ret",
    ]


def test_a_process_is_cut_off_and_takes_its_children_along(tmp_path):
    flood = process.run(["yes"], limit=1000)
    assert flood.flooded and len(flood.output) == 1000
    assert process.run(["sleep", "600"], timeout=0.1).timed_out
    assert process.run(["sh", "-c", "sleep 600 & echo done"]).output == "done\n"


def test_prune_drops_the_least_recently_used_and_spares_a_rival(project):
    objects = project.cache / "v1/objects"
    objects.mkdir(parents=True)
    for days in range(4):
        (objects / str(days)).write_bytes(os.urandom(1 << 20))
        os.utime(objects / str(days), (time.time() - days * 2 * DAY,) * 2)
    assert project.json("cache")["bytes"] >= 4 << 20
    project("cache", "prune", "--limit", "2.5M")
    assert sorted(os.listdir(objects)) == ["0", "1"]
    Cache.open(project.cache)  # now this process is a run at work
    assert "another run" in project("cache", "prune", "--all").out
    assert os.listdir(objects) == ["0"]
