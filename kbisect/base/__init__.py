"""Holds the helpers for processes, files, the cache, errors, text and progress."""
