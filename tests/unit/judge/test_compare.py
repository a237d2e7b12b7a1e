"""Symbols, the trace and a boot's verdict, from text alone."""

import struct
from pathlib import Path

import pytest

from kbisect.binary.address_map import AddressMap
from kbisect.engine.describe import Describer
from kbisect.engine.weights import link_suspects, weigh
from kbisect.explain.bundle.brief import BriefData, render_brief
from kbisect.judge.boot import printk
from kbisect.judge.boot.compare import Boot, compare_boots
from kbisect.judge.boot.console import Sign
from kbisect.judge.boot.machine import Ending
from kbisect.judge.boot.trace import in_the_kernel, read_blocks
from kbisect.model.sighting import Setup
from kbisect.model.unit import Unit
from kbisect.model.verdict import Function, Reference, Verdict

SYMBOLS = """\
c0001000 T _text
c0001000 00000040 T open
c0001040 00000040 t helper.isra.0
c0001050 t .L4
c0001080 00000080 T write
c0001100 00000020 T panic
c0002000 B _end
"""
GNU_MAP = """\
 .text          0xc0001000       0x80 ./fs/open.o
 .text.with_a_very_long_name
                0xc0001080       0x80 fs/write.o
 .text          0xc0001100       0x20 kernel/panic.o
 .text          0xc0001120        0x0 lib/empty.o
"""
LLD_MAP = """\
c0001000 c0001000       80     4         vmlinux.a(fs/open.o):(.text)
c0001080 c0001080       80     4         fs/write.o:(.text.with_a_very_long_name)
c0001100 c0001100       20     4         ./kernel/panic.o:(.text)
"""
LAYOUT = AddressMap(SYMBOLS, GNU_MAP)
MIX = ["fs/open.o", "fs/write.o", "kernel/panic.o"]
REFERENCE = Reference(functions=[Function("panic", "kernel/panic.o", False)])
OOPS = b"Unable to handle kernel paging request at virtual address 8\nPC is at 0xc0001044\n---[ end trace\n"


def verdict(console, ending=None, trace=(), layout=LAYOUT):
    return compare_boots(Boot(MIX, console, ending or Ending(), layout, trace), REFERENCE, "done")


@pytest.mark.parametrize("link_map", [GNU_MAP, LLD_MAP], ids=["ld", "lld"])
def test_an_address_has_a_function_and_a_unit(link_map):
    layout = AddressMap(SYMBOLS, link_map)
    assert (layout.function_at(0xC0001054), layout.unit_at(0xC0001054)) == (
        ("helper.isra.0", 0x14),
        "fs/open.o",
    )
    assert [layout.unit_at(address) for address in (0xC0000FFF, 0xC00010FF, 0xC0001120)] == [
        None,
        "fs/write.o",
        None,
    ]
    assert (layout.function_at(0xC0002000), layout.symbol("write"), layout.symbol("rite")) == (
        None,
        (0xC0001080, 0x80),
        None,
    )


def test_a_crash_is_named_from_this_probes_own_symbols():
    assert verdict(OOPS).title == "Unable to handle kernel paging request in helper"
    assert verdict(OOPS).backtrace == ["0xc0001044  helper.isra.0+0x4  fs/open.o"]
    moved = AddressMap(SYMBOLS.replace("helper.isra.0", "other"), GNU_MAP)
    assert verdict(OOPS, layout=moved).title.endswith(" in other")


def test_only_the_end_of_the_workload_is_a_pass():
    passed = verdict(b"done\n", trace=[0xC0001000])
    assert (passed.kind, passed.boot.coverage) == (
        "pass",
        {"fs/open.o": (1, 2), "fs/write.o": (0, 1), "kernel/panic.o": (0, 1)},
    )
    assert verdict(b"booting\n").title == "the machine reset or powered off"


def test_a_hang_is_titled_by_where_the_cpu_was_most_and_known_by_its_stage():
    hung = verdict(
        b"kbisect: ok pipe\n", Ending(sign=Sign("hang", "spins"), pcs=[0xC0001000, 0xC0001084, 0xC0001088])
    )
    assert (hung.title, hung.signature) == ("spins in write after check pipe", "hang after check pipe")


def test_what_ran_last_is_most_suspect_and_the_report_itself_is_not():
    failed = verdict(b"booting\n", trace=[0xC0001000, 0xC0001080, 0xC0001100, 0xC0001004])
    assert sorted(MIX, key=failed.suspects.get, reverse=True) == ["fs/write.o", "fs/open.o", "kernel/panic.o"]
    assert failed.functions == ["write", "open"]


def test_the_trace_has_each_kernel_block_once_at_its_virtual_address(tmp_path):
    lines = (
        f"translate_block tb:0x7f, pc:{pc:#x}, tb_code:0x7e\n" for pc in (0x8004, 0x400, 0xC0001080, 0x8004)
    )
    (tmp_path / "trace").write_text("".join(lines))
    assert in_the_kernel(read_blocks(tmp_path / "trace"), LAYOUT.image, 0x8000) == [0xC0001004, 0xC0001080]


def test_a_linker_points_at_the_objects_and_the_symbols_that_it_names():
    output = "ld: fs/open.o: in function `open':\nundefined reference to `write'"
    suspects = link_suspects(output, MIX, [Function("write", "fs/write.o", True)])
    assert list(suspects) == ["fs/open.o", "fs/write.o"] and suspects["fs/open.o"] > suspects["fs/write.o"]


def test_a_unit_that_the_trace_cannot_see_stays_suspect():
    units = [
        Unit(name, "", "", fast, can_run)
        for name, fast, can_run in (("named", 1, 1), ("idle", 1, 1), ("unseen", 0, 1), ("dead", 0, 0))
    ]
    weights = weigh(
        units, Verdict(kind="crash", suspects={"named": 1.0}), lambda unit: 4 if unit == "named" else 1
    )
    assert weights == pytest.approx({"named": 4, "idle": 0, "unseen": 0.1, "dead": 0.01})


def test_without_any_evidence_a_unit_is_as_suspect_as_its_code_is_large():
    units = [
        Unit(name, "", "", True, True, size) for name, size in (("big", 899), ("small", 99), ("data", 0))
    ]
    assert weigh(units, Verdict(kind="wrong-result"), lambda unit: 1) == {"big": 900, "small": 100, "data": 1}


def test_the_image_starts_at_its_first_byte_which_on_riscv_is_not_text():
    assert AddressMap(f"c0000000 T _start\n{SYMBOLS}", "").image.start == 0xC0000000


@pytest.mark.parametrize(("word", "long"), [(4, "I"), (8, "Q")])
def test_the_log_is_read_record_by_record(word, long):
    finalized, reusable = (state << (8 * word - 2) for state in (2, 3))
    text = (bytes(word) + b"wrapped!junk").ljust(32) + (bytes(word) + b"processss").ljust(32)
    records = [
        (finalized, 56, 88, 9, 8),
        (finalized, 32, 56, 8, 7),
        (reusable, 32, 56, 1, 7),
        (finalized, 1, 1, 7, 0),
    ]
    descriptors = b"".join(struct.pack(f"<3{long}", *record[:3]) for record in records)
    infos = b"".join(struct.pack("<QQH70x", number, 0, length) for *_, number, length in records)
    assert (
        printk.read_log(dict(zip(printk.SYMBOLS, (text, descriptors, infos), strict=True)), word)
        == "process\nwrapped!"
    )


def test_an_excerpt_and_its_brief_keep_the_last_lines():
    describer = Describer(
        "riscv", Setup("", "", ""), {"a.o": Unit("a.o", "a.c", "", True, True)}, Path("/s"), []
    )
    output = "\n".join([*map(str, range(30)), "Oops", *map(str, range(30)), "the clue", ""])
    for detail in ("Oops", ""):
        finding = describer.probe_finding(["a.o"], Verdict(kind="crash", detail=detail, output=output), "")
        assert len(finding.console.splitlines()) == 12 and detail in finding.console
        assert "    the clue\n" in render_brief(finding, BriefData(), [])


def test_a_hang_on_one_cpu_is_not_put_down_to_the_idle_one():
    layout = AddressMap(SYMBOLS.replace("T write", "T arch_cpu_idle"), GNU_MAP)
    pcs = [0xC0001084, 0xC0001000, 0xC0001084, 0xC0001040]
    assert "in open" in verdict(b"", Ending(sign=Sign("hang", "spins"), pcs=pcs, cpus=2), layout=layout).title
