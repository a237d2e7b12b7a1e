"""Compares a finished boot with the baseline's, and gives the verdict. It runs nothing."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from kbisect.base.text import one_line
from kbisect.binary.address_map import AddressMap
from kbisect.judge.boot import printk, suspects
from kbisect.judge.boot.budget import PROVISIONAL, Usage
from kbisect.judge.boot.console import Console, ModuleFrame, Sign
from kbisect.judge.boot.initramfs import BARE_BOOT
from kbisect.judge.boot.machine import Ending
from kbisect.model.verdict import KEPT_OUTPUT, BootDetails, Reference, Verdict
from kbisect.search.search import LARGEST_EXACT_SET

# Functions in which one CPU idles while another is stuck. The empty name stands for firmware.
_IDLE = re.compile(r"_idle$|^default_idle|_halt$|^$")


@dataclass(frozen=True)
class Boot:
    """All that was observed of one boot of a mix."""

    units: Collection[str]  # those taken from the candidate
    console: bytes
    ending: Ending  # with virtual addresses
    layout: AddressMap
    trace: Sequence[int] = ()
    dismissed: "Boot | None" = None  # the same mix, failing at another speed


def first_sign(console: Console, ending: Ending) -> Sign | None:
    """Give the boot's first sign of failure, or None if the workload reached its end without one."""
    if console.sign or console.finished:
        return console.sign
    return ending.sign or Sign("crash", "the machine reset or powered off")


def ranges_to_read(addr_map: AddressMap, units: Collection[str]) -> list[range]:
    """Give the memory ranges to read after a failure: the kernel's log, and a small mix's own code."""
    pieces = list(filter(None, map(addr_map.symbol, printk.SYMBOLS)))
    if len(units) <= LARGEST_EXACT_SET:
        pieces += [(start, size) for start, size, unit in addr_map.sections if unit in units]
    return [range(start, start + size) for start, size in pieces if start in addr_map.image]


def compare_boots(seen: Boot, reference: Reference, success: str, command_line: str = "") -> Verdict:
    """Give the verdict on a boot. `success` is the pattern for the console line that ends a good one."""
    console, addr_map = Console(success, reference, command_line), seen.layout
    console.feed(seen.console)
    functions = suspects.functions_run(addr_map, seen.trace, seen.units)
    ran = suspects.coverage(functions, seen.units) if seen.trace else {}
    slow = seen.ending.usage.is_near(Usage.of(reference).times(PROVISIONAL))
    sign = first_sign(console, seen.ending)
    if not sign:
        return Verdict(kind="pass", slow=slow, boot=BootDetails(coverage=ran))

    frames = _frames(sign, seen.ending, addr_map)
    never_run = {function.name for function in reference.functions if not function.ran}
    lead_up = suspects.before_the_report(addr_map, seen.trace, never_run)
    blocks, likeliest = [], []
    if len(seen.units) <= LARGEST_EXACT_SET:
        blocks = [address for address in lead_up if addr_map.unit_at(address) in seen.units]
        likeliest = [address for address in frames if addr_map.unit_at(address) in seen.units] + blocks[::-1]
    signature, title = _name(sign, frames, addr_map, console.stage)
    return Verdict(
        kind=sign.kind,
        signature=signature,
        title=title,
        stage=_stage(console, sign, reference.stages),
        detail=one_line(sign.detail, 300),
        output=sign.detail if seen.ending.refused else console.text[-KEPT_OUTPUT:],
        refused=seen.ending.refused,
        backtrace=[_describe(address, addr_map) for address in frames],
        suspects=suspects.boot_suspects(addr_map, lead_up, frames, never_run, ran),
        functions=list(dict.fromkeys(found[0] for found in map(addr_map.function_at, likeliest) if found)),
        slow=slow,
        boot=BootDetails(
            log_buffer=_log(seen.ending.memory, addr_map) if sign.kind == "hang" else "",
            addresses=frames,
            coverage=ran,
            blocks=blocks,
            live_code=_live_code(seen.ending.memory, addr_map, frames),
        ),
    )


def _stage(console: Console, sign: Sign, stages: Sequence[str]) -> str:
    """Give the check that failed or was running, BARE_BOOT if none had started, or "" if it is unknown."""
    if not stages or not console.has_started:
        return BARE_BOOT if stages else ""
    if sign.kind == "wrong-result" and console.checks:
        return console.checks[-1] if console.checks[-1] in stages else ""
    last = max((stages.index(name) for name in console.checks if name in stages), default=-1)
    return stages[min(last + 1, len(stages) - 1)]


def _log(memory: Mapping[range, bytes], addr_map: AddressMap) -> str:
    """Read the kernel's log from the memory that was saved."""
    by_address = {part.start: data for part, data in memory.items()}
    parts = {name: by_address.get((addr_map.symbol(name) or (0,))[0], b"") for name in printk.SYMBOLS}
    return printk.read_log(parts, 8 if addr_map.image.start >> 32 else 4)[-KEPT_OUTPUT:]


def _live_code(memory: Mapping[range, bytes], addr_map: AddressMap, stack: Sequence[int]) -> dict[int, bytes]:
    """Give the mix's code as the guest's memory held it, by address.

    Init code is freed after the boot, so it is included only if an address in `stack` is in it.
    """
    freed = range(*((addr_map.symbol(name) or (0,))[0] for name in ("__init_begin", "__init_end")))
    is_booting = any(address in freed for address in stack)
    return {
        part.start: data
        for part, data in memory.items()
        if addr_map.unit_at(part.start) and (is_booting or part.start not in freed)
    }


def _frames(sign: Sign, ending: Ending, addr_map: AddressMap) -> list[int]:
    """Give the addresses of a failure's backtrace, innermost first.

    For a hang, give one address in each function where a CPU was seen, most often seen first.
    """
    if pcs := ending.pcs:
        by_function = {(addr_map.function_at(pc) or ("", 0))[0]: pc for pc in pcs}
        seen = Counter((addr_map.function_at(pc) or ("", 0))[0] for pc in pcs)
        busy_first = sorted(
            seen, key=lambda name: (ending.cpus > 1 and bool(_IDLE.search(name)), -seen[name])
        )
        return [by_function[name] for name in busy_first]
    return list(dict.fromkeys(filter(addr_map.holds, (_address(frame, addr_map) for frame in sign.frames))))


def _address(frame: int | str | ModuleFrame, addr_map: AddressMap) -> int:
    """Give the address of a frame that the console printed, or 0 if its name is unknown."""
    if isinstance(frame, ModuleFrame):
        code = addr_map.module_code(frame.module) if frame.module in addr_map.modules else ()
        return next((start + frame.offset for start, _, name, _ in code if name == frame.function), 0)
    return frame if isinstance(frame, int) else (addr_map.symbol(frame) or (0,))[0]


def _name(sign: Sign, frames: Sequence[int], addr_map: AddressMap, stage: str) -> tuple[str, str]:
    """Give a failure's signature and its title."""
    function = addr_map.function_at(frames[0]) if frames else None
    place = f" in {function[0].partition('.')[0]}" if function else ""
    if sign.kind == "hang":
        # Where a sample catches the CPU varies from boot to boot, so the signature leaves it out.
        when = f"after check {stage}" if stage else "during boot"
        return f"hang {when}", f"{sign.headline}{place if sign.headline != 'deadlock' else ''} {when}"
    title = sign.headline if sign.headline.startswith("Kernel panic") else sign.headline + place
    return title, title


def _describe(address: int, addr_map: AddressMap) -> str:
    """Spell an address as one line of a backtrace, with its function and its unit."""
    function = addr_map.function_at(address)
    name = f"{function[0]}+{function[1]:#x}" if function else "outside the kernel's code"
    where = "in a module" if function and address not in addr_map.image else f"{address:#x}"
    return f"{where}  {name}  {addr_map.unit_at(address) or ''}".rstrip()
