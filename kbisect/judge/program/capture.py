"""Runs a project's test with a breakpoint, and reads the calls that compiler/watch/calls.c captures there."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path

from kbisect.base.files import is_elf
from kbisect.binary.disassembly import disassemble
from kbisect.binary.objfile import Object
from kbisect.judge.program.execution import ProgramTest
from kbisect.model.arch import Architecture
from kbisect.model.artifact import Artifact
from kbisect.model.capture import BLOCK, MOST_CALLS, Breakpoint, CapturedCall

MOST_VARIABLES = 64
_REQUEST = struct.Struct(f"<{5 + 9 + MOST_VARIABLES}q")


def capture_calls(
    test: ProgramTest, artifact: Artifact, seconds: float, wanted: Breakpoint
) -> list[CapturedCall]:
    """Give the first calls of a function in the programs and libraries that the test starts with."""
    loaded = [artifact.image / one.path for one in test.run(artifact, seconds).loaded if one.stamps]
    variables: dict[int, dict[str, int]] = {}  # by the function's address, which stands for its file
    calls: list[CapturedCall] = []

    def ask(reports: Path) -> None:
        (reports / "breakpoints").mkdir()
        for path in filter(is_elf, loaded):
            symbols = [one for one in Object.read(path, with_relocations=False).symbols if one.section]
            for function in [one for one in symbols if one.name == wanted.function][:1]:
                found = [(one.name, one.value) for one in symbols if one.name in wanted.variables]
                start = function.value & ~test.arch.mode_bits
                variables[start] = dict(found[:MOST_VARIABLES])
                request = _request(test.arch, path, function.value, list(variables[start].values()))
                (reports / "breakpoints" / str(path.stat().st_ino)).write_bytes(request)

    with test.watched(artifact, seconds, ask) as reports:
        for path in sorted(reports.glob("calls.*"))[:MOST_CALLS]:
            found = variables.get(int(path.name.split(".")[1]), {})
            calls.extend(_calls(test.arch, path.read_bytes(), found) if len(calls) < MOST_CALLS else ())
    return calls


def _request(arch: Architecture, path: Path, function: int, variables: list[int]) -> bytes:
    start = function & ~arch.mode_bits
    listing = disassemble(arch, path, f"--start-address={start}", f"--stop-address={start + 20}")
    mask, trap = arch.emulator.traps[function & arch.mode_bits]  # ARM's second trap is for Thumb
    size = (mask.bit_length() + 7) // 8
    second = next((one for _, one in listing if one.address >= start + size), None)  # the first past the trap
    registers = [*arch.emulator.signal_arguments, *[-1] * 9][:9]
    head = (
        start,
        second.address if second else 0,
        trap,
        size,
        MOST_CALLS if second else 1,
    )
    return _REQUEST.pack(*head, *registers, *variables, *[0] * (MOST_VARIABLES - len(variables)))


def _calls(arch: Architecture, report: bytes, variables: dict[str, int]) -> Iterator[CapturedCall]:
    stream = io.BytesIO(report)

    def word() -> int:
        return int.from_bytes(stream.read(arch.emulator.word), "little")

    while stream.tell() < len(report):
        base, arguments = word(), [word() for _ in arch.emulator.signal_arguments]
        blocks = {address: stream.read(BLOCK) for address in iter(word, 0)}
        yield CapturedCall(arguments, blocks, {name: base + address for name, address in variables.items()})
