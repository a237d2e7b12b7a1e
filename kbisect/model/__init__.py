"""Frozen records, and the protocols between the engine and the world."""
