"""The base of the frozen records that are changed by copying."""

from typing import Self

import msgspec


class Record(msgspec.Struct, frozen=True):
    """A frozen struct."""

    def but(self, **changes: object) -> Self:
        """Give a copy with these fields changed."""
        return msgspec.structs.replace(self, **changes)
