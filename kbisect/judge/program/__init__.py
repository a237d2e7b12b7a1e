"""Judges a project by running its own test."""
