"""Makes a C file smaller while a test still accepts it, by edits to its syntax tree.

It knows no compiler and no finding. Start with reducer.py.
"""
