"""Whose code is at an address when modules come and go, from text alone."""

from pathlib import Path

from test_compare import GNU_MAP, SYMBOLS

from kbisect.binary.address_map import AddressMap
from kbisect.judge.boot.compare import Boot, compare_boots
from kbisect.judge.boot.console import Console, Sign
from kbisect.judge.boot.machine import Ending
from kbisect.judge.boot.trace import in_the_kernel, placed, translate_trace
from kbisect.model.artifact import Module, ModuleFunction
from kbisect.model.verdict import Reference


def module(name, *needs):
    functions = [
        ModuleFunction(".text", 0, 0x10, f"{name}_work", f"{name}.o"),
        ModuleFunction(".text", 0x10, 0x10, f"{name}_more", f"{name}.o"),
        ModuleFunction(".init.text", 0, 0x10, f"{name}_init", f"{name}.o"),
        ModuleFunction(".init.text", 0, 0x10, "init_module", f"{name}.o"),
    ]
    return Module(name, Path(name), needs, functions)


LAYOUT = AddressMap(SYMBOLS, GNU_MAP, [module("one"), module("base"), module("top", "base")])
MIX = ["one.o", "base.o", "top.o"]
# `base` takes the place that `one` has left, and `top` that of its start-up code.
LOADS = """\
kbisect: loading one 100
kbisect: section .text 0xf000
kbisect: section .init.text 0xf100
kbisect: loading base 200
kbisect: section .text 0xf000
kbisect: section .init.text 0xf100
kbisect: loading top 300
"""
STARTED = LOADS + "kbisect: section .text 0xf100\n"


def verdict(text, blocks=(), hung_at=()):
    console = Console("done", Reference())
    console.feed(text.encode())
    trace = translate_trace(blocks, console.loads, LAYOUT, failed=not text.endswith("done\n"))
    ending = Ending(sign=Sign("hang", "spins"), pcs=placed(hung_at, console.loads, LAYOUT))
    boot = Boot(MIX, text.encode(), ending, LAYOUT, in_the_kernel(trace, LAYOUT.image, 0x8000))
    return compare_boots(boot, Reference(), "done")


def test_code_belongs_to_the_module_that_was_there_at_the_time():
    blocks = [0xF010, 0x100, 0xF100, 0x200, 0xF000, 0x300, 0xF010, 0xF104]
    assert verdict(STARTED + "done\n", blocks).boot.coverage == {
        "one.o": (1, 3),
        "base.o": (2, 3),
        "top.o": (1, 3),
    }


def test_a_hang_and_a_crash_are_named_from_the_modules_own_symbols():
    assert verdict(STARTED, hung_at=[0xF114]).backtrace == ["in a module  top_more+0x4  top.o"]
    oops = "Oops: 0002 [#1]\nRIP: 0010:init_module+0x4/0x10 [top]\n base_work+0x2/0x10 [base]\n---[ end \n"
    crashed = verdict(LOADS + oops)
    assert crashed.title.endswith(" in top_init") and crashed.backtrace[1].endswith("base_work+0x2  base.o")


def test_a_module_that_never_started_is_suspect_and_its_code_is_not_put_down_to_another():
    failed = verdict(LOADS, [0x100, 0x200, 0x300, 0xF104], hung_at=[0xF104])
    assert failed.suspects.keys() == {"top.o"} and "outside the kernel's code" in failed.backtrace[0]
    assert verdict(LOADS + "done\n", [0xC0001000, 0x100, 0x200, 0x300]).boot.coverage["top.o"] == (0, 3)
