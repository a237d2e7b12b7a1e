"""Gives each object a stamp: a section that the linker carries along, so a program says what is in it."""

STAMP = "kbisect-stamp:"
ORACLE = "oracle"  # in a stamp, for the baseline's object


def stamp(key: str, content: str) -> str:
    """Give the text of the stamp for a unit's key and an object's digest."""
    return f"{STAMP}{key}:{content};"


def stamped(elf: bytes, text: bytes) -> bytes:
    """Give an ELF object with a section added that holds `text`.

    Nothing that was there moves, so the linker meets the compiler's own bytes.
    """
    size = 8 if elf[4] == 2 else 4
    order = "little" if elf[5] == 1 else "big"

    def get(at: int, length: int) -> int:
        return int.from_bytes(elf[at : at + length], order)  # type: ignore[arg-type]

    def put(*fields: tuple[int, int]) -> bytes:
        return b"".join(value.to_bytes(length, order) for value, length in fields)  # type: ignore[arg-type]

    at_table, at_count = 24 + 2 * size, 36 + 3 * size
    table, row_size = get(at_table, size), get(at_count - 2, 2)
    count, names_row = get(at_count, 2), get(at_count + 2, 2)
    if elf[:4] != b"\x7fELF" or not 0 < names_row < count < 0xFEFF:
        return elf
    at_names = names_row * row_size + 8 + 2 * size
    start, length = get(table + at_names, size), get(table + at_names + size, size)
    strings = elf[start : start + length] + b".kbisect\0"
    padding = bytes(-(len(elf) + len(text) + len(strings)) % 8)
    rows = bytearray(elf[table : table + count * row_size])
    rows[at_names : at_names + 2 * size] = put((len(elf) + len(text), size), (len(strings), size))
    rows += put(
        (length, 4), (1, 4), (0, 2 * size), (len(elf), size), (len(text), size), (0, 8), (1, size), (0, size)
    )
    body = bytearray(elf + text + strings + padding)
    body[at_table : at_table + size] = put((len(body), size))
    body[at_count : at_count + 2] = put((count + 1, 2))
    return bytes(body + rows)
