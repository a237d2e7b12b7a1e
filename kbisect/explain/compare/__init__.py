"""Compares a subject's functions in the emulator, in worker processes, and caches what comes of it."""
