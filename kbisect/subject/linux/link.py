"""What the two builders share."""

from pathlib import Path

from kbisect.base import process
from kbisect.base.errors import Undecided
from kbisect.base.files import blame_the_machine_first
from kbisect.model.arch import Architecture
from kbisect.model.protocols import BuildFailure


def list_symbols(arch: Architecture, elf: Path) -> str:
    return process.output_of([arch.tool("nm"), "-S", "--no-sort", elf])


def refusal(result: process.Result, scratch: Path) -> BuildFailure:
    blame_the_machine_first(scratch, result.output)
    killed = result.status in (-9, -15) and not result.flooded
    if killed or any(
        sign in result.output for sign in ("No such file or directory", "] Killed", "] Terminated")
    ):
        raise Undecided(f"the link was disturbed: {result.last_line}; run again")
    return BuildFailure(result.output.replace(f"{scratch}/mix/", "").replace(f"{scratch}/tree/", ""))
