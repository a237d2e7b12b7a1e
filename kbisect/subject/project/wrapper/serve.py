"""Hands a build the mix's objects in place of compiling, and links for it."""

import os

from .arguments import Call
from .files import TREE, append, read, text_digest, write
from .stamps import ORACLE, stamp, stamped

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from typing import Any

    Plan = dict[str, Any]  # as ProjectBuild writes it


def serve(oracle: list[str], calls: list[Call], has_other_inputs: bool, plan: "Plan", home: str) -> int:
    """Write each unit's object. The oracle runs first if the command has work that was not recorded."""
    keys = [_key(call, plan, f"{home}/tree") for call in calls]
    status = os.spawnvp(os.P_WAIT, oracle[0], oracle) if has_other_inputs or not all(keys) else 0
    for call, key in zip(calls, keys, strict=True):
        if key and not status:
            _write_object(call, key, plan, home)
    return status


def _key(call: Call, plan: "Plan", tree: str) -> str:
    """Give the key of the record for a call, or "" if there is none.

    Flags and texts may hold the time of day, so they only break ties.
    """
    place, flags = call.identity(tree)
    known: list[tuple[str, tuple[str, ...], dict[str, str]]] = plan["units"].get(place, [])
    if len(known) > 1:
        known = [unit for unit in known if unit[1] == flags]
    if len(known) <= 1:
        return known[0][0] if known else ""

    def is_as_recorded(name: str, digest: str) -> bool:
        return os.path.isfile(f"{tree}/{name}") and text_digest(read(f"{tree}/{name}"), tree) == digest

    return min(known, key=lambda unit: sum(not is_as_recorded(*text) for text in unit[2].items()))[0]


def _write_object(call: Call, key: str, plan: "Plan", home: str) -> None:
    """Write a unit's stamped object, from the mix or else the baseline, and its depfile."""
    records, tree = plan["records"], os.fsencode(f"{home}/tree")
    path, content = plan["mix"].get(key) or (f"{records}/{key}/object", ORACLE)
    elf = read(path)
    # Where a tree's path is compiled in, a test would otherwise run the baseline's programs.
    for other in map(os.fsencode, (plan["first_tree"], *plan["views"].get(key, ()))):
        elf = elf.replace(other, tree) if len(other) == len(tree) else elf
    write(call.output, stamped(elf, stamp(key, content).encode()))
    if call.depfile and os.path.exists(saved := f"{records}/{key}/depfile"):
        write(call.depfile, read(saved).replace(TREE.encode(), tree))
    append(f"{home}/served", f"{key}\n".encode())


def link(oracle: list[str], home: str) -> int:
    """Run the linker, and keep its messages if it fails, apart from the rest of the build's output."""
    path = f"{home}/linker.{os.getpid()}"
    stderr, captured = os.dup(2), os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC)
    os.unlink(path)
    os.dup2(captured, 2)
    status = os.spawnvp(os.P_WAIT, oracle[0], oracle)
    text = os.pread(captured, os.fstat(captured).st_size, 0)
    os.write(stderr, text)
    if status:
        append(f"{home}/said", text or b"the linker failed without a message\n")
    return status
