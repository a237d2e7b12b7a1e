"""Whose fault a failed compile is, with real compilers on a small file."""

import shlex
import sys
from functools import partial

import pytest
from harness import OLDEST_CLANG

from kbisect.base import process, stopwatch
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.trouble import raise_if_machine_fault
from kbisect.compiler.messages import CRASHED, TIMED_OUT, compile_errors, link_errors
from kbisect.model.arch import architecture
from kbisect.model.unit import Command
from kbisect.settings.definition import Settings
from kbisect.wiring.compilers import get_candidate


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Shared, so that each compiler's files are read once."""
    return Cache.open(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def candidate(tmp_path, store):
    def make(cc, oracle="gcc", arch="x86", **settings):
        chosen = Settings(cc=cc, cc_folder=str(tmp_path), folder=str(tmp_path), **settings)
        return get_candidate(chosen, architecture(arch), (oracle,), store)

    return make


@pytest.fixture
def compiles(tmp_path, candidate):
    def attempt(cc="./cc", script="", source="int a;", flags=(), **settings):
        (tmp_path / "cc").write_text(f'#!/bin/sh\n# {tmp_path}\n{script}\nexec gcc "$@"\n')
        (tmp_path / "cc").chmod(0o755)
        (tmp_path / "a.c").write_text(source)
        assert process.run(["gcc", "-c", "-xc", "/dev/null", "-o", tmp_path / "a.o"]).ok
        (tmp_path / "oracle").write_text("#!/bin/sh\n")  # it takes whatever the baseline had
        (tmp_path / "oracle").chmod(0o755)
        chosen = candidate(cc, **{"oracle": str(tmp_path / "oracle"), **settings})
        return chosen.compile(Command("a.o", tmp_path, list(flags), "a.c"))

    return attempt


@pytest.mark.parametrize(
    ("script", "saying"),
    [
        ("kill -KILL $$", "something killed"),
        ("echo 'memory allocation of 1048576 bytes failed'; kill -ABRT $$", "memory or processes ran out"),
        ("echo 'gcc: fatal error: Killed signal terminated program cc1'; exit 1", "something killed"),
        ("exec cp /bin/sh /dev/full", "is full"),
        ("exec no-such-tool", "could not start"),
        ('cp $(command -v gcc) .; PATH=/nowhere exec ./gcc "$@"', "could not start"),
    ],
)
def test_trouble_with_the_machine_is_no_finding_and_names_the_unit(compiles, script, saying):
    with pytest.raises(Undecided, match=saying) as caught:
        compiles(script=script)
    assert "compiling a.o" in str(caught.value)


@pytest.mark.parametrize("cc", ["gcc", OLDEST_CLANG, "clang-19"])
@pytest.mark.parametrize(
    "source",
    [
        "#define ENOSPC 28 /* No space left on device */\nint a(void) { return ENOSPC(1); }",
        "#error writing: No space left on device",
        '_Static_assert(0, "out of memory");',
    ],
)
def test_source_that_a_compiler_quotes_is_never_the_machine(compiles, cc, source):
    assert compiles(cc, source=source).errors


@pytest.mark.parametrize(
    "output",
    [
        "make[2]: *** [scripts/Makefile.vmlinux:34: vmlinux] Error 137",
        "make[2]: *** [scripts/Makefile.build:229: a.o] Killed",
        'a.c:1:1: warning: odd\n    1 | say("out of memory");\ncc1: out of memory allocating 9 bytes',
        "ld: final link failed: memory exhausted",
        "collect2: fatal error: ld terminated with signal 9 [Killed]",
        "/bin/sh: 1: gzip: not found\nmake[1]: *** [Makefile:3: image] Error 127",
    ],
)
def test_a_tool_under_make_can_be_in_trouble_too(tmp_path, output):
    with pytest.raises(Undecided, match="while linking"):
        raise_if_machine_fault(process.Result(2, output), tmp_path, "linking")


@pytest.mark.parametrize("says", ['unexpected token "No space left on device"', "bad `out of memory'"])
def test_a_string_in_a_message_is_never_the_machine(compiles, says):
    assert compiles(script=f"echo {shlex.quote(f'a.c:3:1: error: {says}')}; exit 1").errors[0].text == says


def test_a_failure_counts_only_if_it_comes_again_and_the_oracle_has_no_trouble(compiles):
    assert compiles(script="[ -e once ] || { touch once; kill -SEGV $$; }").object
    passing = compiles(script="[ -e twice ] || { touch twice; echo 'error: Read-only file system'; exit 1; }")
    assert passing.object and passing.transient_error == "Read-only file system"
    assert compiles(script="kill -SEGV $$").errors[0].message == CRASHED
    with pytest.raises(Undecided, match=r"the oracle too now fails on a\.o"):
        compiles(script="kill -SEGV $$", oracle="false")


def test_real_gcc_under_a_memory_cap_is_no_finding(compiles, tmp_path):
    big = (
        "#define TEN(...) " + "__VA_ARGS__ " * 10 + "\nint a[] = { TEN(TEN(TEN(TEN(TEN(TEN(TEN(ONE))))))) };"
    )
    with pytest.raises(Undecided, match="memory or processes ran out while compiling"):
        compiles(script="ulimit -v 100000", source=f"#define ONE 1,\n{big}")
    # With too little even to start it dies without a word, and so does the oracle.
    with pytest.raises(Undecided, match=r"a\.o"):
        compiles(script="ulimit -v 20000", oracle=str(tmp_path / "cc"))


def test_a_compiler_that_sleeps_times_out_only_the_second_time(compiles, tmp_path):
    assert compiles(script="[ -e once ] || { touch once; sleep 600; }", compile_timeout=0.5).object
    assert compiles(script="echo >>tries; sleep 600", compile_timeout=0.5).errors[0].message == TIMED_OUT
    assert (tmp_path / "tries").read_text() == "\n\n"


def test_a_compiler_that_spins_times_out_at_once(compiles, tmp_path):
    assert (
        compiles(script="echo >>tries; while :; do :; done", compile_timeout=0.5).errors[0].message
        == TIMED_OUT
    )
    assert (tmp_path / "tries").read_text() == "\n"


def test_time_spent_suspended_does_not_count():
    stops = "import os, signal; os.kill(os.getpid(), signal.SIGSTOP)"
    script = f"{shlex.join([sys.executable, '-S', '-c', stops])} & sleep 1.5; kill -CONT $!; wait"
    assert process.run(["sh", "-c", script], timeout=1).ok


def test_time_spent_starved_does_not_count(monkeypatch):
    served = iter(range(100))
    monkeypatch.setattr(stopwatch, "TICK_SECONDS", 0)
    running = partial(stopwatch.ThreadStat, "R")
    monkeypatch.setattr(
        stopwatch, "_threads", lambda _: {"hog": running(next(served)), "compiler": running(0)}
    )
    watch = stopwatch.Stopwatch(0)
    assert [watch.read() for _ in range(50)] == [0] * 50


def test_a_refused_flag_is_named_with_its_cure_which_works(compiles, tmp_path):
    refuses = 'case " $* " in *" -fconserve-stack "*) echo "error: what?"; exit 1;; esac'
    flags = ["-include", "stddef.h", "-O2", "-fconserve-stack", "-I", "."]
    with pytest.raises(
        UsageError, match=r'refuses -fconserve-stack .*\[translate\], write "-fconserve-stack" = \[\],'
    ):
        compiles(script=refuses, flags=flags)
    for table in ("translate", "if_refused"):
        (tmp_path / "mine.toml").write_text(f'[{table}]\n"-fconserve-stack" = []')
        assert compiles(script=refuses, flags=flags, toolchain=str(tmp_path / "mine.toml")).object
    assert compiles(source="not C", flags=flags).errors


def test_a_young_compiler_gets_plainer_flags_for_those_that_kbisect_adds(compiles, tmp_path):
    (tmp_path / "headers").mkdir()
    (tmp_path / "headers/a.h").write_text("int a = __PIC__;")
    refuses = 'case " $* " in *" -fPIE "* | *" -iquote "*) echo "error: what?"; exit 1;; esac'
    flags = ["-fno-pic", "-fPIE", "-iquote", str(tmp_path / "headers")]
    assert compiles(script=refuses, source='#include "a.h"', flags=flags).object


def test_a_refusal_of_our_own_doing_is_no_finding(compiles, tmp_path):
    assert compiles("tcc").object
    with pytest.raises(UsageError, match=r"refuses -fno-such-thing .* mend --cc"):
        compiles("gcc -O2 -fno-such-thing", oracle="gcc")
    (tmp_path / "mine.toml").write_text('assemble = "oracle"')
    with pytest.raises(UsageError, match="refuses -S"):
        compiles(script='case " $* " in *" -S "*) exit 1;; esac', toolchain=str(tmp_path / "mine.toml"))


@pytest.mark.parametrize("clang", [OLDEST_CLANG, "clang-19"])
@pytest.mark.parametrize(
    ("arch", "flag"),
    [
        ("i386", "-Wa,-mtune=generic32"),
        ("arm32", "-Wa,-mno-warn-deprecated"),
        ("arm64", "-femit-struct-debug-baseonly"),
        ("riscv", "-march=rv64imafdc_zicsr_zifencei"),
        ("riscv", "-ftrivial-auto-var-init=zero"),
    ],
)
def test_clang_takes_what_gcc_was_given(candidate, tmp_path, clang, arch, flag):
    argv = candidate(clang, arch=arch).argv([flag])
    assert process.run([*argv, "-c", "-xc", "/dev/null", "-o", tmp_path / "a.o"]).ok
    assert "auto-var" not in flag or flag in argv


def test_only_flags_go_behind_the_builds(candidate):
    assert candidate("env gcc word -O3").argv(["-Os"]) == ["env", "gcc", "word", "-Os", "-O3"]


def test_a_script_is_not_known_by_its_content(candidate, compiles):
    compiles()
    unknown = [
        bool(candidate(cc).why_unknown) for cc in ("./cc", "sh cc", "nice -n 5 ./cc", "gcc", "env gcc -O2")
    ]
    assert (
        unknown == [True, True, True, False, False]
        and not candidate("./cc", cc_files=["/bin/sh"]).why_unknown
    )


def test_a_huge_word_in_a_message_is_cut():
    word = "f" * 300_000
    assert len(compile_errors(f"{word} a.c:1:1: error: x\na.c:1:1: error: no {word}")[0].message) == 200
    assert len(link_errors(f"ld: {word}")[0].message) == 200
