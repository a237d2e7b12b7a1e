"""Stands in for the compiler in a project's build.

For the baseline it runs the oracle and records each unit (`record`). After that it compiles nothing that it
has recorded, and hands over the mix's object or the oracle's instead (`serve`). All else goes to the oracle.

A build calls it hundreds of times. So it runs as a package of its own, imports next to nothing, and reads its
instructions (`plan`) with marshal. Its files are in `home`, the folder of a BuildTree.
"""
