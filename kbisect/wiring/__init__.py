"""Turns settings into working parts: targets, the board, and the compiler with its standing."""
