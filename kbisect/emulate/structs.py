"""Mirrors the structs of core/machine.h, which explains their fields."""

import struct
from ctypes import Structure, c_char_p, c_int, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from kbisect.emulate import layout

# Arrays of these are read as bytes, which is far quicker than through ctypes.
CELL = struct.Struct("<QQIHH")
ITEM = struct.Struct("<IIQQ")
ORIGIN = struct.Struct("<QII")
STEP = struct.Struct(f"<{4 + layout.MOST_REGISTERS}Q")
RANGE = struct.Struct("<QQII")
COMPARISON = struct.Struct("<QQIHH")


class Cell(NamedTuple):
    """One made-up value."""

    address: int
    value: int
    space: int
    size: int
    type: int


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Field(Structure):
    """One scalar of a prototype, and where the glue keeps it."""

    _fields_ = _fields((c_uint16, "offset pointee_size"), (c_uint8, "size seen_size type is_writable"))


class Signature(Structure):
    """A prototype, with the addresses of its glue."""

    _fields_ = _fields(
        (c_uint64, "enter enter_end stub"),
        (c_uint16, "arguments results has_format never_returns"),
        (Field * layout.MOST_FIELDS, "fields"),
    )


class LoadedImage(Structure):
    """Where the parts of one build lie."""

    _fields_ = _fields(
        (c_uint64, "library code constants end variables variables_size"), (c_char_p, "first_values")
    )


class StaticKey(Structure):
    """A place where the kernel patches in a jump while a static key is on."""

    _fields_ = _fields((c_uint64, "address target key"), (c_void_p, "machine"))


class Diversion(Structure):
    """What is kept for each address in the candidate's code while repairs are tried."""

    _fields_ = _fields((c_uint64, "target last_ran"))


class Registers(Structure):
    """A list of Unicorn's register numbers."""

    _fields_ = _fields((c_int, "count"), (c_int * layout.MOST_REGISTERS, "ids"))


class Cpu(Structure):
    """An arch's `emulator` table, in Unicorn's numbers."""

    _fields_ = _fields(
        (c_int, "arch mode model word mode_bits pc sp result return_address_size"),
        (c_int, "pc_past_exception illegal_exception stale_register stale_bits"),
        (Registers, "scratch preserved shown pointers"),
        (c_uint32, "trap_count"),
        (c_uint32 * 2 * 8, "traps"),
    )


class Run(Structure):
    """What to run, and what came of it."""

    _fields_ = _fields(
        (c_uint64, "function seed most_blocks detour_step detour_to"),
        (c_uint32, "slot signature leads most_events junk pattern given_count"),
        (c_uint32, "is_trial is_program reads_zeros spared"),
        (c_char_p, "given"),
        (c_uint64, "end_pc end_address blocks"),
        (c_uint32, "end events items cells steps new_edges focus"),
    )


class Mailbox(Structure):
    """The memory through which emulated code talks to the host."""

    _fields_ = _fields(
        (c_uint64, "function host"),
        (c_uint32, "request cells comparisons unused"),
        (c_uint8 * layout.VALUES_SIZE, "values"),
        (c_uint8 * (layout.MOST_EXTRAS + 8), "extra_kinds"),
        (c_uint64 * layout.MOST_EXTRAS, "extras"),
        (c_uint8 * (COMPARISON.size * layout.MOST_COMPARISONS), "log"),
    )


class State(Structure):
    """The public start of `struct machine`."""

    _fields_ = _fields(
        (Run, "run"),
        (LoadedImage * layout.SLOTS, "images"),
        (c_void_p, "code glue mailbox signatures signature_of_symbol"),
        (c_char_p, "ranges"),
        (c_uint64, "range_count host site_count"),
        (c_uint64 * 2 * layout.MOST_SITES, "sites"),
        (c_uint8 * (CELL.size * layout.MOST_CELLS), "cells"),
        (c_uint8 * (ITEM.size * layout.MOST_ITEMS), "items"),
        (c_uint8 * (ORIGIN.size * layout.MOST_ITEMS), "origins"),
        (c_uint8 * (STEP.size * layout.MOST_STEPS), "steps"),
        (c_uint8 * layout.EDGES, "edges"),
        (c_uint8 * layout.CODE_SLOT, "entered"),
        (c_uint16 * 2 * layout.EDGES, "successors"),
    )
