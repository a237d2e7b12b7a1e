"""Turns the made-up memory of one input into C objects, and its values into C expressions."""

import math
import re
import struct
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kbisect.emulate.builds import Function
from kbisect.emulate.debug_info import CType
from kbisect.emulate.layout import NULL_SIZE, SYMBOL_SPACING, Scalar, Space
from kbisect.emulate.machine import Trace
from kbisect.emulate.names import REACH
from kbisect.explain.testcase.errors import NoTestCase
from kbisect.reduce.tokens import unused_name

ALIGNMENT = 16
UNSIGNED = {1: "unsigned char", 2: "unsigned short", 4: "unsigned int", 8: "unsigned long long"}


class Slot(NamedTuple):
    """One scalar in memory, with the C that names it."""

    text: str
    type: CType | None  # None for an unsigned integer
    address: int
    bits: int
    first_bit: int = 0  # from `address`

    @property
    def addresses(self) -> range:
        return range(self.address, self.address + (self.first_bit + self.bits + 7) // 8)

    def read(self, memory: Mapping[int, int]) -> int:
        """Give its value. A byte that `memory` lacks is 0."""
        whole = int.from_bytes(bytes(memory.get(at, 0) for at in self.addresses), "little")
        return (whole >> self.first_bit) % (1 << self.bits)


def slots_in(text: str, ctype: CType, start: int, wanted: range, is_pointer: bool = False) -> list[Slot]:
    """Give those scalars of an object at `start` that have one of the wanted bytes."""
    if wanted.stop <= start or start + ctype.size <= wanted.start:
        return []
    if ctype.kind == "array":
        size = ctype.target.size
        first, last = max(wanted.start - start, 0) // size, (min(wanted.stop - start, ctype.size) - 1) // size
        elements = ((f"{text}[{at}]", ctype.target, start + at * size) for at in range(first, last + 1))
        return [slot for element in elements for slot in slots_in(*element, wanted, is_pointer)]
    if ctype.kind not in ("struct", "union"):
        if ctype.size not in UNSIGNED or ctype.kind == "other":
            raise NoTestCase(f"`main` cannot spell the value of {text}")
        return [Slot(text, ctype, start, 8 * ctype.size)]
    members = []
    for one in ctype.members:
        path = f"{text}.{one.name}" if one.name else text
        field = Slot(path, one.type, start + one.offset, one.bits, one.first_bit)
        if one.type.is_const and wanted.start < field.address + one.type.size and field.address < wanted.stop:
            raise NoTestCase(f"`main` cannot set {path}, which is const")
        if not one.bits:
            members.append(slots_in(path, one.type, start + one.offset, wanted, is_pointer))
        elif one.name and not set(field.addresses).isdisjoint(wanted):
            members.append([field])
    if ctype.kind == "struct":
        return [slot for slots in members for slot in slots]

    def misfit(slots: list[Slot]) -> tuple[int, int, bool, bool]:
        """Rank a union's members: by the wanted bytes that they lack, by their number, and by their kind."""
        covered, kinds = (
            {at for slot in slots for at in slot.addresses},
            {one.type and one.type.kind for one in slots},
        )
        return (
            len({*wanted} - covered),
            len(covered) + len(slots),
            ("pointer" in kinds) != is_pointer,
            "float" in kinds,
        )

    return min(members, key=misfit, default=[])


@dataclass
class _Object:
    """A variable of the source, or an object that `main` declares for a made-up pointer."""

    name: str
    base: int
    type: CType | None  # of the variable, or of what the pointer points to
    is_variable: bool = False
    low: int = 0  # the offsets from `base` that are used
    high: int = 1

    @property
    def element(self) -> CType | None:
        """The type that it has one or more of. None if it can only be declared as bytes."""
        ctype = (
            self.type.target if self.type and self.type.kind == "array" and not self.type.size else self.type
        )
        if not ctype or not ctype.size or self.low < 0 or not (self.is_variable or ctype.spelling):
            return None
        is_open = ctype.kind == "struct" and not ctype.members[-1].type.size
        return None if is_open and self.high > ctype.size else ctype

    @property
    def count(self) -> int:
        """How many elements it has, or 0 if it is no array."""
        assert self.element
        is_single = self.high <= self.element.size and self.element is self.type
        return 0 if is_single else -(-self.high // self.element.size)

    @property
    def first(self) -> int:
        """The address of its first byte."""
        return self.base if self.element or self.is_variable else (self.base + self.low) & -ALIGNMENT


class Memory:
    """The objects of one input. Give it every address that the test case mentions before asking for C."""

    def __init__(
        self, function: Function, leader: Trace, used: Iterable[range], taken: Collection[str]
    ) -> None:
        self._word, self._variables = function.builds.word, function.builds.variables
        self._objects: list[_Object] = []
        self._taken, self.functions = {*taken}, dict[int, str]()  # the stubs that pointers point to
        self._source_names = taken
        cells, used = leader.input.cells, [*used]
        for cell, place in zip(cells, function.names(leader).of_cells, strict=True):
            if cell.space == Space.STATIC_KEYS and cell.value:
                raise NoTestCase("it needs a static key that the kernel has turned on")
            if cell.size != self._word or cell.type == Scalar.SIGNATURE or not self._may_point(cell.value):
                continue
            ctype = place.type.target if place.type and place.type.kind == "pointer" else None
            is_used = any(abs(one.start - cell.value) < REACH for one in used)
            is_plausible = ctype and ctype.kind != "function" and cell.value % REACH == 0
            if (is_used or is_plausible) and not self._object_at(cell.value):
                self._objects.append(_Object(self.new_name(place.text, "object"), cell.value, ctype))
            self.include(cell.value)
        for one in used:
            if not self._object_at(one.start):
                raise NoTestCase(f"it uses memory at {one.start:#x}, which no pointer leads to")
            self.include(one.start)
            self.include(one.stop - 1)

    def new_name(self, pointer: str, suffix: str) -> str:
        """Make up a name for what a pointer points to."""
        word = re.findall(r"[A-Za-z]\w*", re.sub(r" bytes\)|\b0x\w+", "", pointer))[-1:] or ["an"]
        self._taken.add(name := unused_name(f"{word[0]}_{suffix}", self._taken))
        return name

    def _may_point(self, value: int) -> bool:
        return NULL_SIZE <= value < (1 << 8 * self._word) - NULL_SIZE

    def _object_at(self, address: int) -> _Object | None:
        known = {one.base: one for one in self._objects}
        start = max((start for start in self._variables if start <= address), default=0)
        if place := self._variables.get(start):
            size = place.type.size if place.type else 0
            if address - start < (size or SYMBOL_SPACING // 2):
                if place.text not in self._source_names:
                    raise NoTestCase(f"`main` cannot reach the variable {place.text}")
                if start not in known:
                    self._objects.append(_Object(place.text, start, place.type, is_variable=True))
                return known.get(start, self._objects[-1])
        near = [one for one in self._objects if not one.is_variable and abs(address - one.base) < REACH]
        return min(near, key=lambda one: abs(address - one.base), default=None)

    def include(self, address: int) -> None:
        """Make the object at an address large enough to hold it. Do nothing if there is none."""
        if found := self._object_at(address):
            found.low, found.high = (
                min(found.low, address - found.base),
                max(found.high, address - found.base + 1),
            )

    def declarations(self) -> Iterator[str]:
        """Yield the C that declares the objects, other than the source's variables."""
        for one in (one for one in self._objects if not one.is_variable):
            if one.element:
                yield f"static {one.element.spelling} {one.name}{f'[{one.count}]' * bool(one.count)};"
            else:
                end = one.base + max(one.high, one.type.size if one.type else 0)
                size = -(-(end - one.first) // ALIGNMENT) * ALIGNMENT
                yield f"static _Alignas({ALIGNMENT}) char {one.name}[{size}];"

    def elements_of(self, variable: str) -> int:
        """Give how many elements a variable needs that the source declares as an array of unknown size."""
        return next((one.count for one in self._objects if one.name == variable and one.element), 1)

    def slots(self, wanted: range, value: int = 0) -> list[Slot]:
        """Give the scalars that hold these bytes. `value` is theirs, and helps to choose within a union."""
        found = self._object_at(wanted.start)
        assert found
        if (
            found.is_variable
            and found.type
            and (found.type.is_const or (found.element or found.type).is_const)
        ):
            raise NoTestCase(f"`main` cannot set {found.name}, which is const")
        if not (element := found.element):
            start = f"(char *)&{found.name}" if found.is_variable else found.name
            if found.is_variable and not (found.type and found.type.size):
                raise NoTestCase(f"the size of {found.name} is not known")
            spelling = "unsigned long" if len(wanted) == self._word else UNSIGNED.get(len(wanted))
            if not spelling or wanted.start % len(wanted):
                return [slot for at in wanted for slot in self.slots(range(at, at + 1))]
            return [
                Slot(
                    f"*({spelling} *)({start} + {wanted.start - found.first})",
                    None,
                    wanted.start,
                    8 * len(wanted),
                )
            ]
        is_pointer = len(wanted) == self._word and bool(self._object_at(value) or value in self.functions)
        indexes = range(
            (wanted.start - found.base) // element.size, (wanted.stop - 1 - found.base) // element.size + 1
        )
        parts = (
            (f"{found.name}[{at}]" if found.count else found.name, element, found.base + at * element.size)
            for at in indexes
        )
        return [slot for part in parts for slot in slots_in(*part, wanted, is_pointer)]

    def _address(self, value: int) -> tuple[str, CType | None] | None:
        """Spell an address within an object, and give the type that it points to if that is known."""
        if value in self.functions:
            return self.functions[value], None
        if not self._may_point(value) or not (found := self._object_at(value)):
            return None
        offset, element = value - found.first, found.element
        if element and offset % element.size == 0:
            return f"&{found.name}[{offset // element.size}]" if found.count else f"&{found.name}", element
        start = f"(char *)&{found.name}" if element or found.is_variable else found.name
        return f"({start} + {offset})" if offset else start, None

    def is_address(self, value: int) -> bool:
        return bool(self._address(value))

    def literal(self, value: int, ctype: CType | None, bits: int) -> str:
        """Spell a value of this type and width."""
        kind, address = (
            ctype.kind if ctype else "integer",
            self._address(value) if bits == 8 * self._word else None,
        )
        signed = value - (value >> bits - 1 << bits)
        if ctype and kind == "pointer":
            if address and address[1] and address[1].spelling == ctype.target.spelling:
                return address[0]
            return f"(void *){address[0] if address else _number(signed) + 'L'}" if value else "0"
        if address and kind == "integer":
            return f"(unsigned long){address[0]}"
        if kind == "float":
            return _real(struct.unpack("<d" if bits == 64 else "<f", value.to_bytes(bits // 8, "little"))[0])
        if ctype and ctype.is_signed:
            return f"({signed + 1} - 1)" if bits >= 32 and signed == -(1 << bits - 1) else _number(signed)
        return _number(value)


def _number(value: int) -> str:
    if value < 0 and value < -9999:
        return str(value)  # a hexadecimal one may be unsigned
    return str(value) if value <= 9999 else hex(value)


def _real(value: float) -> str:
    if math.isnan(value):
        return '__builtin_nan("")'
    return f"{'-' * (value < 0)}__builtin_inf()" if math.isinf(value) else repr(value)
