"""Sets up the environment in which a project's commands and programs run."""

import os
import platform
import re

from kbisect.model.arch import Architecture

HOST_COMPILER = "gcc"  # for the host's own programs, when the oracle is a cross compiler
# What a program says when it is kept from writing to the user's tree.
WRITES_TO_THE_ORIGINAL = re.compile(r"^.*Read-only file system.*$", re.M)

# Builds and tests obey dozens of variables (CFLAGS, MAKEFLAGS...) that no cache key would know of.
_INHERITED = ("PATH", "HOME", "USER", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH")


def runner(arch: Architecture) -> str:
    """Give the emulator that runs this arch's programs; "" for the host's own arch."""
    return "" if platform.machine() in (arch.name, *arch.aliases) else arch.user_qemu


def inherited_environment(arch: Architecture) -> dict[str, str]:
    """Give the user's variables that a project inherits, and those needed to run its arch's programs."""
    found = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return (
        found
        | {"KBISECT_RUN": runner(arch)}
        | ({"QEMU_LD_PREFIX": f"/usr/{arch.triple}"} if runner(arch) else {})
    )
