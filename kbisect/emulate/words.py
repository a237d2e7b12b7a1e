"""Puts a mismatch in words, with the names that the source uses."""

import struct
from collections.abc import Collection, Sequence

from kbisect.base.text import one_line
from kbisect.emulate.builds import Function
from kbisect.emulate.debug_info import CType
from kbisect.emulate.glue import Leaf
from kbisect.emulate.layout import NULL_SIZE, TOKEN, End, Part, Token
from kbisect.emulate.machine import Trace
from kbisect.emulate.names import Place, inside
from kbisect.emulate.origin import Recorded
from kbisect.emulate.structs import ITEM
from kbisect.emulate.trace import ARGUMENT_SHIFT, BYTEWISE, Key, Mismatch

MOST_CONDITIONS = 4
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")
_VAGUE = {
    Token.STACK: "an address on its stack",
    Token.CODE: "an address in its code",
    Token.CONSTANT: "the address of a constant",
    Token.PRIVATE: "the address of a static variable",
}


class Wording:
    """Words for what happens on one input."""

    def __init__(self, function: Function, leader: Trace, floats: Collection[int]) -> None:
        self._floats = floats
        self._function, self._builds, self._cells = function, function.builds, leader.input.cells
        self._names, self._callees = function.names(leader, floats), function.callees(leader)

    def sentence(
        self, conditions: Sequence[int], mismatch: Mismatch, candidate: Recorded, oracle: Recorded
    ) -> str:
        """Say for which values of the input the candidate does what, and what the references do."""
        given = [self._condition(index) for index in sorted(conditions[:MOST_CONDITIONS])]
        start = f"with {_listed(given)}, " if given else ""
        if mismatch.key:
            wrong, right = self._values(mismatch.event, mismatch.key, candidate, oracle)
        else:
            wrong = self._action(candidate, mismatch.event, "s")
            wrong += ", which no sound build of the unit calls" * bool(self.stray_callee(candidate, mismatch))
            right = self._action(oracle, mismatch.event, "")
        return one_line(f"{start}the candidate {wrong}; GCC and Clang {right}", 600)

    def stray_callee(self, candidate: Recorded, mismatch: Mismatch) -> str:
        """Name what the candidate calls where it differs, if no reference mentions that function at all."""
        calls = self._function.callees(candidate.trace)[mismatch.event : mismatch.event + 1]
        own, *references = (image.undefined for image in self._builds.linker.images)
        return "".join(
            one.name
            for one in calls
            if one.name in own and not any(one.name in other for other in references)
        )

    def _condition(self, index: int) -> str:
        cell, place = self._cells[index], self._names.of_cells[index]
        return f"`{place.text}` = {self._number(cell.value, cell.size, place.type, but=place)}"

    def _callee(self, run: Recorded, event: int) -> str:
        action = run.events[event].action
        pointer = self._names.pointer_with(action[2])
        return f"`{self._builds.callee(action).name or (pointer.text if pointer else hex(action[2]))}`"

    def _leaves(self, run: Recorded, event: int) -> list[Leaf]:
        """Give the scalars of a call's arguments, as far as its prototype is known."""
        action = run.events[event].action
        is_as_leader = not action[1] and event < len(self._callees) and not self._callees[event].name
        prototype = self._callees[event].prototype if is_as_leader else self._builds.callee(action).prototype
        return prototype.arguments if prototype else []

    def _action(self, run: Recorded, event: int, s: str) -> str:
        """Say what a run does at an event. `s` is the ending of the verb."""
        if event == len(run.events):
            if run.trace.end == End.FAULT:
                return "crashes"
            return "runs on without end" if run.trace.end == End.LIMIT else "stops"
        found = run.events[event]
        if found.action[0] == Part.TRAP:
            return f"trap{s}"
        if found.action[0] == Part.RETURN:
            results = self._function.entry.results
            return (
                f"return{s} {self._item(run, event, (Part.RESULT, 0), results[0])}"
                if len(results) == 1
                else f"return{s}"
            )
        leaves = self._leaves(run, event)
        keys = [key for key in found.values if key[0] == Part.ARGUMENT]
        values = [
            self._item(run, event, key, leaves[key[1]] if key[1] < len(leaves) else None) for key in keys
        ]
        listed = ", ".join(value.strip("`") for value in values[:4]) + ", ..." * (len(values) > 4)
        return f"call{s} {self._callee(run, event)[:-1]}{f'({listed})' if values else ''}`"

    def _values(self, event: int, key: Key, candidate: Recorded, oracle: Recorded) -> tuple[str, str]:
        """Say what the candidate and the references do, where they take the same action."""
        part, where = key
        if part == Part.CLOBBERED:
            return (
                f"returns with `{self._builds.arch.emulator.preserved[where].lower()}` changed",
                "preserve it",
            )
        if part in BYTEWISE:
            return self._memory(event, key, candidate, oracle)
        leaves = self._function.entry.results if part == Part.RESULT else self._leaves(oracle, event)
        leaf = leaves[where] if where < len(leaves) else None
        wrong, right = (self._item(run, event, key, leaf) for run in (candidate, oracle))
        if wrong == right:  # as numbers of their type
            wrong, right = (hex(run.events[event].values.get(key, 0)) for run in (candidate, oracle))
            if leaf and leaf.field.size < leaf.field.seen_size:
                found, due = (_extension(int(one, 16), leaf) for one in (wrong, right))
                wrong += f" ({found}, where the ABI has it {due})"
        member = f"`{leaf.path}` of " if leaf and leaf.path else ""
        if part == Part.RESULT:
            return f"returns {wrong}{f' as {member}its result' if member else ''}", f"return {right}"
        number = leaf.parameter if leaf else (leaves[-1].parameter + 1 if leaves else 0) + where - len(leaves)
        return (
            f"calls {self._callee(candidate, event)} with {wrong} as {member}its {_argument(number)}",
            f"pass {right}",
        )

    def _memory(self, event: int, key: Key, candidate: Recorded, oracle: Recorded) -> tuple[str, str]:
        (part, where), word = key, self._builds.word
        # Bytes that keep their value are not in the trace, so take the smallest scalar around the rest.
        bytes_ = [
            at
            for run in (candidate, oracle)
            for kind, at in run.events[event].values
            if kind == part and at // word == where // word
        ]
        size = next(size for size in (1, 2, 4, 8) if min(bytes_) // size == max(bytes_) // size)
        if part == Part.WRITE:
            is_float = not {where & -4, where & -8}.isdisjoint(self._floats)
            place = self._names.at(where, size, "float" if is_float else "integer") or Place(
                f"*{where - where % size:#x}", None
            )
        else:
            leaf = self._leaves(oracle, event)[where >> ARGUMENT_SHIFT]
            place = inside("p", leaf.type, where % (1 << ARGUMENT_SHIFT), size)
        start = where - where % size
        if (
            place.type
            and place.type.kind in ("integer", "pointer", "bool", "float")
            and place.type.size <= word
        ):
            start, size = where - place.offset, place.type.size
        wrong, right = (
            self._stored(run, event, (part, start), size, place.type) for run in (candidate, oracle)
        )
        named = f"`{place.text}`"
        if wrong == right:  # one of them wrote only a part
            named = f"byte {where - start} of {named}"
            wrong, right = (self._stored(run, event, key, 1, None) for run in (candidate, oracle))
        if part != Part.WRITE:
            given = f"{named} = {wrong}, where `p` is its {_argument(leaf.parameter)}"
            return f"calls {self._callee(candidate, event)} with {given}", f"pass {right}"
        is_call = oracle.events[event].action[0] == Part.CALL
        when = f" before it calls {self._callee(candidate, event)}" if is_call else ""
        own = f"sets {named} to {wrong}" if wrong else f"leaves {named} unchanged"
        return own + when, f"set it to {right}" if right else "leave it unchanged"

    def _stored(self, run: Recorded, event: int, key: Key, size: int, ctype: CType | None) -> str:
        """Spell what a run left in some bytes of memory, or give "" if it did not change them."""
        items = run.events[event].items
        index = next(
            (items[key[0], at] for at in range(key[1], key[1] + size) if (key[0], at) in items), None
        )
        if index is None:
            return ""
        shift = 8 * (key[1] % self._builds.word)
        token = self._token(run, index) if size == self._builds.word else ""
        return token or self._spelled(run, run.origins[index][0] >> shift, size, ctype)

    def _item(self, run: Recorded, event: int, key: Key, leaf: Leaf | None) -> str:
        index = run.events[event].items.get(key)
        if index is None:
            return "nothing"
        size = (
            leaf.field.size if leaf else ITEM.unpack_from(run.trace.items, index * ITEM.size)[1].bit_length()
        )
        return self._token(run, index) or self._spelled(
            run, run.origins[index][0], min(size, 8), leaf and leaf.type
        )

    def _token(self, run: Recorded, index: int) -> str:
        """Spell an item that is a token, or give "" for any other."""
        _, mask, _, value = ITEM.unpack_from(run.trace.items, index * ITEM.size)
        if mask != TOKEN or value >> 56 == Token.SHARED:
            return ""
        if value >> 56 == Token.TEXT:
            text = self._builds.machine.read_constant(run.origins[index][0], 400).partition(b"\0")[0]
            return f'"{one_line(text.decode(errors="replace").replace(chr(1), "").replace("`", ""), 40)}"'
        if value >> 56 == Token.NAMED:
            name, offset = self._builds.machine.names[value >> 32 & 0xFFFFFF], value & 0xFFFFFFFF
            return f"`&{name}` + {offset} bytes" if offset else f"`&{name}`"
        return _VAGUE[Token(value >> 56)]

    def _spelled(self, run: Recorded, value: int, size: int, ctype: CType | None) -> str:
        if (
            size > 1
            and run.trace.junk
            and value.to_bytes(8, "little")[:size] == bytes([run.trace.junk]) * size
        ):
            return "a value that was never set"
        return self._number(value, size, ctype)

    def _number(self, value: int, size: int, ctype: CType | None, but: Place | None = None) -> str:
        """Spell a value as its type has it. A pointer is named, but not as the place `but`."""
        bits, kind = 8 * size, ctype.kind if ctype and ctype.size == size else ""
        value %= 1 << bits
        signed = value - (value >> bits - 1 << bits)
        if kind == "float":
            return repr(
                struct.unpack("<d" if size == 8 else "<f", value.to_bytes(size, "little"))[0]
            ).replace("nan", "NaN")
        if kind == "pointer" and not value:
            return "NULL"
        if size == self._builds.word and abs(signed) >= NULL_SIZE:
            pointer = self._names.pointer_with(value)
            if pointer and pointer is not but:
                return f"`{pointer.text}`"
            if not pointer and kind != "integer" and (place := self._names.at(value, 1 << 16)):
                text = place.text[1:] if place.text.startswith("*") else f"&{place.text}"
                return f"`{text}`" + (f" + {place.offset} bytes" if place.offset else "")
        is_signed = ctype.is_signed if ctype and kind == "integer" else size > 1
        number = signed if is_signed and (kind == "integer" or abs(signed) < NULL_SIZE) else value
        is_plain = abs(number) <= 4096 or any(
            0 <= edge - abs(number) <= 1 for edge in (1 << 16, 1 << 31, 1 << 32)
        )
        return str(number) if is_plain else hex(value)


def _extension(register: int, leaf: Leaf) -> str:
    """Say how a narrow value fills the rest of its register."""
    upper, room = register >> 8 * leaf.field.size, 8 * (leaf.field.seen_size - leaf.field.size)
    return {0: "zero-extended", (1 << room) - 1: "sign-extended"}.get(upper, "not extended")


def _argument(number: int) -> str:
    return f"{_ORDINALS[number]} argument" if number < len(_ORDINALS) else f"argument {number + 1}"


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
