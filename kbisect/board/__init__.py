"""Keeps a team's findings, claims and nights on a shared git branch, and decides how a finding changes."""
