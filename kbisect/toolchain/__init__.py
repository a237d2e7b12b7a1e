"""Compilers: who they are, how to call them, and what they gave back."""
