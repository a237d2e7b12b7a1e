"""One file for each thing that users do. hunt.py has the main path."""
