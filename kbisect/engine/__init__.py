"""Searches a sample for findings, and tests whether a finding is fixed.

It works through the Subject and Judge protocols, so it cannot tell a kernel from a project.
"""
