from pathlib import Path

import pytest

from kbisect.judge.boot.console import Console
from kbisect.model.verdict import Reference

CONSOLES = Path(__file__).parent / "consoles"
NO_HABITS = Reference()


def read(text, baseline=NO_HABITS, step=1 << 20):
    console, data = Console("kbisect: done", baseline), text.encode()
    for start in range(0, len(data), step):
        console.feed(data[start : start + step])
    return console


@pytest.mark.parametrize("path", sorted(CONSOLES.iterdir()), ids=lambda path: path.stem)
@pytest.mark.parametrize("step", [1, 1 << 20])
def test_real_consoles(path, step):
    """Each file starts with the kind, the headline and the faulting address that it should give."""
    expected, _, text = path.read_text().partition("\n")
    sign = read(text, step=step).sign
    assert f"{sign.kind} | {sign.headline} | {sign.frames[0]:x}" == expected


def test_a_warning_in_a_module_has_the_headline_of_any_other():
    sign = read("WARNING: CPU: 0 PID: 1 at test_uuid_init+0x1c/0xff0 [test_uuid]\n").sign
    assert (sign.headline, sign.frames) == ("WARNING", [("test_uuid", "test_uuid_init", 0x1C)])


def test_only_the_end_marker_is_a_pass():
    assert not read("kbisect: start\nreboot: Power down\n").finished
    passed = read("kbisect: done\r\n[    9.000000] Kernel panic - not syncing: later\n")
    assert passed.finished and not passed.sign


def test_printk_may_cut_into_a_line():
    console = read(
        "kbisect: ok pi[    1.250000] random: crng init done\r\npe\r\nkbisect: done\r\n",
        Reference(passed=["pipe"]),
    )
    assert console.finished and not console.sign


def test_what_the_baseline_does_is_never_a_finding():
    warning = "WARNING: CPU: 0 PID: 1 at fs/a.c:{} 0xffffffff8000{}\n"
    text = "{}kbisect: FAIL perf: no\nkbisect: ok pipe\n    # Subtest: list\n    ok 1 add\nkbisect: done\n"
    first = read(text.format(warning.format(1, 1000)), None)
    habits = Reference(complaints=first.complaints, passed=first.passed)
    assert not read(text.format(warning.format(2, 2000)), habits).sign
    assert read(text.format(warning.format(2, 2000) * 2), habits).sign.kind == "warning"
    good = text.format("")
    assert read(good.replace("ok pipe", "FAIL pipe: 3"), habits).sign.headline == "check pipe failed"
    assert read(good.replace("ok 1", "not ok 1"), habits).sign.headline == "check list.add failed"
    assert read(good.replace("ok pipe", "?"), habits).sign.headline == "check pipe never reported"


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("BUG: TASK stack guard page was hit at 00000000c0ffee00 (stack is 0000..0000)", "crash"),
        ("int3: 0000 [#1] PREEMPT SMP", "crash"),
        ("traps: PANIC: double fault, error_code: 0x0", "crash"),
        ("stack segment: 0000 [#1]", "crash"),
        ("Oops: int3: 0000 [#1]", "crash"),
        ("INFO: trying to register non-static key.", "warning"),
        ("WARNING: possible circular locking dependency detected", "warning"),
        ("WARNING: fs/pipe.c:12 at pipe_write+0x1/0x2, CPU#0: init/1", "warning"),
        ("BUG kmalloc-8 (Not tainted): Object already free", "warning"),
        ("logger: DEBUG: starting", None),
        ("ODEBUG: Out of memory. ODEBUG disabled", None),
        ("traps: init[26] general protection fault ip:401000 sp:7ffc0 error:0 in init[401000+1000]", None),
        ("Spectre V2 : WARNING: Unprivileged eBPF is enabled with eIBRS on", None),
        ("WARNING: The mand mount option has been deprecated and", None),
    ],
)
def test_the_kernels_own_reports_are_told_from_other_lines(line, kind):
    sign = read(f"[    1.000000] {line}\n").sign
    assert (sign and sign.kind) == kind


@pytest.mark.parametrize("step", [1, 1 << 20])
def test_the_echo_of_the_command_line_is_no_success(step):
    console = Console("BOOT_OK", NO_HABITS, "panic=-1 marker=BOOT_OK")
    echoes = [
        "Kernel command line: panic=-1 marker=BOOT_OK",
        'Unknown kernel command line parameters "marker=BOOT_OK"',
    ]
    text = "".join(f"[    0.000000] {line}\r\n" for line in (*echoes, "    marker=BOOT_OK")).encode()
    for start in range(0, len(text), step):
        console.feed(text[start : start + step])
    assert not console.finished
    console.feed(b"BOOT_OK")
    assert console.finished and not console.sign
