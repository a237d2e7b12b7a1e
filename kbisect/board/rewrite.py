"""Writes a record over its stored form, without losing fields that this release does not know."""

from typing import Any

import msgspec

from kbisect.base.files import pretty_json
from kbisect.board.format import BOM


def rewritten(stored: bytes | None, record: msgspec.Struct) -> bytes | None:
    """Give the record as JSON, keeping the stored fields that its type lacks, at any depth.

    Give None if `stored` cannot be read, or has another id.
    """
    if stored is None:
        return pretty_json(record)
    try:
        text = stored.removeprefix(BOM)
        raw, understood = msgspec.json.decode(text), msgspec.json.decode(text, type=type(record))
        if getattr(understood, "id", None) != getattr(record, "id", None):
            return None
        return pretty_json(_with_unknown(msgspec.to_builtins(record), raw, msgspec.to_builtins(understood)))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def _with_unknown(new: Any, raw: Any, understood: Any) -> Any:
    """Give `new` with the fields that `raw` has and `understood`, its decoded form, lacks."""
    if isinstance(new, dict) and isinstance(raw, dict):
        unknown = {name: value for name, value in raw.items() if name not in understood and name not in new}
        return {
            name: _with_unknown(value, raw.get(name), understood.get(name)) for name, value in new.items()
        } | unknown
    if isinstance(new, list) and isinstance(raw, list):
        # Lists of records, the sightings and the notes, only ever grow at their ends.
        return [*map(_with_unknown, new, raw, understood), *new[len(raw) :]]
    return new
