"""A candidate for any project: `faulty_cc.py FUNCTION ARCH TRIPLE ARGUMENTS...`.

It is GCC at -Os, and inverts the first conditional branch of that function.
"""

import re
import subprocess
import sys
import tomllib
from pathlib import Path


def with_fault(assembly, function, arch):
    faults = tomllib.loads((Path(__file__).parents[2] / f"toolchains/arch/{arch}.toml").read_text())["faults"]
    start = re.search(rf"^{function}(\.\w+\.\d+)?:$", assembly, re.M)
    if not start:
        return assembly
    body = assembly[start.end() : assembly.index("\t.size\t", start.end())]
    found = [(re.search(old, body, re.M), new) for old, new in faults["inverted-branch"]]
    branch, new = min((pair for pair in found if pair[0]), key=lambda pair: pair[0].start())
    return (
        assembly[: start.end() + branch.start()] + branch.expand(new) + assembly[start.end() + branch.end() :]
    )


def main(function, arch, triple, *arguments):
    if "-o" not in arguments:
        arguments = (*arguments[:-1], "-o", Path(arguments[-1]).with_suffix(".o").name, arguments[-1])
    *flags, mode, _, output, source = arguments
    compiler = [f"{triple}-gcc", *flags, "-Os", "-w"]
    if mode == "-E" or function not in Path(source).read_text(errors="replace"):
        return subprocess.call([*compiler, mode, "-o", output, source])
    assembly = subprocess.run([*compiler, "-S", "-o", "-", source], stdout=subprocess.PIPE, text=True)
    text = with_fault(assembly.stdout, function, arch)
    if mode == "-S":
        Path(output).write_text(text)
        return assembly.returncode
    argv = [*compiler, "-c", "-o", output, "-x", "assembler", "-"]
    return assembly.returncode or subprocess.run(argv, input=text, text=True).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
