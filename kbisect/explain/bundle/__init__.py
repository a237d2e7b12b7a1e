"""Writes a finding's folder: the brief, and the files beside it."""
