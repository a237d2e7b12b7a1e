"""Find the files of a Linux kernel that a C compiler breaks."""

from kbisect.search import localize

__all__ = ["localize"]
