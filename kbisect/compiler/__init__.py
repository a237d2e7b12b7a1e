"""Runs a compiler: its profile, its identity, its messages, and the C that it reads."""
