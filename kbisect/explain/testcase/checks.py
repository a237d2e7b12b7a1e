"""Writes the C that checks the first value on which the candidate differs."""

import json
import math
import struct
from typing import NamedTuple

from kbisect.emulate.debug_info import CType
from kbisect.explain.testcase.memory import Memory

_INTEGERS = {False: ("int", ""), True: ("long long", "ll")}  # by whether 32 bits are too few


class Check(NamedTuple):
    """The statements that print what was expected and what came, and the condition that they differ."""

    statements: list[str]
    is_wrong: str

    def ending(self, in_main: bool) -> list[str]:
        """Give the statements with one more, which ends the test."""
        return [*self.statements, f"return {self.is_wrong};" if in_main else f"exit({self.is_wrong});"]


def printing(text: str, *values: str) -> str:
    return f"printf({', '.join([json.dumps(text + chr(10)), *values])});"


def of_value(what: str, expression: str, ctype: CType | None, bits: int, due: int, memory: Memory) -> Check:
    """Check that an expression of this type and width has a value."""
    literal, kind = memory.literal(due, ctype, bits), ctype.kind if ctype else "integer"
    if kind == "float":
        number = struct.unpack("<d" if bits == 64 else "<f", due.to_bytes(bits // 8, "little"))[0]
        said = printing(f"{what}: expected {number:g}, got %g", "got")
        if math.isfinite(number) and number:
            return Check([f"double got = {expression};", said], f"got != {literal}")
        # A candidate may take it that there is no NaN, no infinity and no -0.0, so compare the bits.
        wide = int.from_bytes(struct.pack("<d", number), "little")
        is_wrong = "as.bits << 1 <= 0xffeULL << 52" if math.isnan(number) else f"as.bits != {wide:#x}"
        pun = "union { double number; unsigned long long bits; } as = {got};"
        return Check([f"double got = {expression};", pun, said], is_wrong)
    if kind == "pointer" or memory.is_address(due):
        wanted = literal.replace("(unsigned long)", "(void *)")
        said = printing(f"{what}: expected %p, got %p", "expected", "got")
        return Check([f"void *got = (void *){expression}, *expected = {wanted};", said], "got != expected")
    is_signed = bool(ctype and ctype.is_signed)
    spelling, length = _INTEGERS[bits > 32]
    conversion = (
        f"%{length}d" if is_signed else f"0x%{length}x" if literal.startswith("0x") else f"%{length}u"
    )
    shown = str(due - (1 << bits)) if literal.startswith("(") else literal
    statements = [f"{'unsigned ' * (not is_signed)}{spelling} got = {expression};"]
    return Check(
        [*statements, printing(f"{what}: expected {shown}, got {conversion}", "got")], f"got != {literal}"
    )


def of_register(what: str, expression: str, size: int, due: int) -> Check:
    """Check the whole register that holds a narrow value. The oracle takes it as the ABI has it."""
    statements = [f"volatile long got = {'(int)' * (size == 4)}{expression};"]
    said = printing(f"{what}, as a whole register: expected {due:#x}, got 0x%lx", "got")
    return Check([*statements, said], f"got != (long){due:#x}")


def of_text(what: str, expression: str, due: bytes) -> Check:
    """Check that a pointer points to this text."""
    literal = "".join(
        chr(byte) if (chr(byte).isalnum() and byte < 128) or byte == 32 else f"\\{byte:03o}" for byte in due
    )
    statements = [f'const char *got = (const char *){expression}, *expected = "{literal}";']
    statements.append(printing(f"{what}: expected '%s', got '%s'", "expected", "got"))
    return Check(statements, "__builtin_strcmp(got, expected) != 0")


def of_preserved(register: str, call: str) -> Check:
    """Check that a call leaves one register as it was."""
    pin = '__asm__ volatile("" : "+r"(kept));'
    statements = [f'register long kept __asm__("{register}") = 1234;', pin, f"{call};", pin]
    return Check([*statements, printing(f"{register}: expected 1234, got %ld", "kept")], "kept != 1234")


def changing(register: str, value: int) -> str:
    """Give statements that put a value in a register, as any callee may."""
    name = f"in_{register}"
    return f'register long {name} __asm__("{register}") = {value:#x}; __asm__ volatile("" : : "r"({name}));'
