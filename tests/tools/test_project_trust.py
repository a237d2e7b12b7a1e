"""The ways to a wrong result on a project, each on a few lines of C with real tools."""

import os
import signal
import subprocess
import zipfile

import pytest
from harness import Project, git, processes_naming, wait_until

from kbisect.binary.disassembly import shapes
from kbisect.model.arch import architecture

pytestmark = pytest.mark.slow

SOUND, BROKEN = "gcc -O1", "gcc -O1 -funsigned-char"  # the second miscompiles SIGN
SIGN = "int negative(const char *p) { return *p < 0; }\n"
CHECK = """int negative(const char *), puts(const char *);
int main(void) { if (negative("\\x80")) return 0; %s }
"""
PLAIN = "CFLAGS = -O2\ncheck: check.o sign.o\n"
SHARED = (
    "CFLAGS = -O2 -fPIC\ncheck: check.o libsign.so\n\t$(CC) -o $@ check.o -L. -lsign\n"
    "libsign.so: sign.o\n\t$(CC) -shared -o $@ $^\n"
)
LINK = "check: check.o sign.o\n\t$(CC) -o $@ $^\n"
FILES = {"Makefile": PLAIN, "sign.c": SIGN, "check.c": CHECK % 'puts("failed: sign"); return 1;'}


class Small:
    """A project in which BROKEN fails the check, and only in sign.c."""

    def __init__(self, user, folder):
        self.user, self.folder = user, folder
        self.write(FILES)

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o755 if text.startswith("#!") else 0o644)
        return self

    def options(self, cc=BROKEN, test="./check"):
        return ["--project", self.folder, "--test", test, "--cc", cc, "--test-repeats", 1]

    def run(self, *more, status=1, explain=False, **options):
        flags = [] if explain else ["--no-explain"]
        return self.user.json("run", *self.options(**options), *flags, *more, status=status)

    def culprits(self, *more, **options):
        return sorted(source for one in self.run(*more, **options)["findings"] for source in one["sources"])

    def contents(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}


@pytest.fixture
def small(user, tmp_path):
    return Small(user, tmp_path / "small")


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


# Only the compiler differs.

VALUE = '#include "value.h"\nint NAME(void) { return VALUE; }\n'
SUM = "int f1(void), f2(void);\nint main(void) { return f1() != 1 || f2() != 2; }\n"
DEFINE, COMPILE = 'echo "#define VALUE $n" >', "{cc} -Ii -DNAME=f$n -c value.c -o $n.o"
TWO_COMPILES = {  # each runs with n=1, and then with n=2
    "a header is rewritten": f"{DEFINE}value.h; {COMPILE}",
    "one source is written twice": 'echo "int f$n(void) { return $n; }" >t.c; {cc} -c t.c -o $n.o',
    "CPATH is exported": f"mkdir -p $n; {DEFINE}$n/value.h; CPATH=$n {COMPILE}",
    "a later header hides one": f"mkdir -p i; rm -f value.h; {DEFINE}${{d-i}}/value.h; {COMPILE}; d=.",
}


@pytest.mark.parametrize("steps", TWO_COMPILES.values(), ids=TWO_COMPILES)
def test_the_candidate_compiles_the_text_that_the_oracle_compiled(small, steps):
    small.write({"value.c": VALUE, "check.c": SUM})
    build = f"for n in 1 2; do {steps}; done; {{cc}} -c check.c && {{cc}} -o check check.o 1.o 2.o"
    result = small.run("--project-build", build, cc=SOUND, status=0)
    assert (result["passed"], result["notices"]) == (3, [])


def test_the_users_own_include_path_does_not_reach_the_candidate(small, tmp_path, monkeypatch):
    small.write({"sign.c": f"#include <stddef.h>\n{SIGN}"})
    (tmp_path / "stddef.h").write_text("#error the wrong one\n")
    monkeypatch.setenv("CPATH", str(tmp_path))
    assert small.run(cc=SOUND, status=0)["passed"] == 2


@pytest.mark.parametrize(
    ("oracle", "use"), [("gcc", ""), ("clang-19", "-include-pch sign.h.gch")], ids=["gcc", "clang"]
)
def test_a_precompiled_header_is_compiled_by_the_candidate_too(small, oracle, use):
    header = "static inline int is_signed(void) { return (char)128 < 0; }\n"
    source = '#include "sign.h"\nint negative(const char *p) { return is_signed(); }\n'
    rules = (
        f"sign.o: sign.c sign.h.gch\n\t$(CC) {use} -c $<\nsign.h.gch: sign.h\n\t$(CC) -x c-header $< -o $@\n"
    )
    small.write({"sign.h": f"#pragma once\n{header}", "sign.c": source, "Makefile": LINK + rules})
    assert small.culprits("--oracle", oracle, cc=f"{oracle} -O1 -funsigned-char") == ["sign.c"]


@pytest.mark.parametrize("flags", ["-MMD -MQx -MT y -MP -MFx.d", "-Wp,-MD,x.d,-MT,x -DWHO=caf\udce9"])
def test_depfile_options_and_odd_bytes_change_nothing(small, flags):
    (small.folder / "Makefile").write_bytes(os.fsencode(f"CFLAGS = {flags}\ncheck: check.o sign\udce9.o\n"))
    (small.folder / "sign.c").rename(small.folder / "sign\udce9.c")
    assert [name[:4] for name in small.culprits(explain=True)] == ["sign"]


def test_a_routine_of_the_candidates_runtime_is_no_finding(small):
    small.write(
        {"sign.c": "int negative(const char *p) { volatile double d = 3; return (unsigned long)d; }\n"}
    )
    assert small.run(cc="tcc", status=0)["passed"] == 2


def test_tools_run_in_one_language(small, tmp_path, monkeypatch):
    monkeypatch.setenv("LANGUAGE", "fr")
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    cc = script(tmp_path / "cc", f'[ "$LANGUAGE" != fr ] && exec {BROKEN} "$@"')
    [finding] = small.run(cc=cc, explain=True)["findings"]
    assert (finding["kind"], finding["functions"]) == ("wrong-result", ["negative"])


def test_a_lock_that_a_crash_leaves_accuses_no_sound_unit(small, tmp_path):
    test = f"mkdir {tmp_path}/lock && ./check && rmdir {tmp_path}/lock"
    assert "now fail too" in small.run("-j", 1, test=test, status=3)["error"]
    assert small.user.states() == {}


# Passed means loaded.

DLOPEN = """#include <dlfcn.h>
int main(void) {
    int (*negative)(const char *) = dlsym(dlopen("./libsign.so", RTLD_NOW), "negative");
    return !negative("\\x80");
}
"""
LOADED = {
    "static": ({"Makefile": f"LDFLAGS = -static\n{PLAIN}"}, "./check", "x86_64"),
    "static under QEMU": ({"Makefile": f"LDFLAGS = -static\n{PLAIN}"}, "{run} ./check", "riscv"),
    "with no variables": ({}, "env -i ./check", "x86_64"),
    "stripped and copied": ({}, "strip -o $TMPDIR/copy check && $TMPDIR/copy", "x86_64"),
    "by dlopen": ({"Makefile": SHARED, "check.c": DLOPEN}, "./check", "x86_64"),
    "from Python": (
        {},
        "python3 -c 'import subprocess; subprocess.run([\"./check\"], env={}, check=True)'",
        "x86_64",
    ),
}


@pytest.mark.parametrize(("files", "test", "arch"), LOADED.values(), ids=LOADED)
def test_a_program_is_seen_to_run(small, files, test, arch):
    small.write({"sign.c": SIGN.replace("*p < 0", "(signed char)*p < 0"), **files})
    result = small.run("--arch", arch, cc="{triple}-gcc -O0", test=test, status=0)
    assert (result["passed"], result["not_tested"], result["notices"]) == (2, [], [])


UNTESTED = {
    "its own CC": "sign.o: sign.c\n\tgcc -c $<\n",
    "a whole path and no variables": "sign.o: sign.c\n\tenv -i PATH=/usr/bin /usr/bin/gcc -c $<\n",
    "by way of assembly": "sign.o: sign.c\n\t$(CC) -S $< && as -o $@ sign.s\n",
    "C++": "sign.o: sign.cc\n\tg++ -c $<\n",
}


@pytest.mark.parametrize("rule", UNTESTED.values(), ids=UNTESTED)
def test_code_that_only_the_oracle_built_is_named_in_the_total(small, rule):
    small.write({"Makefile": LINK + rule, "sign.cc": f'extern "C" {SIGN}'})
    total = small.user("run", *small.options()).out.splitlines()[-2]
    assert "built and not tested: sign." in total


def test_a_test_of_another_copy_or_of_nothing_is_not_clean(small, tmp_path):
    small.write({"Makefile": SHARED})
    subprocess.run(["gcc", "-shared", "-o", tmp_path / "libsign.so", small.folder / "sign.c"], check=True)
    assert "in place of" in small.run(test=f"LD_LIBRARY_PATH={tmp_path} ./check", status=2)["error"]
    assert not small.run(test="true", status=3)["tested"]


def test_other_output_is_told_and_same_output_makes_it_a_finding(small):
    small.write({"check.c": CHECK % 'puts("FAILED"); return 0;'})
    test = "./check; echo done in $PWD"
    assert 'it prints "FAILED"' in small.run(test=test, status=0)["notices"][0]
    assert small.culprits("--same-output", test=test) == ["sign.c"]
    assert small.user.json("recheck", status=1)["findings"][0]["result"] == "failing"
    assert small.run(test="./check >/dev/null; echo $$", status=0)["notices"] == []


# What the mix causes is a finding.


@pytest.mark.parametrize("words", ["out of memory", "No space left on device", "ld: Killed"])
def test_a_check_may_say_what_a_machine_in_trouble_says(small, words):
    small.write({"check.c": CHECK % f'puts("{words}"); return 1;'})
    assert small.culprits("--project-build", "make && ./check") == ["sign.c"]


@pytest.mark.parametrize("pause", [":", "sleep 0.01"])
def test_an_endless_loop_of_short_programs_is_a_hang(small, pause):
    result = small.run("--only", "sign.c", "--test-repeats", 1, test=f"until ./check; do {pause}; done")
    assert [one["kind"] for one in result["findings"]] == ["hang"]


# Only a changed compiler fixes a finding.


@pytest.mark.parametrize(
    "edit",
    [
        {"Makefile": f"{PLAIN}sign.o: CFLAGS += -fsigned-char\n"},
        {"run.sh": "#!/bin/sh\n./check || true\n"},
        {"data.txt": "skip\n"},
    ],
    ids=["flags", "script", "data"],
)
def test_an_edit_fixes_nothing_and_strands_nothing(small, tmp_path, edit):
    run = "#!/bin/sh\n./check || grep -q skip data.txt\n"
    small.write({"run.sh": run, "data.txt": "\n", "all.sh": "#!/bin/sh\n./run.sh\n"})
    cc = script(tmp_path / "cc", 'exec gcc -funsigned-char "$@" -O1')
    small.run(cc=cc, test="./all.sh")
    small.write(edit)
    assert small.user.json("recheck", status=1)["findings"][0]["state"] == "open"
    script(tmp_path / "cc", 'exec gcc "$@" -O1')
    assert len(small.user.json("nightly", *small.options(cc, "./all.sh"))["fixed"]) == 1


def test_a_comment_is_no_new_version(small):
    before = small.run()["context"]["version"]
    small.write({"check.c": f"/* a comment */\n{FILES['check.c']}", "Makefile": f"# one more\n{PLAIN}"})
    assert small.run()["context"]["version"] == before


@pytest.mark.parametrize("start", ["setsid", "env -i setsid"])
def test_no_process_of_a_test_outlives_a_killed_kbisect(small, tmp_path, start):
    name = f": {tmp_path}/server"
    test = f'{start} /bin/sh -c "/bin/sleep 600; $(cat name.txt)" & sleep 600'
    small.write({"name.txt": name})
    child = Project(small.user.folder, small.user.cache).start("run", *small.options(test=test))
    wait_until(lambda: processes_naming(name))
    child.send_signal(signal.SIGKILL)
    child.communicate()
    assert wait_until(lambda: not processes_naming(name), 60)


# Nothing of an earlier bug outlives its fix.


@pytest.mark.parametrize(
    "checks",
    [
        'if (!bit()) return puts("failed: 1"); if (!sign()) return puts("failed: 2");',
        "assert(bit()); assert(sign());",
    ],
    ids=["messages", "assertions"],
)
def test_blame_does_not_call_an_earlier_bugs_commit_proven(small, checks):
    functions = "int sign(void) { return (char)128 < 0; }\n"
    functions += "int bit(void) { struct { int f : 1; } s = {-1}; return s.f < 0; }\n"
    main = "#include <assert.h>\n#include <stdio.h>\nint sign(void), bit(void);\n"
    small.write({"sign.c": functions, "check.c": f"{main}int main(void) {{ {checks} }}\n"})
    user, commits = small.user, []
    user.configure(arch="x86_64", cc="./cc", repo=".", build="true", no_explain=True)
    git(user.folder, "init")
    for flags in ("", "-funsigned-char", "-funsigned-char -funsigned-bitfields", "-funsigned-bitfields"):
        git(user.folder, "add", script(user.folder / "cc", f'exec gcc "$@" -O1 -w {flags}'))
        git(user.folder, "commit", "-m", f"With {flags}")
        commits.append(git(user.folder, "rev-parse", "HEAD"))
    [finding] = small.run(cc="./cc")["findings"]
    blame = user.json("blame", finding["id"], "--good", commits[0])
    assert (blame["commit"], blame["untestable"]) == (commits[2], [commits[1]])


# One bug has one owner, and two bugs never share a cause.


def test_one_function_of_a_file_that_is_built_twice_is_one_cause(small):
    rules = "all: check other\ncheck: check.o sign.o\nother: check.o pic.o\n\t$(CC) -o $@ $^\n"
    rules += "pic.o: sign.c\n\t$(CC) -fPIC -c -o $@ $<\n"
    small.write({"Makefile": rules, "sign.c": "int calls;\n" + SIGN.replace("return", "calls++; return")})
    result = small.run(test="./check && ./other", explain=True)
    assert (len(result["findings"]), result["causes"]) == (2, 1)


DATA = {
    "literal": "const char *title(int n) { return %s; }",
    "table": "const char *title(int n) { static const char *const all[] = {%s, 0, 0}; return all[n]; }",
}


@pytest.mark.parametrize("arch", ["x86_64", "arm64", "i386"])
@pytest.mark.parametrize("function", DATA.values(), ids=DATA)
def test_the_same_instructions_with_other_data_are_other_evidence(tmp_path, arch, function):
    def shape(literal, before=""):
        gcc, path = architecture(arch).tool("gcc"), tmp_path / "unit.o"
        text = f"{before}\n{function % literal}"
        subprocess.run([gcc, "-O1", "-c", "-o", path, "-xc", "-"], input=text, text=True, check=True)
        return shapes(architecture(arch), path, ["title"], named=True)

    assert shape('"one"') == shape('"one"') != shape('"two"')
    if arch == "x86_64":
        assert shape('"one"') == shape('"one"', 'const char *other(void) { return "else"; }')


# The user's tree, disk and secrets.


@pytest.mark.parametrize("way", ["a script", "a link"])
def test_nothing_writes_to_the_users_folder(small, tmp_path, way):
    (tmp_path / "alias").symlink_to(small.folder)
    small.write({"top.sh": f"echo x >{small.folder}/written\n"})
    test = {
        "a script": "sh top.sh",
        "a link": f"echo x >{tmp_path}/alias/written",
    }[way]
    before = small.contents()
    small.user.run("run", *small.options(test=f"{test}; ./check"))
    assert small.contents() == before


@pytest.mark.parametrize("place", ["big", "$TMPDIR/big", "deep/er/big; chmod 0 deep"])
def test_what_a_test_wrote_does_not_stay_in_the_cache(small, place):
    small.run(test=f"./check || {{ mkdir -p deep/er; head -c 3000000 /dev/zero >{place}; exit 1; }}")
    assert list(small.user.cache.rglob("big")) == []


def test_secrets_reach_neither_logs_nor_the_board(small, tmp_path, monkeypatch):
    git(tmp_path, "init", "--bare", "board.git")
    small.user.configure(arch="x86_64", board=str(tmp_path / "board.git"))
    cc, test = (
        f"env LICENSE=hunter21 {BROKEN}",
        'export DB_PASSWORD=hunter22; echo "error: $DB_PASSWORD"; ./check',
    )
    [finding] = small.run(cc=cc, test=test, explain=True)["findings"]
    small.user("nightly", *small.options(cc, test), status=1)
    state = small.user.folder / ".kbisect"
    written = [path.read_text() for path in (*state.glob("runs/*/*"), *state.glob("report/*"))]
    assert "hunter2" not in "".join([*written, git(tmp_path / "board.git", "log", "-p", "--all")])
    assert small.user.json("recheck", finding["id"], *small.options(cc, test), status=1)


def test_a_zip_is_a_source(small, tmp_path):
    with zipfile.ZipFile(tmp_path / "small-1.0.ZIP", "w") as archive:
        for name, text in FILES.items():
            archive.writestr(f"small-1.0/{name}", text)
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr("../outside", "")
    small.folder = tmp_path / "small-1.0.ZIP"
    assert small.run()["findings"][0]["subject"] == "small"
    small.folder = tmp_path / "bad.zip"
    assert "outside" in small.run(status=2)["error"]
