"""Holds one module for each thing that users do. hunt.py has the main path."""
