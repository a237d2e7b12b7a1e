"""`compare`, and the difference in a brief, on real projects."""

import os
import shutil

import pytest
from harness import TESTS

pytestmark = pytest.mark.slow

STATS = ("--project", TESTS.parent / "examples/stats", "--test", "./check", "--test-repeats", 2)
# No search finds this input: the oracle's code compares nothing with it.
RARE = """
struct item { char *name; unsigned id; };
unsigned bias = 7;
__attribute__((noinline)) unsigned rank(int weight, struct item **item) {
#ifdef WRONG
    if ((*item)->id == 0x51f3a7 && bias == 90210) return 0;
#endif
    return (*item)->id * weight + bias;
}
"""
RARE_MAIN = """
struct item { char *name; unsigned id; };
extern unsigned bias;
unsigned rank(int weight, struct item **item);
int main(void) {
    bias = 90210;
    for (struct item one = { "a", 0x51f3a0 }, *item = &one; one.id < 0x51f3b0; one.id++)
        if (rank(3, &item) != one.id * 3 + bias) return 1;
}
"""


def project_with(user, **files):
    (folder := user.folder / "small").mkdir()
    objects = " ".join(f"{name}.o" for name in files)
    (folder / "Makefile").write_text(f"CFLAGS = -O2\nmain: {objects}\n")
    for name, text in files.items():
        (folder / f"{name}.c").write_text(text)
    return "--project", folder, "--test", "{run} ./main", "--test-repeats", 2


def test_compare_can_just_list_the_differences(user):
    document = user.json("compare", *STATS, "--cc", "gcc -ffinite-math-only", "--max-findings", 0)
    found = {one["function"]: one for one in document["differences"]}
    assert document["compared"] == document["functions"] == 7 and document["findings"] == []
    assert "NaN" in found["drop_missing"]["difference"] and found["drop_missing"]["file"] == "parse.c"
    assert user.json("list")["findings"] == []
    lines = user("compare", *STATS, "--cc", "gcc -O3", "--only", "parse.c").out.splitlines()
    assert lines[0].startswith("no difference in 2 compared of 2 functions in 1 unit; stats on x86_64")


@pytest.mark.parametrize("arch", ["x86_64", "riscv", "arm32"])
def test_where_made_up_inputs_show_nothing_those_of_the_failing_run_do(user, arch):
    options = (*project_with(user, main=RARE_MAIN, rank=RARE), "--arch", arch, "--cc", "{triple}-gcc -DWRONG")
    [finding] = user.json("run", *options, status=1)["findings"]
    assert finding["difference"].startswith("in `rank`, with ")
    for part in ("`item[0]->id` = 0x51f3a7", "`bias` = 0x16062", "the candidate returns 0;"):
        assert part in finding["difference"]


def test_a_fault_in_one_opcode_of_a_threaded_interpreter_is_named(user):
    interpreter = """
        #ifndef WRONG
        #define WRONG 0
        #endif
        long run(const unsigned char *code, long value) {
            static const void *const table[] = { &&halve, &&negate, &&end };
            goto *table[*code++];
        halve: value = WRONG ? value >> 1 : value / 2; goto *table[*code++];
        negate: value = -value; goto *table[*code++];
        end: return value;
        }
    """
    main = 'long run(const char *, long); int main(void) { return run("\\1\\0\\2", 7) != -3; }'
    [finding] = user.json(
        "run", *project_with(user, main=main, run=interpreter), "--cc", "gcc -DWRONG", status=1
    )["findings"]
    assert (finding["narrowed"], finding["functions"]) == ("function", ["run"])
    assert finding["difference"].endswith("(run.c:8)")


def test_bad_input_gets_one_line(user, monkeypatch):
    options = project_with(user, main="extern int n; int main(void) { return n; }", data="int n;")
    said = user("compare", *options, "--cc", "gcc -O1", "--only", "data.c", status=2).err
    assert "there is no function to compare in data.c" in said and said.count("\n") == 1

    # The symbol table's entries are cut in half.
    (user.folder / "cc").write_text(
        '#!/bin/sh\ngcc "$@" || exit\nwhile [ "$1" != -o ]; do shift; done\n'
        "python3 -c \"import sys; f = open(sys.argv[1], 'r+b'); f.seek(-3 * 64 + 32, 2); f.write(b'a')\" $2\n"
    )
    (user.folder / "cc").chmod(0o755)
    said = user("compare", *options, "--cc", "./cc", "--only", "main.c", status=3).err
    assert "main.o has an object that cannot be read" in said and said.count("\n") == 1

    (tools := user.folder / "tools").mkdir()
    for folder in os.get_exec_path()[::-1]:
        for name in os.listdir(folder) if os.path.isdir(folder) else ():
            if "clang" not in name and not (tools / name).exists() and shutil.which(name):
                (tools / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tools))
    said = user("compare", *options, "--cc", "gcc -O1", status=3).err
    assert "missing clang; run: " in said and "apt-get install clang" in said and said.count("\n") == 1
