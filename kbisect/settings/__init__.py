"""Defines the settings, and reads them from flags, variables and kbisect.toml."""
