"""Defines a test case as it is stored. C from a board is untrusted; see explain/testcase/untrusted.py."""

from typing import Literal

from kbisect.model.record import Record

# A test case that needs the kernel's privileges runs only in the emulator. "" is for no test case.
Standing = Literal["", "runs", "emulated"]


class Program(Record, frozen=True, kw_only=True, omit_defaults=True):
    """The C of one test case. It exits 0 when the code is right."""

    unit: str
    function: str
    file_name: str  # the unit's own, as a compiler may go by it
    flags: list[str]
    source: str  # for the candidate
    main: str = ""  # for the oracle, if it fails only across the two compilers
    is_finished: bool = True  # False if the time for reducing it ran out

    @property
    def lines(self) -> int:
        return self.source.count("\n") + self.main.count("\n")
