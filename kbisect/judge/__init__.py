"""Holds the judges, which say whether a built mix works."""
