"""Builds any C project that compiles with $CC as a subject."""
