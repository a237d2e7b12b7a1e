"""Sets the limits past which a guest counts as hung.

Everything is measured in the guest, so the host's load does not matter.
"""

import msgspec

from kbisect.model.verdict import Reference

# The provisional budget steers the search. Only the full one gives verdicts.
PROVISIONAL = 3
FULL = 30

# Floors for baselines that are hardly ever silent.
MIN_INSTRUCTIONS = 10_000_000
MIN_GUEST_SECONDS = 1.0
MIN_CONSOLE_BYTES = 1 << 20


class Usage(msgspec.Struct, frozen=True):
    """What a boot used, or as a budget, may use."""

    instructions: int = 0
    quiet_instructions: int = 0  # the most between two bytes on the console
    quiet_seconds: float = 0  # the same in guest time
    console_bytes: int = 0

    @staticmethod
    def of(reference: Reference) -> "Usage":
        """Give what the baseline's boot used."""
        return msgspec.convert(reference.usage, Usage, strict=False)

    def times(self, factor: int) -> "Usage":
        """Give the budget for a mix, taking this as what the baseline used."""
        return Usage(
            factor * self.instructions,
            factor * max(self.quiet_instructions, MIN_INSTRUCTIONS),
            factor * max(self.quiet_seconds, MIN_GUEST_SECONDS),
            max(4 * self.console_bytes, MIN_CONSOLE_BYTES),
        )

    def is_near(self, budget: "Usage") -> bool:
        """Say whether this boot came near to being cut off for silence under a budget."""
        return self.quiet_instructions > budget.quiet_instructions * 0.7


BASELINE_BUDGET = Usage(200_000_000_000, 5_000_000_000, 600, 16 << 20)
# On a slow machine, a kernel with a fast tick may get nothing else done. defconfig needs a twentieth.
SURVEY_BUDGET = msgspec.structs.replace(BASELINE_BUDGET, instructions=10_000_000_000)
