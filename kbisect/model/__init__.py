"""Holds the frozen records, and the protocols through which the engine builds, compiles and judges."""
