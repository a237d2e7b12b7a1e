"""Runs one function from several builds of a unit on the same made-up inputs, and says how they differ.

Objects and a function's name go in, and a difference comes out. Start with comparison.py.
"""
