"""Turns a difference into a test case, and runs stored test cases. Start with maker.py and checker.py."""
