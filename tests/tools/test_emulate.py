"""Real objects of all five arches, compared on Unicorn."""

import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from harness import OLDEST_CLANG, TESTS

from kbisect.base.cache import Cache
from kbisect.base.errors import MissingTool
from kbisect.compiler import references
from kbisect.compiler.candidate import Candidate
from kbisect.compiler.profile import choose_profile
from kbisect.explain.compare import connection
from kbisect.explain.compare.comparer import Comparer, Task
from kbisect.model.arch import arch_names, architecture
from kbisect.model.unit import Command

SOURCE = (TESTS / "support/emulated.c").read_text()
FAULTS = {
    "copy": r"`len` = -\d+, the candidate (calls `memcpy\(.*|crashes|runs on.*); GCC and Clang return -22",
    "magic": r"with `file->next->flags` = 0xfeedbeef, the candidate returns 2; GCC and Clang return 1",
    "release": r"the candidate leaves `file->count` unchanged; GCC and Clang set it to -1",
    "indirect": r"calls `file->ops->read` with 11 as its second argument; GCC and Clang pass 10",
    "half": r"with `x` = NaN, the candidate returns 0.0; GCC and Clang return NaN",
    "flip": r"`p\.[xy]` = .* calls `draw` with .* as `\.y` of its first argument",
    "widen": r"`n` = -1, the candidate returns 4294967295 as `\.c` of its result; GCC and Clang return -1",
    "say": r"with `n` = 1, the candidate calls `report` with -1 as its fourth argument; GCC and Clang pass 1",
    "send": r"calls `submit` with `p->size` = 1, where `p` is its first argument; GCC and Clang pass 0",
    "receive": r"`fetch\(\.\.\.\)\.argument1->size` = 101.* the candidate returns 0; GCC and Clang return 1",
    "over": r"`calls` = .*`limit` = .* the candidate returns 1; GCC and Clang return 0",
    "check": r"with `n` = 900, the candidate traps; GCC and Clang return",
    "spin": r"with `n\[0\]` = 5, the candidate runs on without end; GCC and Clang return",
    "sum": r"with `argument3` = 1, the candidate returns 0; GCC and Clang return 1",
    "opcode": r"with `code` = 0x2bc00.* the candidate returns 9; GCC and Clang return 0",
    "scale": r"with `n` = 1, the candidate returns 4; GCC and Clang return 3",
}


class Bench:
    def __init__(self, folder, cache):
        self.folder, self.cache = folder, cache

    def comparer(self, arch_name, source, cc, flags):
        arch = architecture(arch_name)
        (self.folder / "unit.c").write_text(source)
        words, oracle = tuple(arch.expand(cc).split()), (arch.tool("gcc"),)
        candidate = Candidate(words, choose_profile(None, words), arch, oracle, (), 60, self.cache)
        command = Command("unit.o", self.folder, ["-O2", *flags], "unit.c", kept_at=self.folder / "oracle.o")
        subprocess.run(
            [*oracle, *command.flags, "-w", "-c", "unit.c", "-o", "oracle.o"], cwd=self.folder, check=True
        )
        subject = SimpleNamespace(
            key=[arch_name, source, flags], source=self.folder, command=lambda unit: command
        )
        return Comparer(subject, candidate.identified()), candidate.compile(command).object

    def __call__(self, arch, source=SOURCE, cc="{triple}-gcc -DWRONG", flags=(), seed=0):
        comparer, content = self.comparer(arch, source, cc, flags)
        [results] = comparer.compare([Task("unit.o", content, comparer.candidate)], seed)
        return {one.function: one for one in results}


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return Cache.open(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def compare(tmp_path, shared_cache):
    (tmp_path / "my unit").mkdir()
    return Bench(tmp_path / "my unit", shared_cache)


def differences(results):
    return {name: one.difference.words for name, one in results.items() if one.difference}


@pytest.mark.slow
@pytest.mark.parametrize("arch", arch_names())
def test_each_fault_is_put_in_words_and_nothing_that_c_leaves_open(compare, arch):
    results = compare(arch)
    found = differences(results)
    assert found.keys() ^ FAULTS.keys() == set(), results
    assert {name: words for name, words in found.items() if not re.search(FAULTS[name], words)} == {}
    magic = results["magic"].difference
    assert (magic.file, magic.source) == (
        "unit.c",
        SOURCE.splitlines()[magic.line - 1],
    ) and "magic" in magic.source
    assert magic.candidate_code and magic.oracle_code
    may_have_no_sound_input = {"forever", "constant", "padded", "distance"}
    assert {name for name, one in results.items() if one.why_not} <= may_have_no_sound_input


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["x86_64", "arm32"])
def test_another_sound_compiler_differs_nowhere(compare, arch):
    results = compare(arch, cc=f"{OLDEST_CLANG} -O3")
    assert differences(results) == {} and sum(one.inputs for one in results.values()) > 500


def test_the_branch_that_went_wrong_is_shown_with_its_operands(compare):
    source = "int a(void), b(void); int f(int x, int y) { return LESS(x, y + 1) ? a() : b(); }"
    rule = "#ifdef WRONG\n#define LESS(x, y) (unsigned)x < y\n#else\n#define LESS(x, y) x < y\n#endif\n"
    difference = compare("riscv", rule + source)["f"].difference
    assert re.fullmatch(r"with .*, the candidate calls `[ab]`; GCC and Clang call `[ab]`", difference.words)
    assert re.match(r"b(ge|lt)u .*here the builds part", difference.candidate_code[-1])
    assert re.match(r"b(ge|lt) .*here the builds part", difference.oracle_code[-1])
    assert re.match("addi?w a1,a1,1", difference.candidate_code[0])


@pytest.mark.parametrize("arch", ["arm64", "i386"])
def test_an_overrun_that_harms_only_the_candidates_frame_is_no_difference(compare, arch):
    source = """
        #ifdef WRONG
        #define FRAME struct { volatile int near; char to[64]; } s; char *to = s.to; s.near = -1
        #define NEAR s.near
        #else
        #define FRAME char to[64]
        #define NEAR -1
        #endif
        unsigned fetch(void *);
        #define CLEAR(limit) FRAME; unsigned left = fetch(to); if (left != limit && left > 8) return 0; \\
            __builtin_memset(to + 64 - left, 0, left); fetch(to)
        int beyond(void) { CLEAR(65); return NEAR; }
        int within(void) { CLEAR(64); return NEAR + (left == 64) * (int)sizeof to; }
    """
    assert differences(compare(arch, source)).keys() == {"within"}


def test_the_abi_is_checked_too(compare):
    source = """
        #ifdef WRONG
        long narrow(long n) { return n & 0xffffffff; }
        void keep(void) { __asm__ volatile("li s3, 1"); }
        #else
        int narrow(long n) { return n; }
        void keep(void) {}
        #endif
    """
    found = differences(compare("riscv", source))
    assert "returns 0xffffffff (zero-extended, where the ABI has it sign-extended)" in found["narrow"]
    assert found["keep"] == "the candidate returns with `s3` changed; GCC and Clang preserve it"


@pytest.mark.parametrize("callee", ["made_up", "strlen"])
def test_a_register_that_is_lost_across_a_call_is_named(compare, callee):
    source = f"unsigned long {callee}(const char *); long f(char *s, long a) {{ return {callee}(s) * a; }}"
    difference = compare("arm64", source, cc="{triple}-gcc -fcall-saved-x2")["f"].difference
    assert difference.kind == "a register lost across a call"
    assert difference.words.endswith("the candidate keeps a value in `x2` across a call, which may change it")


def test_a_store_of_only_a_part_names_the_byte(compare):
    source = """
        #ifndef WRONG
        #define WRONG 0
        #endif
        long *fetch(void);
        void clear(void) { __builtin_memset((char *)fetch() + 4 * WRONG, 0, 8 - 4 * WRONG); }
    """
    assert re.search("leaves byte 0 of .* unchanged; GCC", differences(compare("x86_64", source))["clear"])


def test_per_cpu_variables_static_keys_and_alternatives_run(compare):
    source = r"""
        #ifndef WRONG
        #define WRONG 0
        #endif
        extern int counter; extern struct { long on; } key; void trace(int);
        void count(void) { __asm__("addl %1, %%gs:%0" : "+m"(counter) : "i"(1 + WRONG)); }
        void traced(void) {
            __asm__ goto("1: nop\n.pushsection __jump_table,\"aw\"\n.long 1b - ., %l1 - .\n.quad %c0 - .\n"
                         ".popsection" : : "i"(&key) : : on);
            return;
        on: trace(WRONG);
        }
        int patched(int n) {
            __asm__("1: incl %0\n.pushsection .altinstr_replacement,\"ax\"\n2: decl %0\n.popsection\n"
                    ".pushsection .altinstructions,\"a\"\n.long 1b - ., 2b - .\n.popsection" : "+r"(n));
            return n ^ WRONG;
        }
    """
    found = differences(compare("x86_64", source, flags=["-fno-pic"]))
    assert "`counter` to 2; GCC and Clang set it to 1" in found["count"]
    assert found["traced"].startswith("with `the static key key` = 1, the candidate calls `trace` with 1")
    assert "returns 0; GCC and Clang return 1" in found["patched"]


def test_an_instruction_that_unicorn_lacks_accuses_nobody(compare):
    [result] = compare(
        "x86_64", "double f(double x) { return x * x + 1; }", cc="gcc -mfma -mavx512f"
    ).values()
    assert not result.difference and result.lacked.startswith("vfmadd") and "lacks" in result.why_not


def test_nor_does_one_that_it_takes_for_another(compare):
    source = "double f(double x, double y, double z) { return (y - z) * (x + y) / z; }"
    [result] = compare("x86_64", source, cc="gcc -mavx").values()
    assert not result.difference and result.lacked.startswith("v") and result.why_not


@pytest.mark.parametrize(
    ("arch", "read"),
    [
        ("x86_64", '"rdtsc" : "=a"(now) :: "rdx"'),
        ("arm64", '"mrs %0, cntvct_el0" : "=r"(now)'),
        ("arm32", '"mrrc p15, 1, %0, ip, c14" : "=r"(now) :: "ip"'),
        ("riscv", '"rdcycle %0" : "=r"(now)'),
    ],
)
def test_nor_does_the_hosts_clock(compare, arch, read):
    # On a real clock, either build may be the one that is late.
    source = f"int is_late(void) {{ long now; asm volatile({read}); return WRONG && now; }}"
    source = "#ifndef WRONG\n#define WRONG 0\n#endif\n" + source
    [result] = compare(arch, source).values()
    assert not result.difference and result.lacked


def test_a_call_through_a_pointer_of_uncertain_type_has_no_unused_register_compared(compare):
    source = """
        struct block { int (*call)(long, long, long); long priority; };
        struct handler { struct block block; int (*run)(long); };
        union either { int (*three)(long, long, long); int (*one)(long); };
        #ifdef WRONG
        #define CALL(pointer) ((int (*)(long, long, long))(pointer))(1, second, 77)
        #else
        #define CALL(pointer) (pointer)(1)
        #endif
        int notify(struct block *block, long second, long third) {
            return CALL(((struct handler *)block)->run);
        }
        int choose(union either *either, long second, long third) { return CALL(either->one); }"""
    results = compare("arm64", source)
    assert not differences(results) and not any(one.why_not for one in results.values())


def test_a_return_address_that_inlining_repeats_is_no_difference(compare):
    source = """
        #ifdef WRONG
        #define INLINING always_inline
        #else
        #define INLINING noinline
        #endif
        void *caller; void report(void);
        static inline __attribute__((INLINING)) void note(void) {
            caller = __builtin_return_address(0);
            report();
        }
        void twice(void) { note(); note(); report(); }"""
    result = compare("x86_64", source)["twice"]
    assert not result.difference and not result.why_not


def test_a_pointer_to_one_kind_of_pointer_may_not_lead_to_another_kind(compare):
    source = """
        struct state { void (*callback)(void); char **table; };
        int overlaps(struct state *state) {
        #ifndef WRONG
            if ((void *)state->table == state) return 1;
        #endif
            return 0;
        }"""
    assert not differences(compare("x86_64", source))


def test_a_headers_path_is_no_difference(compare):
    (compare.folder / "util.h").write_text(
        "void fail(const char *); static inline void check(void) { fail(__FILE__); }"
    )
    results = compare("riscv", '#include "util.h"\nvoid f(void) { check(); }')
    assert not results["f"].difference and not results["f"].why_not


def test_a_result_does_not_outlive_a_change_of_callee(compare):
    source = """
        #ifndef CALLEE
        #define CALLEE one
        #endif
        __attribute__((noipa, used)) static int one(void) { return 1; }
        __attribute__((noipa, used)) static int two(void) { return 2; }
        int f(void) { return CALLEE() + 1; }
    """
    found = [differences(compare("x86_64", source, cc=f"gcc -DCALLEE={name}")) for name in ("one", "two")]
    assert found == [{}, {"f": "the candidate returns 3; GCC and Clang return 2"}]


def test_a_static_that_is_fitted_to_its_callers_is_no_difference(compare):
    source = """
        void use(int); static int never_set __attribute__((section(".data.own"))) = 3;
        __attribute__((noinline)) static void fitted(int unused, int n) { use(n == 7 ? never_set : n); }
        void f(void) { fitted(1, 7); }
    """
    results = compare("arm64", source, cc="clang-19")
    assert differences(results) == {} and not any(one.why_not for one in results.values())


def test_a_compiler_that_gives_no_sizes_and_keeps_literals_among_its_variables(compare, tmp_path):
    (tmp_path / "young").write_text(
        """#!/bin/sh
        for word; do [ "$last" = -o ] && output=$word; last=$word; done
        gcc "$@" -S && sed -e /\\.size/d -e 's/\\.section.\\.rodata.*/.data/' "$output" | as -o "$output.new"
        mv "$output.new" "$output"
        """
    )
    (tmp_path / "young").chmod(0o755)
    source = """
        int say(const char *, ...);
        void right(int n) { say("%d", n); }
        void wrong(char c) { say("%d", c); }
    """
    results = compare("x86_64", source, cc=f"{tmp_path}/young -funsigned-char")
    assert [*differences(results)] == ["wrong"] and not results["right"].why_not


def test_a_crash_of_the_emulator_loses_one_function(compare, monkeypatch):
    crashing = (
        "import os; from kbisect.explain.compare import one_unit, worker\n"
        "real = one_unit.Comparison.compare\n"
        "one_unit.Comparison.compare = lambda *given: os.abort() if given[1] == 'b' else real(*given)\n"
        "worker.main()"
    )
    monkeypatch.setattr(connection, "WORKER", (sys.executable, "-c", crashing))
    source = "".join(f"int {name}(int n) {{ return n ^ {number}; }}" for number, name in enumerate("abc"))
    assert [one.why_not for one in compare("riscv", source).values()] == ["", connection.CRASHED, ""]
    monkeypatch.undo()
    assert not compare("riscv", source)["b"].why_not


def test_only_the_functions_whose_code_changed_run_again(compare, monkeypatch):
    source = """
        #ifndef N
        #define N 1
        #endif
        __attribute__((noinline)) int leaf(int n) { return n ^ N; }
        int caller(int n) { return leaf(n) + 1; }
        int other(int n) { return n >> 2; }
    """
    asked, real = [], connection.Connection.compare
    monkeypatch.setattr(
        connection.Connection, "compare", lambda own, one: asked.append(one.functions) or real(own, one)
    )
    runs = [differences(compare("riscv", source, cc=f"{{triple}}-gcc -DN={n}")) for n in (2, 2, 1)]
    assert asked == [["caller", "leaf", "other"], [], ["caller", "leaf"]]
    assert list(runs[0]) == ["leaf"] and runs[1] == runs[0] and runs[2] == {}


def test_without_clang_it_says_what_to_install(compare, monkeypatch):
    monkeypatch.setattr(references, "find_clang", lambda: "no-such-clang")
    with pytest.raises(MissingTool, match="apt-get install clang"):
        compare("riscv", "int f(void) { return 1; }")


@pytest.mark.slow
def test_an_access_in_a_thumb_it_block_does_not_make_later_code_conditional(compare):
    source = """
    int f(int *p, int n) {
    #ifdef BY_HAND
        __asm__("cmp %1, %1; ite eq; streq %1, [%0]; movne %1, %1;"
                "cmp %1, %0; b 1f; 1: add %1, #1; add %1, #1"
                : "+l"(p), "+l"(n) :: "cc", "memory");
    #else
        *p = n, n += 2;
    #endif
        return n;
    }"""
    [result] = compare("arm32", source, "{triple}-gcc -DBY_HAND", ["-mthumb"]).values()
    assert result.difference is None
    [result] = compare(
        "arm32", source.replace("+= 2", "+= 3"), "{triple}-gcc -DBY_HAND", ["-mthumb"]
    ).values()
    assert result.difference.words == "the candidate returns 2; GCC and Clang return 3"
