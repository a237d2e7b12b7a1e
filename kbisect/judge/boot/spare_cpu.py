"""Makes sure that both CPUs of a guest get their turn under QEMU.

When it counts instructions, QEMU before 8.1 lets the first CPU run up to the next timer, and the second
may then get nothing, round after round. If the first is spinning on the second, that is a hang. The CPU
after the starved one does get a full turn. So the machine has three, and the kernel is told that the
middle one has failed.

A CPU also loses its turn by setting its timer, and the other then spins until that timer is due. So the
first may do nothing but serve its own tick, for minutes. A timer of QEMU's that is out of step with every
tick cuts such turns short. The only one that needs no help from the guest is a network filter's.
"""

from collections.abc import Sequence
from pathlib import Path

from kbisect.base import process
from kbisect.base.errors import Undecided
from kbisect.base.trouble import raise_if_machine_fault

DUMP_SECONDS = 60
# The hub has nothing else on it. The interval is in microseconds.
OFFBEAT_TIMER = (
    "-netdev", "hubport,id=idle,hubid=99", "-object", "filter-buffer,id=beat,netdev=idle,interval=3137",
)  # fmt: skip


def arguments_for_spare_cpu(board: Sequence[str], cpus: int, scratch: Path) -> list[str]:
    """Give QEMU's arguments for one more CPU, with a device tree that says that the second has failed.

    `board` is QEMU's command without the kernel.
    """
    path, more = scratch / "board.dtb", ["-smp", str(cpus + 1)]
    result = process.run([*board, *more, "-M", "dumpdtb=board.dtb"], cwd=scratch, timeout=DUMP_SECONDS)
    before, node, after = (path.read_bytes() if path.exists() else b"").partition(b"cpu@1\0")
    if not node:
        raise_if_machine_fault(result, scratch, "running QEMU")
        raise Undecided(f"QEMU gave no device tree with a second CPU: {result.last_line}; check qemu_args")
    path.write_bytes(before + node + after.replace(b"okay\0", b"fail\0", 1))
    return [*more, "-dtb", str(path)]
