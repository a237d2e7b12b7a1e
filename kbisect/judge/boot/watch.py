"""Tells a hung guest from a slow one, by what the guest has done and never by the host's clock."""

import time
from typing import Protocol

from kbisect.base.errors import Undecided
from kbisect.judge.boot.budget import MIN_INSTRUCTIONS, Usage
from kbisect.judge.boot.console import Console
from kbisect.judge.boot.machine import SECONDS_PER_INSTRUCTION, Clock

BACKSTOP_SECONDS = 900
POLL_SECONDS = 0.05
CALIBRATION_POLL_SECONDS = 0.005
HALTED_POLLS = 8
# A guest with several CPUs is not queried until this many silent polls in a row, or this many of any kind.
UNASKED_SILENT_POLLS = 40
UNASKED_POLLS = 1200
# How long a kernel may stay silent in the middle of a crash report.
REPORT_INSTRUCTIONS = 5_000_000


class Guest(Protocol):
    """What a Watch needs from a running guest. Monitor implements it."""

    def listen(self, console: Console, seconds: float) -> None: ...

    def instructions(self) -> int: ...

    def clock(self) -> Clock | None: ...

    def has_shut_down(self) -> bool: ...

    def is_asleep(self) -> bool:
        """Say whether the guest has nothing to do, as opposed to being starved of CPU."""


class Watch:
    """Polls a guest until its boot ends or its budget is spent.

    Polling only gives bounds on a silence. A mix is judged by the lower bound, and the baseline (`calibrate`)
    is measured by the upper.
    """

    def __init__(
        self, guest: Guest, console: Console, budget: Usage, calibrate: bool = False, cpus: int = 1
    ) -> None:
        self._guest, self._console, self._budget, self._calibrate = guest, console, budget, calibrate
        # A question wakes QEMU's main loop, and with several CPUs that can shift their turns.
        self._avoids_queries = cpus > 1 and not calibrate
        self._instructions = self._silence = self._most_quiet_instructions = 0
        self._most_quiet_seconds = 0.0

    def usage(self) -> Usage:
        return Usage(
            self._instructions, self._most_quiet_instructions, self._most_quiet_seconds, self._console.size
        )

    def until_settled(self) -> str | None:
        """Wait for the boot to end, and give the kind of hang, if it is one.

        Give None if the console shows the outcome, or the machine is off.
        """
        console, budget = self._console, self._budget
        deadline = time.monotonic() + BACKSTOP_SECONDS
        quiet_since, clock_since = 0, None
        still_polls = 0
        while True:
            spoke = self._listen(self._poll_seconds())
            if self._avoids_queries and (spoke or not self._instructions):
                spoke = self._listen_without_queries() or spoke
            # A guest that was never asked is asked once at the end, so that its usage is known.
            if console.finished and not (self._calibrate or self._avoids_queries):
                return None
            asleep = not spoke and self._guest.is_asleep()
            before, self._instructions = self._instructions, self._guest.instructions()
            clock = self._guest.clock() if self._calibrate or not spoke else None
            quiet = self._instructions - quiet_since
            if self._calibrate:
                self._most_quiet_instructions = max(self._most_quiet_instructions, quiet)
                if clock and clock_since:
                    self._most_quiet_seconds = max(
                        self._most_quiet_seconds, clock.latest - clock_since.earliest
                    )
            shut_down = not spoke and self._instructions == before and self._guest.has_shut_down()
            # Output that came while we were asking means that those numbers were not all silence.
            spoke = spoke or self._listen(0)
            if console.finished or (shut_down and not spoke):
                return None
            still_polls = still_polls + 1 if asleep and not spoke and self._instructions == before else 0
            if spoke:
                quiet_since, clock_since = self._instructions, clock
                self._most_quiet_instructions = max(self._most_quiet_instructions, self._silence)
                hang = None
            else:
                self._silence = quiet
                clock_since = clock_since or clock
                halted = still_polls >= HALTED_POLLS
                hang = self._silent_hang(
                    quiet, _between(clock_since, clock), halted, self._instructions != before
                )
                if console.sign and quiet > REPORT_INSTRUCTIONS:
                    return None
            if console.size > budget.console_bytes:
                hang = "floods the console"
            elif self._instructions > budget.instructions:
                hang = hang or "never finishes"
            if hang:
                return None if console.sign else hang
            if time.monotonic() > deadline:
                raise Undecided(f"a boot gave no verdict in {BACKSTOP_SECONDS} s; is the machine overloaded?")

    def _poll_seconds(self) -> float:
        """Give the time between two polls. Each slows the guest, and a long silence needs no fine measure."""
        coarseness = max(self._most_quiet_instructions / MIN_INSTRUCTIONS, 1)
        return min(CALIBRATION_POLL_SECONDS * coarseness, POLL_SECONDS) if self._calibrate else POLL_SECONDS

    def _listen_without_queries(self) -> bool:
        """Listen until the guest ends, fails or is long silent, and say whether it printed anything."""
        console, size, silent_polls = self._console, self._console.size, 0
        for _ in range(UNASKED_POLLS):
            has_failed = console.sign or console.size > self._budget.console_bytes
            if console.finished or has_failed or silent_polls == UNASKED_SILENT_POLLS:
                break
            silent_polls = 0 if self._listen(POLL_SECONDS) else silent_polls + 1
        return console.size > size

    def _silent_hang(self, instructions: int, seconds: float, halted: bool, running: bool) -> str | None:
        """Name the kind of hang that a silence of this length is, or give None if it is within the budget."""
        if halted:
            return "halted"
        busy_seconds = instructions * SECONDS_PER_INSTRUCTION
        mostly_idle = seconds > 2 * busy_seconds
        if instructions > self._budget.quiet_instructions:
            return "deadlock" if mostly_idle else "spins"
        if seconds - busy_seconds > self._budget.quiet_seconds:
            return "deadlock" if running else "halted"
        return None

    def _listen(self, seconds: float) -> bool:
        """Listen for this many seconds, and say whether the guest printed anything."""
        size = self._console.size
        self._guest.listen(self._console, seconds)
        return self._console.size > size


def _between(start: Clock | None, end: Clock | None) -> float:
    """Give the least guest time that can have passed between two readings, or 0 if one is missing."""
    return end.earliest - start.latest if start and end else 0.0
