"""Writes the C that passes a prototype's values between the host's mailbox and emulated code.

The oracle compiles this glue, so kbisect needs to know no calling convention. An *entry* calls the function
under test. A *stub* stands in for a function that the unit calls and does not define.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kbisect.emulate.debug_info import CType
from kbisect.emulate.errors import CannotCompare
from kbisect.emulate.layout import MOST_FIELDS, RESULT_OFFSET, VALUES_SIZE, Scalar
from kbisect.emulate.structs import Field

NAME = "GLUE_NAME"  # stands for the function's name in the text
VARIADIC_WORDS = 6  # made up for a function that takes any number of arguments
_SCALARS = {"integer": Scalar.INTEGER, "pointer": Scalar.POINTER, "bool": Scalar.BOOL, "float": Scalar.FLOAT}
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long", 16: "__int128"}
_FLOATS = {4: "float", 8: "double"}


class Leaf(NamedTuple):
    """One scalar of an argument or of a result."""

    parameter: int  # -1 for the result
    path: str  # such as ".pos.x" within a struct; "" for a whole value
    type: CType | None
    field: Field


@dataclass(frozen=True)
class Prototype:
    """A function's type as the emulator needs it."""

    type: CType
    arguments: list[Leaf]
    results: list[Leaf]
    has_format: bool
    text: str  # of its entry or its stub


def _spelling(ctype: CType) -> str:
    """Spell a type that is passed as this one is, and that needs no declaration."""
    if ctype.kind in ("void", "bool", "pointer"):
        return {"void": "void", "bool": "_Bool", "pointer": "__typeof__(void *)"}[ctype.kind]
    if ctype.kind == "integer" and ctype.size in _INTEGERS:
        return f"{'signed' if ctype.is_signed else 'unsigned'} {_INTEGERS[ctype.size]}"
    if ctype.kind == "float" and (ctype.size in _FLOATS or ctype.name == "long double"):
        return _FLOATS.get(ctype.size, ctype.name)
    if ctype.kind == "array":
        return f"__typeof__({_spelling(ctype.target)}[{ctype.size // (ctype.target.size or 1)}])"
    if ctype.kind not in ("struct", "union"):
        raise CannotCompare("its prototype has a vector or a complex number")
    members = "".join(
        f"{_spelling(member.type)} m{index}{f':{member.bits}' if member.bits else ''}; "
        for index, member in enumerate(ctype.members)
    )
    plain = [member for member in ctype.members if member.type.kind in _SCALARS and not member.bits]
    is_packed = any((member.offset | ctype.size) % min(member.type.size, 4) for member in plain)
    attributes = ["packed"] * is_packed + [f"aligned({ctype.alignment})"] * bool(ctype.alignment)
    return f"{ctype.kind} {{ {members}}} __attribute__(({', '.join(attributes)}))"


def _scalars(ctype: CType, path: str, offset: int) -> Iterator[tuple[str, CType | None, int, int]]:
    """Yield the path, type, offset and size of each scalar in a value. Padding is left out."""
    if ctype.kind in _SCALARS and ctype.size <= 8:
        yield path, ctype, offset, ctype.size
    elif ctype.kind in _SCALARS:  # of a `long double`, these ten bytes count on every arch
        yield path, None, offset, 8
        yield path, None, offset + 8, 2 if ctype.kind == "float" else 8
    elif ctype.kind == "array":
        for index in range(min(ctype.size // (ctype.target.size or 1), MOST_FIELDS + 1)):
            yield from _scalars(ctype.target, f"{path}[{index}]", offset + index * ctype.target.size)
    elif ctype.kind in ("struct", "union"):
        largest = sorted(ctype.members, key=lambda member: -member.type.size)[:1]
        covered = set()
        for member in largest if ctype.kind == "union" else ctype.members:
            inner = f"{path}.{member.name}" if member.name else path
            if not member.bits:
                yield from _scalars(member.type, inner, offset + member.offset)
            for byte in range(member.offset, member.offset + (member.first_bit + member.bits + 7) // 8):
                if byte not in covered:
                    covered.add(byte)
                    yield inner, None, offset + byte, 1


def _is_widened(ctype: CType, word: int) -> bool:
    """Say whether the glue stores a value as a whole register, so that a wrong upper half shows."""
    return ctype.kind in ("integer", "bool") and ctype.size < word


def _leaves(ctype: CType, parameter: int, offset: int, word: int) -> Iterator[Leaf]:
    for path, scalar, start, size in _scalars(ctype, "", offset):
        pointee = scalar.target if scalar and scalar.kind == "pointer" else None
        field = Field(
            offset=start,
            size=size,
            seen_size=word if _is_widened(ctype, word) else size,
            type=_SCALARS[scalar.kind] if scalar else Scalar.INTEGER,
            pointee_size=min(pointee.size, 0xFFFF) if pointee else 0,
            is_writable=bool(pointee and not pointee.is_const),
        )
        yield Leaf(parameter, path, scalar, field)


def _store(ctype: CType, spelling: str, offset: int, value: str, word: int) -> str:
    """Give the statement that puts a value in the mailbox."""
    if _is_widened(ctype, word):
        return f"AT(long, {offset}) = {'(int)' if ctype.size == 4 else ''}{value};"
    return f"{value};" if ctype.kind == "void" else f"AT({spelling}, {offset}) = {value};"


def prototype(function: CType, word: int, *, is_entry: bool) -> Prototype:
    """Give a function's prototype with the text of its entry, or else of its stub."""
    if not function.has_prototype:
        raise CannotCompare("it has no prototype")
    types = [member.type for member in function.members]
    names, returned = [f"{NAME}_{index}" for index in range(len(types))], f"{NAME}_result"
    offsets = [0]
    for ctype in types:
        offsets.append(offsets[-1] + (ctype.size + 15) // 16 * 16)
    arguments = [leaf for at, ctype in enumerate(types) for leaf in _leaves(ctype, at, offsets[at], word)]
    results = list(_leaves(function.target, -1, RESULT_OFFSET, word))
    lines = [
        f"typedef {_spelling(ctype)} {name};"
        for ctype, name in zip([*types, function.target], [*names, returned], strict=True)
    ]
    dots = ["..."] * function.is_variadic
    has_format = bool(dots and types and types[-1].kind == "pointer" and types[-1].target.size == 1)
    if is_entry:
        values = [f"AT({name}, {offset})" for name, offset in zip(names, offsets, strict=False)]
        for index in range(VARIADIC_WORDS * len(dots)):
            values.append(f"AT(long, {offsets[-1]})")
            arguments.append(Leaf(len(types) + index, "", None, Field(offsets[-1], 0, word, word)))
            offsets[-1] += word
        pointer = f"({returned} (*)({', '.join(names + dots) or 'void'}))(unsigned long)box->function"
        call = _store(function.target, returned, RESULT_OFFSET, f"({pointer})({', '.join(values)})", word)
        lines.append(f"void {NAME}(void) {{ {call} ask(RETURNED); }}")
    else:
        parameters = [f"{name} a{index}" for index, name in enumerate(names)]
        body = [_store(ctype, names[at], offsets[at], f"a{at}", word) for at, ctype in enumerate(types)]
        if has_format:
            body.append(f"__builtin_va_list list; __builtin_va_start(list, a{len(types) - 1});")
            body.append("read_extras(&list);")
        body.append("ask(CALLED);")
        body += [f"return AT({returned}, {RESULT_OFFSET});"] * (function.target.kind != "void")
        lines.append(f"{returned} {NAME}({', '.join(parameters + dots) or 'void'}) {{ {' '.join(body)} }}")
    is_too_large = offsets[-1] > RESULT_OFFSET or RESULT_OFFSET + function.target.size > VALUES_SIZE
    if is_too_large or len(arguments) + len(results) > MOST_FIELDS:
        raise CannotCompare("its prototype has too large a struct")
    return Prototype(function, arguments, results, has_format, "\n".join(lines))
