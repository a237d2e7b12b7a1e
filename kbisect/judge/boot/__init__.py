"""Judges a kernel by booting it under QEMU, and reading its console and its execution trace."""
