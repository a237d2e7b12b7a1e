"""Reads, compares and changes objects and linked files."""
