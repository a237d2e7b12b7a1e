"""Defines the error for code that cannot be compared."""


class CannotCompare(Exception):
    """A unit or a function cannot be run in the emulator. That says nothing against the candidate."""
