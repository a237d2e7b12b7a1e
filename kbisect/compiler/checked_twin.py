"""Builds a unit with Clang, and adds to its IR two checks for undefined behaviour that UBSan lacks.

Two pointers that are subtracted must be whole elements apart. And `memset`, `memcpy` and `memmove` must write
within their object, where the optimizer can tell its size. Made-up inputs often break both rules.
"""

import re
from dataclasses import dataclass, replace

from kbisect.base import process
from kbisect.compiler.twin import TwinMaker
from kbisect.model.unit import Command

_EXACT_DIVISION = re.compile(rb" = sdiv exact (i32|i64) (%[\w.]+), (\d+)")
_BLOCK_WRITE = re.compile(
    rb"^  (?:%[\w.]+ = )?call \w+ @(?:llvm\.)?mem(?:set|cpy|move)(?:\.[\w.]+)?"
    rb"\(ptr [^,%]*(%[\w.]+), [^,]+, (i32|i64) (?:noundef )?(%[\w.]+)[,)]",
    re.M,
)
_OBJECT_SIZE = re.compile(rb"^declare \w+ @llvm\.objectsize\.\w+\.p0\(.*", re.M)
_DIVIDE = b"""
define internal WORD @kbisect_divide_WORD(WORD %bytes, WORD %size) alwaysinline {
  %rest = srem WORD %bytes, %size
  %whole = icmp eq WORD %rest, 0
  br i1 %whole, label %done, label %undefined
undefined:
  call void @kbisect_undefined()
  br label %done
done:
  %count = sdiv WORD %bytes, %size
  ret WORD %count
}
"""
_REQUIRE_ROOM = b"""
declare WORD @llvm.objectsize.WORD.p0(ptr, i1, i1, i1)
define internal void @kbisect_require_room_WORD(ptr %to, WORD %size) alwaysinline {
  %room = call WORD @llvm.objectsize.WORD.p0(ptr %to, i1 false, i1 true, i1 true)
  %fits = icmp ule WORD %size, %room
  br i1 %fits, label %done, label %undefined
undefined:
  call void @kbisect_undefined()
  br label %done
done:
  ret void
}
"""


@dataclass(frozen=True)
class CheckedTwinMaker(TwinMaker):
    """Builds with Clang, and calls `kbisect_undefined` where one of the two rules is broken."""

    def _to_assembly(self, command: Command, *flags: str) -> process.Result:
        result = super()._to_assembly(command, *flags, "-emit-llvm", "-Xclang", "-disable-llvm-passes")
        if not result.ok:
            return result
        code = self._assembly.with_suffix(".ll")
        code.write_bytes(_with_checks(self._assembly.read_bytes()))
        return super()._to_assembly(replace(command, source=str(code)), *flags)


def _with_checks(text: bytes) -> bytes:
    helpers, text = _DIVIDE, _EXACT_DIVISION.sub(rb" = call \1 @kbisect_divide_\1(\1 \2, \1 \3)", text)
    if _BLOCK_WRITE.search(text):  # never before Clang 15, which has no `ptr`
        checked = rb"  call void @kbisect_require_room_\2(ptr \1, \2 \3)\n\g<0>"
        helpers, text = helpers + _REQUIRE_ROOM, _OBJECT_SIZE.sub(b"", _BLOCK_WRITE.sub(checked, text))
    for word in (b"i32", b"i64"):
        text += helpers.replace(b"WORD", word)
    return text + b"declare void @kbisect_undefined()\n"
