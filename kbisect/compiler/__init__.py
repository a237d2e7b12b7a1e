"""Runs compilers, and handles their profiles, their identities, their messages and the C that they read."""
