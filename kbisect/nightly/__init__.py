"""Regressions: the nightly build, the gate before a push, and blame."""
