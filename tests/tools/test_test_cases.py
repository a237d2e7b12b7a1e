"""Writing, proving and running test cases, with real compilers, QEMU and Unicorn."""

import subprocess
from contextlib import closing

import pytest
from harness import TESTS

from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided
from kbisect.explain.compare.connection import Connection
from kbisect.explain.testcase.checker import Checker
from kbisect.explain.testcase.compose import Draft
from kbisect.explain.testcase.errors import NoTestCase
from kbisect.explain.testcase.flags import NO_ALIASING
from kbisect.explain.testcase.prepare import prepared
from kbisect.explain.testcase.proof import Prover
from kbisect.explain.testcase.trial import Shown, Trial
from kbisect.model.arch import architecture
from kbisect.model.program import Program
from kbisect.settings.definition import Settings
from kbisect.wiring.compilers import get_candidate

pytestmark = pytest.mark.slow

BLANK = Program(unit="a.o", function="f", file_name="a.c", flags=["-O2", NO_ALIASING], source="")
# With the other sign for `char`, each of these goes wrong in its own way.
WAYS = {
    "result": "int f(char *p) { return p[2] >> 1; }",
    "struct": "struct two { char c; int n; }; struct two f(struct two a) { a.n = a.c; return a; }",
    "store": """struct in { unsigned a : 3, b : 12; }; struct s { struct s *next; char c; struct in in[2]; };
        void f(struct s *p) { p->next->in[1].b = p->c; }""",
    "no store": "extern int flag, table[]; static char c; void f(void) { if (c < 0 && table[3]) flag = 0; }",
    "argument": """int fflush(void *); void exit(int); int g(void);
        void f(char c) { if (g() == 3 && g() == 4 && fflush(0)) exit(c); }""",
    "handed": """struct s { long a; int b; }; void get(char *); void put(const struct s *);
        void f(void) { char c = 0; get(&c); struct s s = { 1, c }; put(&s); }""",
    "variadic": 'int say(const char *, ...); void f(char c) { say("%ld %d", 1L, c); }',
    "text": 'void say(const char *); void f(char c) { say(c < 0 ? "less" : "more"); }',
    "turn": "void one(void); void two(void); void f(char c) { if (c < 0) one(); else two(); }",
    "pointer": """struct s { int (*get)(int); char c; };
        int f(const struct s *p) { return p->get(1) ? p->get(p->c) : 0; }""",
    "container": "long *f(long *p) { return ((char *)p)[-24] < 0 ? p - 2 : p; }",
    "assertion": """static inline void need(int n) {
            extern void bad(void) __attribute__((__error__("not constant")));
            if (!__builtin_constant_p(n)) bad();
        }
        int f(char c) { need(1); return c; } extern typeof(f) f;""",
    "needless load": """struct s { struct s *next; int n; };
        int f(struct s *p, char c) { int n = p->next->next->n; return c == 1 ? n : c; }""",
    "index": "int *f(int *p, long n) { return n < -1 && (char)200 > 0 ? p : p + n; }",
    "own type": "extern enum state { UP, DOWN } now; int f(char c) { return now == DOWN ? c : 0; }",
    "old style": "char *f(p, n, q) char *q, p[]; { if (n) n++; { return p[n & 1] < 0 ? p : q; } }",
    "hang": "int f(volatile char *p) { while (*p > 127) ; return 1; }",
}


@pytest.fixture(scope="module")
def connection(cache):
    with closing(Connection(Cache.open(cache))) as one:
        yield one


def candidate(cache, flags, arch="x86_64"):
    gcc = architecture(arch).tool("gcc")
    return get_candidate(Settings(cc=f"{gcc} {flags}"), architecture(arch), (gcc,), Cache.open(cache))


def proven(compiler, text, connection):
    trial = Trial(compiler, "a.c", "f", prepared(text, "f", ["-O2"]), Shown("", {}), 10, True)
    shown = connection.call(trial)
    assert isinstance(shown, Shown) and shown.draft, shown
    return Prover(compiler).prove(shown.draft, BLANK, connection)


@pytest.mark.parametrize("way", WAYS)
def test_main_shows_each_kind_of_difference(cache, connection, way):
    program, standing = proven(candidate(cache, "-funsigned-char"), WAYS[way], connection)
    assert standing == "runs" and not program.main
    [wrong], [right] = (
        Checker(candidate(cache, flags)).check([program]) for flags in ("-funsigned-char", "")
    )
    assert (wrong.passed, right.passed) == (False, True)
    assert "expected" in wrong.said or way == "hang"


@pytest.mark.parametrize("arch", ["riscv", "arm64", "arm32", "i386"])
def test_on_each_arch(cache, connection, arch):
    flag = "-funsigned-char" if arch == "i386" else "-fsigned-char"
    assert proven(candidate(cache, flag, arch), WAYS["handed"], connection)[1] == "runs"


def test_a_bug_in_the_calling_convention_gets_its_main_from_the_oracle(cache, connection):
    text = "struct s { char a; long b; }; long f(struct s *p) { return p->b; }"
    program, standing = proven(candidate(cache, "-fpack-struct"), text, connection)
    assert standing == "runs" and "int main(" in program.main and "main(" not in program.source


def test_a_register_that_is_not_preserved(cache, connection):
    text = 'void f(void) { __asm__ volatile("xor %%r12, %%r12" ::: "r12"); }'
    program, standing = proven(candidate(cache, "-fcall-used-r12"), text, connection)
    assert standing == "runs" and "r12: expected 1234" in program.source + program.main


@pytest.mark.parametrize(("arch", "register"), [("x86_64", "rcx"), ("arm64", "x9"), ("riscv", "t3")])
def test_a_value_that_is_kept_in_a_register_which_the_callee_changes(cache, connection, arch, register):
    text = "long g(void); long f(long a, long b) { return g() * a + b; }"
    program, standing = proven(candidate(cache, f"-fcall-saved-{register}", arch), text, connection)
    assert standing == "runs" and f'__asm__("{register}")' in program.source + program.main


def test_privileged_code_stays_emulated(cache, connection):
    text = 'int f(char c) { __asm__ volatile("cli"); return c; }'
    assert proven(candidate(cache, "-funsigned-char"), text, connection)[1] == "emulated"


@pytest.mark.parametrize(
    ("arch", "body", "who"),
    [
        ("riscv", "char a[8] = {0}, *volatile p = a; n = p[n + 7];", "ASan"),
        ("arm32", "static char a[8]; char *volatile p = a; __builtin_memset(p, 0, n + 8);", "ASan"),
        ("x86_64", "volatile int a = 2147483647; a += n;", "UBSan"),
        ("x86_64", "volatile int a = n++ + n++;", "unsequenced"),
    ],
)
def test_undefined_behaviour_is_no_test_case(cache, connection, arch, body, who):
    code = f"int f(int n) {{ {body} return (char)-1 < 0; }}"
    main = f"int main(void) {{ return f(1) != {int(arch == 'x86_64')}; }}"
    compiler = candidate(cache, "-funsigned-char" if arch == "x86_64" else "-fsigned-char", arch)
    with pytest.raises(NoTestCase, match=who):
        Prover(compiler).prove(Draft(code + main, code, f"int f(int); {main}"), BLANK, connection)


@pytest.mark.parametrize(
    ("body", "error"),
    [("int raise(int); raise(9);", Undecided), ("for (volatile int a = 1; a;);", NoTestCase)],
)
def test_a_sound_build_that_is_killed_is_trouble_and_one_that_hangs_is_not(cache, connection, body, error):
    code, main = f"void f(void) {{ {body} }}", "int main(void) { f(); }"
    with pytest.raises(error):
        draft = Draft(code + main, code, f"void f(void); {main}")
        Prover(candidate(cache, "")).prove(draft, BLANK, connection)


def test_a_stored_test_case_reaches_nothing_and_cannot_run_for_ever(cache, tmp_path):
    bodies = {
        f'int creat(const char *, int); creat("{tmp_path}/made", 0600);'.replace(".", "_"): (
            None,
            "calls creat",
        ),
        "return *(volatile int *)0;": (False, "crashes"),
        "for (;;);": (False, "without end"),
        "static char big[1 << 30] = {1}; return *(volatile char *)big;": (None, "does not build"),
        "return 1 +;": (None, "does not build"),
    }
    programs = [BLANK.but(source=f"int main(void) {{ {body} }}") for body in bodies]
    for ran, (passed, said) in zip(
        Checker(candidate(cache, "")).check(programs), bodies.values(), strict=True
    ):
        assert ran.passed is passed and said in ran.said
    assert not [*tmp_path.iterdir()]


def test_from_a_difference_to_a_fix(user):
    (user.folder / "cc").write_text('#!/bin/sh\nexec gcc -ffinite-math-only "$@"\n')
    (user.folder / "cc").chmod(0o755)
    stats = ("--project", TESTS.parent / "examples/stats", "--test", "./check", "--test-repeats", 2)
    user.configure(cc="./cc", cc_files=["cc"], arch="x86_64")
    [finding] = user.json("compare", *stats, "--only", "parse.c", status=1)["findings"]
    assert (finding["kind"], finding["functions"]) == ("mismatch", ["drop_missing"])
    folder = user.bundle(finding) / "parse"
    assert len((folder / "test.c").read_text().splitlines()) < 30
    assert subprocess.run(["sh", folder / "test.sh"]).returncode == 1
    assert subprocess.run(f"CANDIDATE=gcc sh '{folder}/test.sh'", shell=True).returncode == 0
    by_hand = f"gcc -O2 -ffinite-math-only '{folder}/test.c' -o by-hand && ./by-hand"
    assert (
        "expected"
        in subprocess.run(by_hand, shell=True, cwd=user.folder, capture_output=True, text=True).stdout
    )
    assert "expected" in user("check", status=1).out
    assert user.json("reduce", finding["id"], *stats)["finished"]
    (user.folder / "cc").write_text('#!/bin/sh\nexec gcc "$@" -O1\n')
    assert f"passes {finding['id']}" in user("check").out
    assert f"fixed {finding['id']}" in user("recheck", *stats).out


def test_a_header_that_chooses_a_builtin_which_clang_lacks(user):
    (project := user.folder / "digits").mkdir()
    (project / "main.c").write_text("int f(char *); int main(void) { return f((char[]){0}); }")
    (project / "f.c").write_text(
        "#if __has_builtin(__builtin_isdigit)\n#define isdigit __builtin_isdigit\n"
        "#else\n#define isdigit(c) (c >= 48 && c < 58)\n#endif\n"
        "int f(char *p) { return isdigit((*p & 127)) ? 0 : *p; }"
    )
    build = ("--project", project, "--project-build", "$CC -O2 f.c main.c -o t", "--test", "./t")
    [finding] = user.json("compare", *build, "--cc", "gcc -funsigned-char", "--all", status=1)["findings"]
    assert (finding["functions"], finding["test_case"]) == (["f"], "runs")
