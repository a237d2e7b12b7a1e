"""Finds the evidence that puts several findings down to one bug. rules/ has one file for each kind."""
