"""Processes, files, the cache, errors, text and progress. Nothing here knows of compilers."""
