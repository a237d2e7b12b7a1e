"""Tries the passes' edits on a file, round after round, and keeps those that a test accepts."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from kbisect.reduce.tokens import Edit, Splice, respaced, spliced
from kbisect.reduce.tree import Tree

T = TypeVar("T")

# A pass gives groups of edits. A group is tried whole; if the test refuses it, each half is tried.
Pass = Callable[[Tree], Iterable[Sequence[Edit]]]
Test = Callable[[str, T], T | None]  # gets a text and what it said of the best one; None refuses the text

CONTEXT = 24  # the characters on each side by which a refused edit is known again


class _Attempt(NamedTuple):
    """A group of edits that is being tested."""

    edits: list[Edit]
    text: str
    follows: int  # how many texts had been accepted when it was made


class Reducer(Generic[T]):
    """Reduces one text. Call `work` on as many threads as there are cores.

    `history` has each accepted text with what the test said of it, and the best one last.
    """

    def __init__(self, text: str, said: T, function: str, passes: Sequence[Pass], seconds: float) -> None:
        self.history, self.tests, self.is_finished = [(respaced(text), said)], 0, False
        self._function, self._passes, self._seconds = function, passes, seconds
        self._changed = threading.Condition()
        self._deadline: float | None = None
        self._drops_unused: bool | None = None  # whether the test accepts that; None until it is tried
        self._refused_texts: set[int] = set()
        self._refused_edits: set[int] = set()
        self._size_when_forgotten = len(self.best)
        self._number, self._passes_without_gain, self._running = -1, -1, 0
        # The edits of one pass all refer to the text with which it began.
        self._base, self._splices, self._is_taken = "", list[Splice](), bytearray()
        self._groups: deque[list[Edit]] = deque()

    @property
    def best(self) -> str:
        return self.history[-1][0]

    def work(self, test: Test[T]) -> None:
        """Test edits until none is left or the time is up. The time starts with the first call."""
        with self._changed:
            self._deadline = self._deadline or time.monotonic() + self._seconds
            if self._drops_unused is None:
                self._drops_unused = True
                tidy = self._tidied(self.best)
                if tidy != self.best and (said := test(tidy, self.history[-1][1])) is not None:
                    self.history.append((tidy, said))
                self._drops_unused = tidy == self.best
        while attempt := self._next_attempt():
            said = None
            try:
                said = test(attempt.text, self.history[attempt.follows - 1][1])
            except BaseException:
                self._deadline = time.monotonic()
                raise
            finally:
                self._record(attempt, said)

    def _tidied(self, text: str) -> str:
        """Drop what the function does not need or, if there is none, what no definition needs."""
        if not self._drops_unused:
            return respaced(text)
        tree = Tree(text)
        defined = [*tree.definitions, *(name for name, _, _ in tree.declared_variables)]
        return tree.needed_by([self._function] if self._function else defined)

    def _next_attempt(self) -> _Attempt | None:
        with self._changed:
            while not self.is_finished and time.monotonic() < (self._deadline or 0):
                if self._groups and not self._has_outgrown_its_edits:
                    if attempt := self._attempt(self._groups.popleft()):
                        self._running += 1
                        return attempt
                elif self._running:
                    self._changed.wait()
                else:
                    self._start_pass()
            return None

    @property
    def _has_outgrown_its_edits(self) -> bool:
        """Whether the text has shrunk so much that most of the pass's remaining edits are in vain."""
        return len(self.best) < 0.7 * len(self._base)

    def _start_pass(self) -> None:
        self._passes_without_gain = 0 if self._splices else self._passes_without_gain + 1
        self.is_finished = self._passes_without_gain >= len(self._passes)
        self._number += not (self._groups and self._has_outgrown_its_edits)
        if len(self.best) < self._size_when_forgotten / 2:  # what was needed may no longer be
            self._refused_edits, self._size_when_forgotten = set(), len(self.best)
        self._base, self._splices, self._is_taken = self.best, [], bytearray(len(self.best) + 1)
        groups = self._passes[self._number % len(self._passes)](Tree(self._base, self._function))
        self._groups = deque(
            [edit for edit in group if self._key(edit) not in self._refused_edits] for group in groups
        )

    def _key(self, edit: Edit) -> int:
        return hash(
            tuple((self._base[max(start - CONTEXT, 0) : end + CONTEXT], new) for start, end, new in edit)
        )

    def _attempt(self, group: list[Edit]) -> _Attempt | None:
        """Apply those of the edits that overlap no other. Give None if the result needs no test."""
        is_taken = self._is_taken.copy()
        edits = [edit for edit in group if _take(edit, is_taken)]
        if not edits:
            return None
        text = self._tidied(spliced(self._base, [*self._splices, *(one for edit in edits for one in edit)]))
        if text == self.best:
            return None
        if hash(text) in self._refused_texts:
            self._refuse(edits)
            return None
        return _Attempt(edits, text, len(self.history))

    def _record(self, attempt: _Attempt, said: T | None) -> None:
        with self._changed:
            self.tests, self._running = self.tests + 1, self._running - 1
            if said is None:
                self._refused_texts.add(hash(attempt.text))
                self._refuse(attempt.edits)
            elif attempt.follows < len(self.history):  # another thread was quicker
                self._groups.appendleft(attempt.edits)
            else:
                self._refused_texts.add(hash(self.best))  # so that no two passes undo each other for ever
                self.history.append((attempt.text, said))
                self._splices += [
                    one for edit in attempt.edits if _take(edit, self._is_taken) for one in edit
                ]
            self._changed.notify_all()

    def _refuse(self, edits: list[Edit]) -> None:
        if half := len(edits) // 2:
            self._groups.extendleft([edits[:half], edits[half:]])  # the later half goes first
        else:
            self._refused_edits.add(self._key(edits[0]))


def _take(edit: Edit, is_taken: bytearray) -> bool:
    """Mark the characters that an edit changes, unless another edit has one of them."""
    for start, end, _ in edit:
        if 1 in is_taken[start:end] or (start == end and is_taken[start - 1] and is_taken[start]):
            return False
    for start, end, _ in edit:
        is_taken[start:end] = b"\1" * (end - start)
    return True
