"""Projects as they come: their own build systems, and code that only the optimizer breaks."""

import re
import shlex
import shutil

import pytest
from harness import TESTS, found

pytestmark = pytest.mark.slow

WRAPS = """int has_room(int used) {
    int after = used + 100;
    if (after < used)
        return 0;
    return 1;
}
"""
MAIN = """#include <stdio.h>
int has_room(int), other(int);
int main(void) { puts("an error is harmless here"); if (%s) return puts("it is full"), 1; }
"""
FULL = "has_room(2147483642)"
ALIASES = """struct packet { unsigned word[4]; };
__attribute__((noinline)) static unsigned total(const struct packet *p) { return p->word[0] + p->word[2]; }
int has_room(int stamp) { struct packet p = {{0}}; *(unsigned long *)&p.word[2] = stamp; return !total(&p); }
"""
WITHOUT_SIZES = """#!/bin/bash
[[ " $* " == *" -c "*" -o "* || " $* " == *" -c -o "* ]] || exec gcc "$@"
gcc "${@:1:$#-3}" -O2 -S -o - "${@: -1}" | sed '/\\.size/d' | as -o "${@: -2:1}"
"""
BUILD_SYSTEMS = {
    "CMake": {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.13)\nproject(t C)\n"
        "add_executable(t main.c room.c)\nenable_testing()\nadd_test(NAME t COMMAND t)\n"
    },
    "Meson": {"meson.build": "project('t', 'c')\ntest('t', executable('t', 'main.c', 'room.c'))\n"},
    "autotools": {
        "configure.ac": "AC_INIT([t], [1])\nAM_INIT_AUTOMAKE([foreign])\nAC_PROG_CC\nAC_OUTPUT([Makefile])\n",
        "Makefile.am": "check_PROGRAMS = t\nt_SOURCES = main.c room.c\nTESTS = t\n",
    },
    "make": {"Makefile": "CC = gcc -std=c99\nt: main.o room.o\n\t$(CC) -o t $^\ncheck: t\n\t./t\n"},
}


def write(user, room=WRAPS, call=FULL, flags="", **more):
    makefile = f"CFLAGS = {flags}\nt: main.o room.o\n\t$(CC) -o t $^\n"
    (source := user.folder / "demo").mkdir()
    for name, text in {"room.c": room, "main.c": MAIN % call, **(more or {"Makefile": makefile})}.items():
        (source / name).write_text(text)
    user.env["KBISECT_TEST_CASE_TIME"] = "0"
    return ["--project", source, "--test-repeats", 2]


def explained(project, arguments, cc="gcc -O2"):
    [finding] = project.json("run", *arguments, "--test", "./t", "--cc", cc, "--only", "room.c", status=1)[
        "findings"
    ]
    return finding, (project.bundle(finding) / "brief.md").read_text().split("\n## ")[0]


@pytest.mark.parametrize("system", BUILD_SYSTEMS)
def test_a_build_system_is_recognized_with_its_test(project, system):
    arguments = write(project, **BUILD_SYSTEMS[system])
    result = project.json(
        "run", *arguments, "--oracle", "gcc -O0", "--cc", "gcc -O2", "--no-explain", status=1
    )
    assert [one["sources"] for one in result["findings"]] == [["room.c"]] and len(result["sample"]) == 2
    assert any(f"uses {system}, so kbisect chose" in notice for notice in result["notices"])


def test_the_programs_that_only_the_test_target_needs_are_tested_too(project):
    makefile = "all: main.o\nt: main.o room.o\n\t$(CC) -o t $^\ncheck: \\\n t\n\t./t\n"
    arguments = [*write(project, Makefile=makefile), "--cc", "gcc -O2", "--no-explain"]
    assert found(project.json("run", *arguments, status=1)) == [("wrong-result", "room.o")]


def test_a_build_that_asks_git_for_its_version_gets_one(project):
    makefile = (
        "t: main.o room.o\n\t$(CC) -o t $^\nmain.o room.o: version.h\nCFLAGS = -include version.h\n"
        'version.h:\n\tv=$$(git describe --long --dirty) && echo "#define V_$${v##*-}" > $@\n'
    )
    arguments = [*write(project, Makefile=makefile), "--test", "./t", "--cc", "gcc -O2", "--no-explain"]
    for _ in ("a new baseline", "the cached one"):
        assert found(project.json("run", *arguments, "--no-cache", status=1)) == [("wrong-result", "room.o")]
    assert not (project.folder / "demo/.git").exists()


def test_cmake_with_no_tests_is_refused_before_it_builds(project):
    lists = BUILD_SYSTEMS["CMake"]["CMakeLists.txt"].partition("enable_testing")[0]
    arguments = [*write(project, **{"CMakeLists.txt": lists}), "--cc", "gcc"]
    project.refuses("run", *arguments, saying="demo has no test; give --test")


def test_a_program_that_looks_like_a_test_is_offered_and_not_assumed(project):
    lists = "project(t C)\nadd_executable(latest main.c room.c)\nADD_EXECUTABLE( unittest main.c room.c)\n"
    arguments = [*write(project, **{"CMakeLists.txt": lists}), "--cc", "gcc -O2", "--no-explain"]
    test = re.search(r"give --test (\S+) if", project("run", *arguments, status=2).err)[1]
    assert test == "build/unittest" and "room.c" in project("run", *arguments, "--test", test, status=1).out


def test_a_build_that_does_not_link_is_told_what_is_missing(project):
    arguments = [*write(project, call="other(1)"), "--test", "./t", "--cc", "gcc"]
    project.refuses("run", *arguments, saying="undefined reference to `other'", status=3)


def test_a_crash_that_the_test_provokes_on_purpose_is_not_taken_for_the_failure(project):
    arguments = write(project, call=f"(fork() ? wait(0) : raise(11)) && {FULL}", flags="-std=gnu89")
    arguments += ["--test", "./t", "--cc", "gcc -O2", "--no-explain"]
    [finding] = project.json("run", *arguments, status=1)["findings"]
    assert finding["title"].endswith(": it is full")


def test_one_step_is_split_but_not_while_configuring(project):
    arguments = write(project, **{"trial.c": "int main(void) {}\n"})
    steps = ["--project-configure", "{cc} trial.c -o trial", "--project-build", "{cc} room.c -lm main.c -o t"]
    result = project.json(
        "run", *arguments, *steps, "--test", "./t", "--cc", "gcc -O2", "--no-explain", status=1
    )
    assert found(result) == [("wrong-result", "t-room.o")] and result["sample"] == ["t-main.o", "t-room.o"]
    assert result["findings"][0]["title"].endswith(": it is full")
    assert "--project-configure" in result["reproduce"]


def test_one_step_keeps_its_depfile_and_a_test_with_other_flags_gets_no_stale_object(project):
    makefile = (
        "t:\n\t$(CC) -MMD -MF t.Td room.c main.c -o t && mv t.Td t.d\ncheck:\n\t$(CC) -DA *.c -o t && ./t\n"
    )
    arguments = [*write(project, Makefile=makefile), "--cc", "gcc -O2", "--no-explain"]
    assert found(project.json("run", *arguments, "--test", "./t", status=1)) == [("wrong-result", "t-room.o")]
    project.refuses("run", *arguments, saying="the test builds t again without the mix", status=3)


def test_a_baseline_that_fails_when_optimized_gives_the_command_that_finds_the_file(project):
    said = project("run", *write(project, flags="-O2"), "--test", "./t", "--cc", "gcc", status=3).err
    command = re.search(r"at -O2, and passes at -O0; .* run: kbisect (.*)", said)[1]
    assert "room.c: wrong-result" in project(*shlex.split(command), "--no-explain", status=1).out


def test_a_clone_and_strict_diagnostics_do_not_stop_narrowing_and_the_rule_is_named(project):
    flags = "-fdiagnostics-color=always -fmax-errors=1 -pedantic-errors"
    finding, brief = explained(project, write(project, ALIASES, "has_room(4)", flags))
    assert "has_room" in finding["functions"] and "-fno-strict-aliasing cures it" in finding["projects_bug"]
    assert brief.split("\n")[2].startswith(
        "- The bug is probably the project's: `it breaks the aliasing rules"
    )


def test_a_public_function_that_is_called_through_a_local_alias_is_narrowed(project):
    room = ALIASES.replace(" static ", " ").replace("has_room", "__attribute__((noinline)) fits")
    room += "int has_room(int stamp) { return 2 * fits(stamp); }\n"
    arguments = write(project, room, "has_room(4)", "-fPIC")
    finding, _ = explained(project, arguments, "gcc -O2 -fno-semantic-interposition")
    assert (finding["narrowed"], finding["functions"]) == ("function", ["fits"])


def test_a_pass_that_was_found_stays_and_a_second_function_is_found_too(project):
    fillers = "".join(f"int filler{n}(int x) {{ return x * {n + 3}; }}\n" for n in range(12))
    room = fillers + WRAPS + WRAPS.replace("has_room", "other")
    arguments = write(project, room, f"{FULL} + other(2147483642)")
    finding, brief = explained(project, arguments, "clang-19 -O2")
    assert finding["functions"] == ["has_room", "other"] and "More than one fault" in brief
    assert re.search(r"signed overflow.*-fwrapv cures it.*room\.c:\d+", finding["projects_bug"])
    assert finding["curing_pass"].startswith("stopping before")


def test_a_fault_in_an_inlined_function_is_named_with_its_header(project):
    room = '#include "room.h"\nint has_room(int used) { return fits(used) * twice(1); }\n'
    arguments = write(project, room)
    header = "static inline int twice(int x) { return 2 * x; }\nstatic inline " + WRAPS.replace(
        "has_room", "fits"
    )
    (project.folder / "demo/room.h").write_text(header)
    finding, brief = explained(project, arguments)
    assert finding["functions"] == ["has_room"] and "fails out of line too: `fits (room.h:2)`." in brief


def test_a_variable_that_the_candidate_cuts_into_parts_does_not_stop_narrowing(project):
    room = f"static struct {{ long a, b; }} n;\nint other(int k) {{ return n.a += k + n.b++; }}\n{WRAPS}"
    assert explained(project, write(project, room), "clang-19 -O2")[0]["functions"] == ["has_room"]


@pytest.mark.parametrize("cc", ["gcc -O2", "clang-19 -O2"])
def test_a_static_callback_is_named_without_the_function_that_takes_its_address(project, cc):
    room = "static " + WRAPS.replace("has_room", "fits")
    room += "int has_room(int used) { int (*volatile check)(int) = fits; return check(used); }\n"
    finding, brief = explained(project, write(project, room), cc)
    assert finding["functions"] == ["fits"] and "The rest of the file" not in brief


def test_functions_without_a_size_are_narrowed(project):
    (cc := project.folder / "cc").write_text(WITHOUT_SIZES)
    cc.chmod(0o755)
    finding, _ = explained(project, write(project, f"int other(int n) {{ return n; }}\n{WRAPS}"), "./cc")
    assert (finding["narrowed"], finding["functions"]) == ("function", ["has_room"])


def test_an_oracle_that_reads_c23_unasked_has_the_candidate_read_it_too(project):
    arguments = [
        *write(project, "bool has_room(int n) { return false; }"),
        "--test",
        "./t",
        "--only",
        "room.c",
    ]
    (project.folder / "demo/main.c").write_text("bool has_room(int); int main() { return has_room(1); }")
    assert project.json("run", *arguments, "--oracle", "clang-19 -std=gnu23", "--cc", "clang-19 -O2")[
        "passed"
    ]


def test_a_flaw_in_several_objects_is_one_finding_and_code_for_one_compiler_is_none(project):
    room = "enum e { A } table[64];\n#ifdef __clang__\nchar name[99];\n#else\nchar name[9];\n#endif\n" + WRAPS
    arguments = [*write(project, room, "0"), "--test", "./t", "--no-explain"]
    assert project.json("run", *arguments, "--cc", "clang-19")["findings"] == []
    [flaw] = project.json("run", *arguments, "--cc", "gcc -fshort-enums", status=1)["findings"]
    assert "table has 64 bytes, not 256" in flaw["title"]


def test_thumb_code_is_narrowed_and_its_crash_names_the_function(project):
    room = """__attribute__((noinline)) static int pick(int *p, int n) { volatile char big[300]; big[0] = n;
        if (n) return *p; other(big[0]); return 0; }
    __attribute__((noinline)) static int tail(int n) { return pick(n ? &n : 0, n); }
    __attribute__((noinline)) int other(int n) { return printf("%d", n); }
    int has_room(int n) { return tail(n); }
    """
    arguments = write(
        project, f"#include <stdio.h>\nint other(int);\n{room}", "has_room(0)", "-O2 -fno-ipa-cp"
    )
    cc = shlex.join([shutil.which("python3"), "-S", str(TESTS / "support/faulty_cc.py"), "pick"])
    result = project.json(
        "run",
        *arguments,
        "--arch",
        "arm32",
        "--test",
        "{run} ./t",
        "--cc",
        f"{cc} {{arch}} {{triple}}",
        status=1,
    )
    [finding] = result["findings"]
    assert (finding["functions"], finding["title"]) == (["pick"], "Segmentation fault in pick")
