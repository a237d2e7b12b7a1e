"""Reads the kernel's log from a hung guest's memory, since its console may be what is broken."""

import struct
from collections.abc import Mapping

from kbisect.base.text import printable

SYMBOLS = ("__log_buf", "_printk_rb_static_descs", "_printk_rb_static_infos")

_FINISHED = (1, 2)  # a descriptor's states "committed" and "finalized"


def read_log(memory: Mapping[str, bytes], word: int) -> str:
    """Decode printk's ring buffer into text; see printk_ringbuffer.h.

    `memory` has the bytes of each of SYMBOLS, and `word` is the size of a long.
    """
    text, descriptors, infos = (memory.get(name, b"") for name in SYMBOLS)
    count = len(descriptors) // (3 * word)
    if not (text and count and infos):
        return ""
    records = []
    for index in range(count):
        state, begin, end = struct.unpack_from("<3Q" if word == 8 else "<3I", descriptors, index * 3 * word)
        sequence, _, length = struct.unpack_from("<QQH", infos, index * (len(infos) // count))
        if state >> (8 * word - 2) in _FINISHED and not begin & 1:  # an odd position stands for no text
            # A block that would cross the buffer's end lies at its start. The text follows the block's id.
            start = (begin % len(text) if begin // len(text) == end // len(text) else 0) + word
            records.append((sequence, text[start : start + length]))
    return printable(b"\n".join(line for _, line in sorted(records)).decode(errors="replace"))
