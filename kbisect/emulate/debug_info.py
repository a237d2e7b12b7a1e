"""Reads the types of a unit's functions and variables from its DWARF. Each is read when first needed."""

from __future__ import annotations

import io
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from elftools.dwarf.die import DIE

_KINDS = {
    "DW_TAG_pointer_type": "pointer",
    "DW_TAG_structure_type": "struct",
    "DW_TAG_union_type": "union",
    "DW_TAG_array_type": "array",
    "DW_TAG_enumeration_type": "integer",
    "DW_TAG_subroutine_type": "function",
    "DW_TAG_subprogram": "function",
}
_ENCODINGS = {2: "bool", 4: "float", 5: "integer", 6: "integer", 7: "integer", 8: "integer", 16: "integer"}
_KEYWORDS = {
    "DW_TAG_structure_type": "struct",
    "DW_TAG_union_type": "union",
    "DW_TAG_enumeration_type": "enum",
}
_SHORTER = {
    f"{size} {sign}int": f"{sign}{size}"
    for size in ("short", "long", "long long")
    for sign in ("", "unsigned ")
}
_SIGNED = (5, 6)
_ALIASES = ("typedef", "const_type", "volatile_type", "restrict_type", "atomic_type")


def _attribute(die: DIE | None, name: str, default: Any = None) -> Any:
    found = die.attributes.get(f"DW_AT_{name}") if die else None
    return found.value if found else default


def _name(die: DIE | None) -> str:
    return bytes(_attribute(die, "name", b"")).decode(errors="replace")


def _type_of(die: DIE) -> DIE | None:
    return die.get_DIE_from_attribute("DW_AT_type") if "DW_AT_type" in die.attributes else None


class Member(NamedTuple):
    """A member of a struct or a union, or a parameter of a function."""

    name: str
    type: CType
    offset: int = 0
    bits: int = 0  # of a bit-field
    first_bit: int = 0  # from `offset`


class CType:
    """A C type, seen through its typedefs and qualifiers.

    Its `kind` is void, integer, bool, float, pointer, struct, union, array, function or other.
    """

    def __init__(self, die: DIE | None) -> None:
        self.is_const, self.alignment, self._alias = False, 0, ""
        while die and str(die.tag).removeprefix("DW_TAG_") in _ALIASES:
            self.is_const |= die.tag == "DW_TAG_const_type"
            self._alias = self._alias or _name(die)
            die = _type_of(die)
        self._die = die
        self.kind = "void"
        if die:
            self.alignment = _attribute(die, "alignment", 0)
            self.kind = _KINDS.get(str(die.tag)) or _ENCODINGS.get(_attribute(die, "encoding"), "other")
        if _attribute(die, "GNU_vector"):
            self.kind = "other"

    @property
    def name(self) -> str:
        return _name(self._die)

    @property
    def spelling(self) -> str:
        """C for this type without its qualifiers, to stand before a name. It is "" if there is none."""
        if self.kind == "pointer":
            return self._alias or f"{self.target.spelling or 'void'} *"
        if self._alias or not self._die:
            return self._alias or "void"
        keyword = _KEYWORDS.get(str(self._die.tag))
        if keyword:
            return self.name and f"{keyword} {self.name}"
        return _SHORTER.get(self.name, self.name) if self.kind != "function" else ""

    @property
    def is_signed(self) -> bool:
        return _attribute(self._die, "encoding") in _SIGNED

    @cached_property
    def target(self) -> CType:
        """What a pointer points to, an array's element, or a function's result."""
        return CType(self._die and _type_of(self._die))

    @cached_property
    def size(self) -> int:
        """The size in bytes, or 0 if it has none or is incomplete."""
        if self._die and self.kind == "array":
            size = self.target.size
            for bounds in self._die.iter_children():
                last = _attribute(bounds, "upper_bound", -1)
                count = _attribute(bounds, "count", last + 1 if isinstance(last, int) else 0)
                size *= count if isinstance(count, int) else 0
            return size
        default = self._die.cu["address_size"] if self._die and self.kind == "pointer" else 0
        size = _attribute(self._die, "byte_size", default)
        return size if isinstance(size, int) else 0

    @cached_property
    def _children(self) -> list[DIE]:
        return list(self._die.iter_children()) if self._die else []

    @cached_property
    def members(self) -> list[Member]:
        """The members of a struct or a union, or the parameters of a function."""
        found = []
        for child in self._children:
            if child.tag in ("DW_TAG_member", "DW_TAG_formal_parameter"):
                bits, start = _attribute(child, "bit_size", 0), _attribute(child, "data_bit_offset", 0)
                if "DW_AT_bit_offset" in child.attributes:  # this form counts from the top of the storage
                    start = 8 * _attribute(child, "byte_size", 0) - _attribute(child, "bit_offset") - bits
                offset, first_bit = divmod(8 * _attribute(child, "data_member_location", 0) + start, 8)
                found.append(Member(_name(child), CType(_type_of(child)), offset, bits, first_bit))
        return found

    @property
    def is_variadic(self) -> bool:
        return any(child.tag == "DW_TAG_unspecified_parameters" for child in self._children)

    @property
    def has_prototype(self) -> bool:
        """Whether a function's parameters are known, and are passed as they are declared."""
        is_defined = self._die and self._die.tag == "DW_TAG_subprogram" and not self._is_declaration
        return bool(_attribute(self._die, "prototyped") or (is_defined and not self.members))

    @property
    def never_returns(self) -> bool:
        return bool(_attribute(self._die, "noreturn"))

    @property
    def _is_declaration(self) -> bool:
        return bool(_attribute(self._die, "declaration"))


class DebugInfo:
    """The functions and variables that a linked file declares at the top level, by their symbols' names."""

    def __init__(self, path: Path) -> None:
        from elftools.elf.elffile import ELFFile  # slow to load, and `check` does not need it

        self._dies: dict[str, DIE] = {}
        self._types: dict[str, CType] = {}
        dwarf = ELFFile(io.BytesIO(path.read_bytes())).get_dwarf_info(relocate_dwarf_sections=False)
        for unit in list(dwarf.iter_CUs())[:1]:  # any other is libgcc's
            for die in unit.get_top_DIE().iter_children():
                if die.tag in ("DW_TAG_subprogram", "DW_TAG_variable") and "DW_AT_name" in die.attributes:
                    name = bytes(_attribute(die, "linkage_name", b"")).decode(errors="replace") or _name(die)
                    is_builtin = _name(die).startswith("__builtin_")
                    if not (name in self._dies and (is_builtin or _attribute(die, "declaration"))):
                        self._dies[name] = die

    def type_of(self, name: str) -> CType | None:
        if name not in self._types and (die := self._dies.get(name)):
            self._types[name] = CType(die if die.tag == "DW_TAG_subprogram" else _type_of(die))
        return self._types.get(name)
