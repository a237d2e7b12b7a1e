"""Builds the subjects. Each folder holds one kind: Linux, or a C project."""
