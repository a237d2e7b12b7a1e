"""Names made-up memory as C would, by following typed pointers from the arguments and the variables."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from kbisect.emulate.debug_info import CType
from kbisect.emulate.glue import Prototype
from kbisect.emulate.layout import NULL_SIZE, Scalar, Space
from kbisect.emulate.structs import Cell

REACH = 0x8000  # on each side of a made-up pointer
_HANDED = 16  # a cell that fills what a callee was handed has the argument's number above these bits


class Place(NamedTuple):
    """A C expression, with its type if that is known."""

    text: str
    type: CType | None
    offset: int = 0  # of the address that was asked about, within the scalar
    is_guess: bool = False  # the code may take it for another type, as in a union or after container_of


class Callee(NamedTuple):
    """What one of a run's calls went to."""

    name: str  # "" for an indirect call
    prototype: Prototype | None
    address: int = 0  # of an indirect call


class Names:
    """The names of one input's cells, and of any address that they lead to."""

    def __init__(
        self,
        entry: Prototype,
        variables: Mapping[int, Place],
        callees: Sequence[Callee],
        cells: Sequence[Cell],
        word: int,
        floats: Collection[int],  # the addresses that were loaded into floating-point registers
    ) -> None:
        self._entry, self._variables, self._callees = entry, variables, callees
        self._pointers: dict[int, Place] = {}  # by their values
        self.of_cells: list[Place] = []
        # Whether some pointer leads into an object of another type; and whether that is only not known.
        self.has_overlap_of_types = self.may_have_overlap_of_types = False
        for cell in cells:  # in the order of reading, so a pointer comes before what it points to
            may_point = cell.size == word and NULL_SIZE < cell.value < (1 << 8 * word) - NULL_SIZE
            is_float = cell.space == Space.MEMORY and cell.address in floats
            place = self._of_cell(cell, "float" if is_float else "pointer" if may_point else "integer")
            self.of_cells.append(place)
            if not may_point or cell.type == Scalar.SIGNATURE:
                continue
            target = place.type.target if place.type and place.type.kind == "pointer" else None
            is_borrowed = bool(self.at(cell.value, 1))
            if is_borrowed and target and self._holds(cell.value, target):
                continue
            self.has_overlap_of_types |= is_borrowed and bool(target)
            self.may_have_overlap_of_types |= is_borrowed
            if target or not is_borrowed:
                self._pointers.setdefault(cell.value, place)

    def _holds(self, address: int, ctype: CType) -> bool:
        """Say whether an object of this type is known to start at an address."""
        pointer, part = self._pointers.get(address), self.at(address, ctype.size)
        found = [pointer and pointer.type and pointer.type.target, part and not part.offset and part.type]
        return any(one and _is_same(one, ctype) for one in found)

    def _of_cell(self, cell: Cell, kind: str) -> Place:
        if cell.space == Space.MEMORY:
            return self.at(cell.address, cell.size, kind) or Place(f"*{cell.address:#x}", None)
        if cell.space == Space.STATIC_KEYS:
            key = self.at(cell.address, 1 << 16)
            return Place(f"the static key {key.text if key else ''}".strip(), None)
        if cell.space == Space.ARGUMENTS:
            leaf, parameters = self._entry.arguments[cell.address], self._entry.type.members
            name = parameters[leaf.parameter].name if leaf.parameter < len(parameters) else ""
            return Place(f"{name or f'argument{leaf.parameter + 1}'}{leaf.path}", leaf.type)
        number = cell.space - Space.ANSWERS
        name, prototype, address = self._callees[number] if number < len(self._callees) else Callee("", None)
        repeats = sum((one.name, one.address) == (name, address) for one in self._callees[:number])
        name = name or self._pointers.get(address, Place("callback", None)).text
        name += f"#{repeats + 1}" if repeats else ""
        if prototype and 0 < (argument := cell.address >> _HANDED) <= len(prototype.arguments):
            pointer = prototype.arguments[argument - 1].type
            return inside(f"{name}(...).argument{argument}", pointer, cell.address % 256, cell.size, kind)
        if prototype and cell.address < len(prototype.results):
            return Place(
                f"{name}(){prototype.results[cell.address].path}", prototype.results[cell.address].type
            )
        return Place(f"{name}()", None)

    def pointer_with(self, value: int) -> Place | None:
        """Give the cell whose value is this pointer."""
        return self._pointers.get(value)

    def at(self, address: int, size: int, kind: str = "integer") -> Place | None:
        """Name the scalar or the object of this size at an address. None if no name leads there."""
        start = max((start for start in self._variables if 0 <= address - start < REACH), default=None)
        if start is not None:
            name, ctype, *_ = self._variables[start]
            if ctype and (address - start < ctype.size or ctype.kind == "array"):
                return _descend(name, ctype, address - start, size, kind)
            return Place(name if address == start else f"*((char *)&{name} + {address - start})", None)
        around = [value for value in self._pointers if abs(address - value) < REACH]
        near = min(around, key=lambda value: (value > address, abs(address - value)), default=None)
        if near is None:
            return None
        pointer = self._pointers[near]
        found = inside(pointer.text, pointer.type, address - near, size, kind)
        return found._replace(is_guess=True) if pointer.is_guess else found


def inside(pointer: str, ctype: CType | None, offset: int, size: int, kind: str = "integer") -> Place:
    """Name what lies at an offset from a pointer of this type."""
    target = ctype.target if ctype and ctype.kind == "pointer" else None
    pointer = f"({pointer})" if pointer.startswith("*") else pointer
    is_open = target and target.kind == "struct" and [one.type.size for one in target.members[-1:]] == [0]
    if target and target.kind in ("struct", "union") and offset >= 0 and (offset < target.size or is_open):
        found = _descend("", target, offset, size, kind)
        return found._replace(text=f"{pointer}->{found.text[1:]}" if found.text else f"*{pointer}")
    # Before a struct lies more likely the struct that holds it than another of its kind.
    if target and target.size and (target.kind != "struct" or (offset > 0 and not _is_a_link(target))):
        index, rest = divmod(offset, target.size)
        found = _descend(f"{pointer}[{index}]", target, rest, size, kind)
        return found._replace(is_guess=True) if target.kind == "struct" else found
    return Place(
        f"*({pointer} {'-' if offset < 0 else '+'} {abs(offset)} bytes)" if offset else f"*{pointer}", None
    )


def _is_same(one: CType, other: CType) -> bool:
    if (one.kind, one.name, one.size) != (other.kind, other.name, other.size):
        return False
    return one.kind != "pointer" or _is_same(one.target, other.target)


def _is_a_link(ctype: CType) -> bool:
    """Say whether a struct holds only pointers, as a list's node does that is embedded in a larger one."""
    return all(member.type.kind == "pointer" for member in ctype.members)


def _descend(text: str, ctype: CType, offset: int, size: int, kind: str) -> Place:
    """Name the part of an object that lies at an offset, going no deeper than a part of this size."""
    if offset == 0 and size > 8 and ctype.size <= size:
        return Place(text, ctype)
    if ctype.kind == "array" and ctype.target.size:
        index, rest = divmod(offset, ctype.target.size)
        return _descend(f"{text}[{index}]", ctype.target, rest, size, kind)
    found = [
        _descend(f"{text}.{one.name}" if one.name else text, one.type, offset - one.offset, size, kind)
        if not one.bits
        else Place(f"{text}.{one.name}", None)
        for one in (ctype.members if ctype.kind in ("struct", "union") else ())
        if 0 <= offset - one.offset < ((one.first_bit + one.bits + 7) // 8 or one.type.size or REACH)
        if one.type.size or one.type.kind == "array"
    ]

    def misfit(place: Place) -> tuple[bool, bool]:
        """Rank the members of a union: by size, and then by the kind of value that was seen."""
        return not place.type or place.type.size != size, not place.type or place.type.kind != kind

    if ctype.kind in ("struct", "union"):
        best = min(found, key=misfit, default=Place(f"{text}.(padding at {offset})", None))
        return best._replace(is_guess=True) if [*map(misfit, found)].count(misfit(best)) > 1 else best
    return Place(text, ctype, offset)
