"""Presents results as terminal lines, JSON, JUnit XML, Markdown and HTML."""
