"""Finds the first thing that the candidate's run did otherwise than every reference's.

A run is a list of events: each call out of the unit, and then the return or a trap.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from kbisect.emulate.layout import TOKEN, End, Part, Token
from kbisect.emulate.machine import Trace
from kbisect.emulate.structs import ITEM, ORIGIN

Key = tuple[int, int]  # a Part, and which: an argument's number, or the address of one byte
Action = tuple[int, int, int]  # a Part, the callee's number, and an unnamed callee's address
ARGUMENT_SHIFT = 16  # a handed byte's address is its offset, below the number of its argument
BYTEWISE = (Part.WRITE, Part.HANDED, Part.BUFFER)
_EVENT = re.compile(b"[\0-%c]*+." % (Part.CALL - 1), re.S)  # in the parts of a trace's items
_MOST_TELLING_FIRST = (Part.RESULT, Part.ARGUMENT, *BYTEWISE, Part.CLOBBERED)


@dataclass
class Event:
    """One call, return or trap, with what was written since the one before."""

    action: Action
    values: dict[Key, int] = field(default_factory=dict)
    tokens: dict[Key, int] = field(
        default_factory=dict
    )  # for those values that may be a build's own pointers
    items: dict[Key, int] = field(default_factory=dict)  # where in the trace each value is
    last_item: int = 0

    def differing(self, other: "Event") -> set[Key]:
        """Give the keys that have another value, and that do not stand for the same thing either."""
        keys = {key for key, _ in self.values.items() ^ other.values.items()}
        return {key for key in keys if not _may_be_the_same(self.tokens.get(key), other.tokens.get(key))}


def _may_be_the_same(one: int | None, other: int | None) -> bool:
    """Say whether two tokens may stand for one thing. An empty variable lies where the next one does."""
    if one is None or other is None:
        return False
    return one == other or (min(one, other) >> 56 != Token.STACK and max(one, other) >> 56 >= Token.CONSTANT)


@dataclass(frozen=True)
class Mismatch:
    """Where the candidate first differs."""

    event: int
    key: Key | None  # None if it takes another action, or has no such event
    blocks: int = 0  # of the slowest reference, by which the candidate's limit goes


def _spans(trace: Trace) -> list[range]:
    """Give the indexes of each event's items."""
    return [range(*found.span()) for found in _EVENT.finditer(trace.items[:: ITEM.size])]


def _event(trace: Trace, span: range, word: int) -> Event:
    part, _, where, value = ITEM.unpack_from(trace.items, span[-1] * ITEM.size)
    event = Event((part, where, value), last_item=span[-1])
    for index in span[:-1]:
        part, flags, where, value = ITEM.unpack_from(trace.items, index * ITEM.size)
        raw, _, mask = ORIGIN.unpack_from(trace.origins, index * ORIGIN.size)
        if part in BYTEWISE:
            values = {(part, where + at): raw >> 8 * at & 0xFF for at in range(word) if mask >> at & 1}
        else:
            values = {(part, where): raw if flags == TOKEN else value}
        event.values |= values
        event.items |= dict.fromkeys(values, index)
        if flags == TOKEN:
            event.tokens |= {(part, where + at): value for at in range(word if part in BYTEWISE else 1)}
    return event


def events_of(trace: Trace, word: int) -> list[Event]:
    return [_event(trace, span, word) for span in _spans(trace)]


def actions_of(trace: Trace) -> list[Action]:
    last_items = (ITEM.unpack_from(trace.items, span[-1] * ITEM.size) for span in _spans(trace))
    return [(part, where, value) for part, _, where, value in last_items]


def first_mismatch(candidate: Trace, references: Sequence[Trace], word: int, pattern: int) -> Mismatch | None:
    """Give the first place where all references agree and the candidate does not. The leader comes first.

    Where the references disagree, C leaves the choice open. If the candidate chose as one of them did,
    comparing goes on. Otherwise the input says nothing more.
    """
    own_spans, blocks = _spans(candidate), max(one.blocks for one in references)
    for index, spans in enumerate(zip(*map(_spans, references), strict=False)):
        if index < len(own_spans) and _packed(candidate, own_spans[index]) == _packed(
            references[0], spans[0]
        ):
            continue
        column = [_event(trace, span, word) for trace, span in zip(references, spans, strict=True)]
        is_settled = all(event.action == column[0].action for event in column)
        if index == len(own_spans):
            has_failed = candidate.end in (End.FAULT, End.LIMIT, End.FINISHED)
            return Mismatch(index, None, blocks) if is_settled and has_failed else None
        own = _event(candidate, own_spans[index], word)
        if is_settled and own.action != column[0].action:
            return Mismatch(index, None, blocks)
        disputed = {key for event in column[1:] for key in event.differing(column[0])}
        unset = _unset(column, references, disputed, pattern)
        wrong = [event.differing(own) - unset for event in column if event.action == own.action]
        doubted = {_group(key) for key in disputed if key not in unset or key[0] == Part.BUFFER}
        if is_settled and (
            settled := [key for key in set.intersection(*wrong) if _group(key) not in doubted]
        ):
            return Mismatch(
                index, min(settled, key=lambda key: (_MOST_TELLING_FIRST.index(Part(key[0])), key)), blocks
            )
        if not any(all(key[0] == Part.BUFFER for key in keys) for keys in wrong):
            return None
    return None


def is_mended(mismatch: Mismatch, due: Event, changed: Trace, word: int) -> bool:
    """Say whether a changed run of the candidate does what is due where the mismatch was."""
    if changed.events <= mismatch.event:
        return False
    done = events_of(changed, word)[mismatch.event]
    return done.action == due.action and mismatch.key not in done.differing(due)


def agree_at_first(references: Sequence[Trace], word: int, pattern: int) -> bool:
    """Say whether the references all have a first event, and the same one."""
    column = [_event(trace, span, word) for trace in references for span in _spans(trace)[:1]]
    if len(column) < len(references) or any(event.action != column[0].action for event in column):
        return False
    disputed = {key for event in column[1:] for key in event.differing(column[0])}
    return disputed <= _unset(column, references, disputed, pattern)


def _packed(trace: Trace, span: range) -> bytes:
    return trace.items[span.start * ITEM.size : span.stop * ITEM.size]


def _group(key: Key) -> Key:
    """Give what a key belongs to. If references dispute one byte of that, the rest may agree by chance."""
    part, where = key
    return (part, 0) if part == Part.WRITE else (part, where >> ARGUMENT_SHIFT) if part in BYTEWISE else key


def _unset(
    column: Sequence[Event], references: Sequence[Trace], disputed: set[Key], pattern: int
) -> set[Key]:
    """Give the bytes that C leaves without a value, such as the padding of a struct that was copied.

    The leader fills its variables with `pattern`, and each build starts with its own junk on its stack.
    """
    leader = column[0].values
    found = {
        (part, at)
        for (part, at), value in leader.items()
        if value == pattern and pattern in (leader.get((part, at - 1)), leader.get((part, at + 1)))
    }
    for event, trace in zip(column, references, strict=True):
        found |= {key for key in disputed if event.values.get(key) in (trace.junk or pattern, pattern)}
    return {key for key in found if key[0] in BYTEWISE}
