"""Writes what `main` and each stub do, from the input on which a function differs.

The test replays the oracle's run up to the first difference, checks that one thing, and ends there.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kbisect.emulate.builds import Function
from kbisect.emulate.debug_info import CType
from kbisect.emulate.glue import Leaf, Prototype
from kbisect.emulate.layout import MOST_HANDED, TOKEN, Part, Space, Token
from kbisect.emulate.lost_registers import lost_registers
from kbisect.emulate.machine import CANDIDATE, Trace
from kbisect.emulate.names import Callee
from kbisect.emulate.rediscover import kind_of
from kbisect.emulate.structs import ITEM, ORIGIN
from kbisect.emulate.trace import ARGUMENT_SHIFT, Mismatch, actions_of, events_of
from kbisect.explain.testcase import checks
from kbisect.explain.testcase.checks import Check
from kbisect.explain.testcase.errors import NoTestCase
from kbisect.explain.testcase.memory import UNSIGNED, Memory, Slot, slots_in
from kbisect.model.difference import BADLY_EXTENDED

LONGEST_TEXT = 400


@dataclass
class Stub:
    """A function that stands in for a callee."""

    parameters: Sequence[str]
    head: str = ""  # for one that the source does not declare, as it is called through a pointer
    calls: list[list[str]] = field(default_factory=list)  # the statements for each call


def unexpected(name: str) -> list[str]:
    return [checks.printing(f"expected no call of {name} here, got one"), "exit(1);"]


class Scene:
    """The statements of `main` and of the stubs. Raises NoTestCase if C cannot set up the input.

    `parameters` has the names of each callee's parameters, and `taken` has every name in the source.
    """

    def __init__(
        self,
        function: Function,
        leader: Trace,
        mismatch: Mismatch,
        parameters: Mapping[str, Sequence[str]],
        taken: set[str],
    ) -> None:
        self._function, self._word, self._mismatch = function, function.builds.word, mismatch
        self._is_extension = kind_of(function, leader, mismatch) == BADLY_EXTENDED
        self._lost = lost_registers(function, leader, mismatch)
        self._leader = function.lead(leader.input, mismatch.event + 1)
        self._candidate = function.follow(CANDIDATE, self._leader._replace(blocks=mismatch.blocks))
        self._cells, self._event = self._leader.input.cells, events_of(self._leader, self._word)[-1]
        if self._event.action[0] == Part.TRAP:
            raise NoTestCase("the right code traps there")
        self._read = [
            range(one.address, one.address + one.size) for one in self._cells if one.space == Space.MEMORY
        ]
        written = [range(at, at + 1) for at in self._written(self._leader)]
        checked = (
            [range(mismatch.key[1], mismatch.key[1] + 1)]
            if mismatch.key and mismatch.key[0] == Part.WRITE
            else []
        )
        self.memory = Memory(function, self._leader, [*self._read, *written, *checked], taken)
        self._first = {
            cell.address + at: cell.value >> 8 * at & 0xFF
            for cell in self._cells
            if cell.space == Space.MEMORY
            for at in range(cell.size)
        }
        self.stubs = {name: Stub(names) for name, names in parameters.items()}
        self.main = self._write(function.callees(self._leader))

    def _written(self, trace: Trace, whole_words: bool = False) -> dict[int, int]:
        """Give the bytes that a run changed, or with `whole_words` all that it knew of those words."""
        found: dict[int, int] = {}
        for item, origin in zip(
            ITEM.iter_unpack(trace.items), ORIGIN.iter_unpack(trace.origins), strict=True
        ):
            changed = [at for at in range(self._word) if whole_words or origin[2] >> at & 1]
            found |= {item[2] + at: origin[0] >> 8 * at & 0xFF for at in changed if item[0] == Part.WRITE}
        return found

    def _write(self, callees: Sequence[Callee]) -> list[str]:
        stubs = [self._stub_for(callee) for callee in callees]
        for index in set(self._event.items.values()):
            self.memory.include(ORIGIN.unpack_from(self._leader.origins, index * ORIGIN.size)[0])
        last = self._mismatch.event
        for number, (name, callee) in enumerate(zip(stubs[:last], callees, strict=False)):
            self.stubs[name].calls.append(self._answer(number, self.stubs[name], callee.prototype))
        setup, call = self._call()
        if self._event.action[0] == Part.RETURN:
            ending = self._check(call, self._function.entry.results, ())
            statements = [*setup, *(ending.ending(in_main=True) if ending else [f"{call};", "return 0;"])]
        else:
            name, prototype = stubs[last], callees[last].prototype
            ending = self._check(
                "", prototype.arguments if prototype else [], self.stubs[name].parameters, name
            )
            self.stubs[name].calls.append(ending.ending(in_main=False) if ending else ["exit(0);"])
            statements = [
                *setup,
                f"{call};",
                checks.printing(f"expected a call of {name}, got none"),
                "return 1;",
            ]
        self._forbid_stray_call(stubs[last:])
        return [*self._assignments(), *statements]

    def _stub_for(self, callee: Callee) -> str:
        """Give the name of a callee's stub. One that is called through a pointer gets a new one."""
        if callee.name in self.stubs:
            return callee.name
        if callee.name or not callee.prototype:
            raise NoTestCase(f"it calls {callee.name or 'through a pointer'}, of which the type is not known")
        if callee.address not in self.memory.functions:
            pointer, ctype = (
                self._function.names(self._leader).pointer_with(callee.address),
                callee.prototype.type,
            )
            name = self.memory.functions[callee.address] = self.memory.new_name(
                pointer.text if pointer else "", "stub"
            )
            names = [f"a{number + 1}" for number in range(len(ctype.members))]
            declared = [f"{_spelled(one.type)} {own}" for one, own in zip(ctype.members, names, strict=True)]
            listed = ", ".join(declared + ["..."] * ctype.is_variadic) or "void"
            self.stubs[name] = Stub(names, f"{_spelled(ctype.target)} {name}({listed})")
        return self.memory.functions[callee.address]

    def _forbid_stray_call(self, expected: Sequence[str]) -> None:
        """Where the candidate's wrong turn is one more call of a stub, make that call fail the test."""
        actions = actions_of(self._candidate)[self._mismatch.event :]
        if not self._mismatch.key and actions and actions[0][0] == Part.CALL:
            callee = self._function.builds.callee(actions[0])
            name = callee.name or self.memory.functions.get(callee.address, "")
            if name in self.stubs and name not in expected:
                self.stubs[name].calls.append(unexpected(name))

    def _assignments(self) -> Iterator[str]:
        """Yield the statements that give memory its first values. It starts as zeros."""
        done: set[tuple[int, int]] = set()
        for wanted in self._read:
            for slot in self.memory.slots(
                wanted, Slot("", None, wanted.start, 8 * len(wanted)).read(self._first)
            ):
                if (value := slot.read(self._first)) and (slot.address, slot.first_bit) not in done:
                    done.add((slot.address, slot.first_bit))
                    yield f"{slot.text} = {self.memory.literal(value, slot.type, slot.bits)};"

    def _values(self, space: int) -> dict[int, int]:
        return {cell.address: cell.value for cell in self._cells if cell.space == space}

    def _whole_value(
        self, name: str, ctype: CType | None, leaves: Mapping[int, Leaf], space: int
    ) -> tuple[list[str], str]:
        """Spell an argument or a result. A struct needs statements first, which fill a variable `name`."""
        values, first = self._values(space), next(iter(leaves.values()), None)
        if first and len(leaves) == 1 and not first.path:
            return [], self.memory.literal(
                values.get(next(iter(leaves)), 0), first.type, 8 * first.field.size
            )
        if not ctype or not first or ctype.kind not in ("struct", "union"):
            raise NoTestCase("it passes a value that is wider than 64 bits, or an empty one")
        start = first.field.offset // 16 * 16
        content = {
            leaf.field.offset - start + at: values.get(number, 0) >> 8 * at & 0xFF
            for number, leaf in leaves.items()
            for at in range(leaf.field.size)
        }
        slots = [slot for slot in slots_in(name, ctype, 0, range(ctype.size)) if slot.read(content)]
        filling = [
            f"{one.text} = {self.memory.literal(one.read(content), one.type, one.bits)};" for one in slots
        ]
        return [f"{_spelled(ctype)} {name} = {{0}};", *filling], name

    def _call(self) -> tuple[list[str], str]:
        """Give the call of the function, after the statements that its arguments need."""
        entry, statements, arguments = self._function.entry, [], []
        for number in dict.fromkeys(leaf.parameter for leaf in entry.arguments):
            leaves = {at: leaf for at, leaf in enumerate(entry.arguments) if leaf.parameter == number}
            ctype = entry.type.members[number].type if number < len(entry.type.members) else None
            filling, value = self._whole_value(f"argument{number + 1}", ctype, leaves, Space.ARGUMENTS)
            statements += filling
            arguments.append(value if ctype else f"(long){value}")
        return statements, f"{self._function.name}({', '.join(arguments)})"

    def _answer(self, number: int, stub: Stub, prototype: Prototype | None) -> list[str]:
        """Give a stub's statements for one call: it fills what it was handed, and returns."""
        if not prototype:
            return ["return 0;"]
        statements = []
        for cell in (cell for cell in self._cells if cell.space == Space.ANSWERS + number):
            if argument := cell.address >> ARGUMENT_SHIFT:
                content = dict(enumerate(cell.value.to_bytes(8, "little"), cell.address % MOST_HANDED))
                wanted = range(min(content), min(content) + cell.size)
                for slot in _handed_slots(prototype.arguments[argument - 1], stub.parameters, wanted):
                    statements.append(
                        f"{slot.text} = {self.memory.literal(slot.read(content), slot.type, slot.bits)};"
                    )
        junk = int.from_bytes([self._candidate.junk] * self._word)
        statements += (checks.changing(register, junk) for register in self._lost)
        if prototype.type.target.kind == "void":
            return [*statements, "return;"]
        leaves = dict(enumerate(prototype.results))
        filling, value = self._whole_value("result", prototype.type.target, leaves, Space.ANSWERS + number)
        return [*statements, *filling, f"return {value};"]

    def _check(
        self, call: str, leaves: Sequence[Leaf], parameters: Sequence[str], callee: str = ""
    ) -> Check | None:
        """Check the value that differs: after `call` in `main`, or else in the callee's stub."""
        if not self._mismatch.key:
            return None
        part, where = self._mismatch.key
        if part == Part.CLOBBERED:
            return checks.of_preserved(self._function.builds.arch.emulator.preserved[where].lower(), call)
        if part == Part.WRITE:
            check = self._check_store(where)
            return check._replace(statements=[f"{call};"] * bool(call) + check.statements)
        index = self._event.items[part, where]
        raw = ORIGIN.unpack_from(self._leader.origins, index * ORIGIN.size)[0]
        if part in (Part.HANDED, Part.BUFFER):
            offset = where % (1 << ARGUMENT_SHIFT)
            content = dict(enumerate(raw.to_bytes(8, "little"), offset - offset % self._word))
            slots = _handed_slots(leaves[where >> ARGUMENT_SHIFT], parameters, range(offset, offset + 1))
            if not slots:
                raise NoTestCase("it differs in the padding of a struct")
            slot = slots[0]
            return self._check_value(f"{slot.text} in {callee}", slot, slot.read(content), index)
        if where >= len(leaves):
            return self._check_extra(where, len(leaves), parameters[-1], callee)
        leaf = leaves[where]
        if not leaf.type:
            raise NoTestCase("it differs in a bit-field or a wide number that is passed by value")
        text = (call or parameters[leaf.parameter]) + leaf.path
        what = f"{text} in {callee}" if callee else f"{self._function.name}(){leaf.path}"
        if self._is_extension:
            return checks.of_register(what, text, leaf.field.size, raw)
        bits = 8 * leaf.field.size
        return self._check_value(what, Slot(text, leaf.type, 0, bits), raw % (1 << bits), index)

    def _check_value(self, what: str, slot: Slot, due: int, item: int | None) -> Check:
        """Check one scalar. `item` is its place in the trace, which tells a build's own pointer."""
        _, mask, _, token = (
            (0,) * 4 if item is None else ITEM.unpack_from(self._leader.items, item * ITEM.size)
        )
        if mask == TOKEN and token >> 56 == Token.TEXT:
            text = self._function.builds.machine.read_constant(due, LONGEST_TEXT).partition(b"\0")[0]
            return checks.of_text(what, slot.text, text)
        if mask == TOKEN and token >> 56 == Token.NAMED:
            name, offset = self._function.builds.machine.names[token >> 32 & 0xFFFFFF], token & 0xFFFFFFFF
            self.memory.functions[due] = f"((char *)&{name} + {offset})" if offset else f"&{name}"
        elif mask == TOKEN and token >> 56 != Token.SHARED:
            raise NoTestCase("the right value is an address that `main` cannot name")
        return checks.of_value(what, slot.text, slot.type, slot.bits, due, self.memory)

    def _check_extra(self, where: int, named: int, last_parameter: str, callee: str) -> Check:
        """Check one of the arguments that `...` takes."""
        statements = ["__builtin_va_list list;", f"__builtin_va_start(list, {last_parameter});"]
        for number in range(named, where + 1):
            index = self._event.items[Part.ARGUMENT, number]
            raw, _, mask = ORIGIN.unpack_from(self._leader.origins, index * ORIGIN.size)
            statements.append(f"__builtin_va_arg(list, {UNSIGNED[mask.bit_length()]});")
        slot = Slot(statements.pop()[:-1], None, 0, 8 * mask.bit_length())
        check = self._check_value(f"argument {where + 1} of {callee}", slot, raw, index)
        return check._replace(statements=statements + check.statements)

    def _check_store(self, address: int) -> Check:
        """Check the scalar that holds a byte which the candidate stores wrongly, or fails to store."""
        due, found = (self._first | self._written(one, True) for one in (self._leader, self._candidate))
        word = range(address - address % self._word, address - address % self._word + self._word)
        is_pointer = self.memory.is_address(Slot("", None, word.start, 8 * self._word).read(due))
        is_pointer |= (Part.WRITE, address) in self._event.tokens
        wanted = word if is_pointer else range(address, address + 1)
        slots = self.memory.slots(wanted, Slot("", None, word.start, 8 * len(wanted)).read(due))
        slot = next((one for one in slots if one.read(due) != one.read(found)), slots[0] if slots else None)
        if not slot:
            raise NoTestCase("it differs in the padding of a struct")
        if slot.read(due) == slot.read(found) and slot.address not in self._first:
            # One build stores a 0 and the other nothing, so it must not start as 0.
            self._first[slot.address] = 1 << slot.first_bit
            self._read.append(slot.addresses)
            due = due if address in self._written(self._leader) else due | {slot.address: 1 << slot.first_bit}
        return self._check_value(
            slot.text, slot, slot.read(due), self._event.items.get((Part.WRITE, address))
        )


def _spelled(ctype: CType) -> str:
    if not ctype.spelling:
        raise NoTestCase("it passes a value whose type has no name")
    return ctype.spelling


def _handed_slots(leaf: Leaf, parameters: Sequence[str], wanted: range) -> list[Slot]:
    """Give the scalars that hold these bytes of what a stub's argument points to."""
    pointer, target = parameters[leaf.parameter] + leaf.path, leaf.type.target if leaf.type else None
    if target and target.size > 1 and not target.is_const and wanted.stop <= target.size:
        slots = slots_in(f"(*{pointer})", target, 0, wanted)
        return [slot._replace(text=slot.text.replace(f"(*{pointer}).", f"{pointer}->")) for slot in slots]
    return [
        Slot(
            f"*({UNSIGNED[len(wanted)]} *)((char *){pointer} + {wanted.start})",
            None,
            wanted.start,
            8 * len(wanted),
        )
    ]
