"""Structs that two real compilers lay out differently."""

import subprocess

import pytest

from kbisect.compiler.structs import Structs

TRIPLE = "x86_64-linux-gnu"
AWKWARD = """
typedef struct { char a; long b; } unnamed_t;
struct outer {
    char first, second;
    unsigned few : 3;
    int after_bits;
    union { short narrow; struct { char x; long y; }; };
    struct { char z; int w __attribute__((aligned(2 * sizeof(long)))); } inner;
    unnamed_t several[2];
    char rest[];
};
struct __attribute__((packed)) tight { char a; int b; };
struct noted { int packed; int a __attribute__((unused, aligned(8))) __attribute__((unused)); };
struct never_defined;
const char *text(void) { struct local { int a; }; return '}' ? "}" : "{"; }
const unnamed_t positional = {1, 2};
"""


def compiled(path, text, *flags):
    subprocess.run(["gcc", *flags, "-xc", "-", "-c", "-o", path], input=text, text=True, check=True)
    return path


def asked(structs, folder, *flags, padded_to=()):
    return structs.answers(compiled(folder / "a.o", structs.offsets_table_source(dict(padded_to)), *flags))


def test_gcc_answers_as_libclang_expects_and_odd_members_have_their_form(tmp_path):
    structs = Structs(AWKWARD.encode(), TRIPLE, tmp_path)
    expected = {name: one.expected for name, one in structs.by_name.items()}
    assert asked(structs, tmp_path, "-Werror=return-type") == expected
    assert set(structs.by_name) == {"unnamed_t", "struct outer", "struct tight", "struct noted"}
    outer = structs.by_name["struct outer"]
    assert outer.holds == {"unnamed_t"}
    assert {one.name: one.form for one in outer.members if one.form} == {
        "after_bits": "bit-fields",
        "inner.w": "aligned(n*sizeof(n))",
    }
    assert structs.by_name["struct tight"].members[1].form == "packed"
    assert [one.form for one in structs.by_name["struct noted"].members] == ["", "aligned(n)", ""]


def test_padding_undoes_a_tighter_layout_and_leaves_initializers_alone(tmp_path):
    structs = Structs(AWKWARD.encode(), TRIPLE, tmp_path)
    right = asked(structs, tmp_path)
    assert asked(structs, tmp_path, "-fpack-struct") != right
    assert asked(structs, tmp_path, "-fpack-struct", padded_to=right) == right
    padded = compiled(tmp_path / "b.o", structs.text(right), "-fpack-struct")
    assert bytes([1, *[0] * 7, 2, *[0] * 7]) in padded.read_bytes()


HEADER = """
struct one { char a; int b __attribute__((aligned(16))); };
struct two { long a; char b __attribute__((aligned(32))); };
struct holder { struct one first; int last; };
struct flags { char a : 2; int b : 2; char c; };
struct tagged { char a; enum { ONE = 1 } kind; struct one unused; };
struct wide { char a; long double real; };
extern struct holder holder; extern struct two two; extern struct flags flags;
extern struct tagged tagged; extern struct wide wide;
"""
SOURCES = {
    "a": "int a(void) { return holder.last == 3; }",
    "b": "int b(void) { return two.b == 5; }",
    "c": "int c(void) { return flags.c == 6; }",
    "d": "int d(void) { return !__FINITE_MATH_ONLY__; }",
    "e": "int e(void) { return tagged.kind == ONE; }",
    "f": "int f(void) { return (char *)&wide.real - &wide.a == 16; }",
    "main": "struct holder holder = {{1, 2}, 3}; struct two two = {4, 5}; struct flags flags = {1, 1, 6};\n"
    "struct tagged tagged = {7, ONE}; struct wide wide;\n"
    "int a(void), b(void), c(void), d(void), e(void), f(void);\n"
    "int main(void) { return !a() ? 1 : !b() ? 2 : !c() ? 3 : !d() ? 4 : !e() ? 5 : !f() ? 6 : 0; }",
}


@pytest.mark.slow
def test_files_that_one_wrong_layout_breaks_are_one_cause_and_a_harmless_one_joins_nothing(user):
    source = user.folder / "shapes"
    source.mkdir()
    for name, text in SOURCES.items():
        (source / f"{name}.c").write_text(HEADER + text)
    (source / "Makefile").write_text(f"main: {' '.join(f'{name}.o' for name in SOURCES)}")
    cc = "gcc -fpack-struct=8 -mms-bitfields -ffinite-math-only -fshort-enums"
    findings = user.json(
        *("run", "--project", source, "--test", "./main", "--cc", cc, "--only", "[a-f].c"),
        *("--test-repeats", 2, "--no-explain"),
        status=1,
    )["findings"]
    by_file = {one["units"][0][0]: one for one in findings}
    causes = {name: one["cause"] for name, one in by_file.items()}
    assert causes["a"] == causes["b"] and len(set(causes.values())) == 5
    assert "a wrong layout at aligned(n), as in struct " in by_file["a"]["cause_evidence"]
    brief = (user.folder / ".kbisect/findings" / by_file["c"]["id"] / "brief.md").read_text()
    assert "struct flags, which has c at 8, not 1; padded likewise, the oracle's object fails" in brief
    brief = (user.folder / ".kbisect/findings" / by_file["f"]["id"] / "brief.md").read_text()
    assert "a wrong layout of struct wide, which has real at 8, not 16" in brief
    brief = (user.folder / ".kbisect/findings" / by_file["d"]["id"] / "brief.md").read_text()
    assert "layout" not in brief
