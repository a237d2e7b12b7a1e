"""Acts as the demo's compiler: the oracle at another optimization level, with a code generation bug.

    demo.py ARCH.toml ORACLE... -- ARGUMENTS...

In about one source file of twenty, chosen by a hash of its name, it inverts the first conditional
branch of every function.
"""

import hashlib
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

FAULTY_SHARE = 0.05


def is_faulty(source: Path) -> bool:
    return (
        source.suffix in (".c", ".i")
        and hashlib.sha256(source.stem.encode()).digest()[1] < 256 * FAULTY_SHARE
    )


def miscompile(assembly: Path, arch_file: Path) -> None:
    """Invert the first conditional branch of each function in an assembly file, in place."""
    rules = tomllib.loads(arch_file.read_text())["faults"]
    possible_faults = runpy.run_path(str(Path(__file__).with_name("faults.py")))["possible_faults"]
    lines = assembly.read_text().split("\n")
    faults = list(possible_faults(lines, {"inverted-branch": rules["inverted-branch"]}))
    for fault in {fault.function: fault for fault in reversed(faults)}.values():
        lines[fault.line] = fault.replacement
    assembly.write_text("\n".join(lines))


def main(argv: list[str]) -> int:
    arch_file, *oracle = argv[: argv.index("--")]
    other_level = {"-Os": "-O2", "-O2": "-Os"}
    *flags, mode, _, output, source = (other_level.get(word, word) for word in argv[argv.index("--") + 1 :])
    if mode == "-E" or not is_faulty(Path(source)):
        return subprocess.call([*oracle, *flags, mode, "-o", output, source])
    assembly = Path(output).with_suffix(".s")
    status = subprocess.call([*oracle, *flags, "-S", "-o", assembly, source])
    if status == 0:
        miscompile(assembly, Path(arch_file))
        if mode == "-c":
            return subprocess.call([*oracle, *flags, "-c", "-o", output, assembly])
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
