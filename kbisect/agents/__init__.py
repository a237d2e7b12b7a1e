"""Runs coding agents: the loop around one, and a supervisor for many in containers."""
