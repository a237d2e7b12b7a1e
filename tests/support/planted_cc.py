"""A candidate for tests: `planted_cc.py PLAN.json TRIPLE ARGUMENTS...`.

It is real GCC at -O2, so nearly all of its objects differ from the oracle's -Os ones. The plan says,
for each source file, how to edit it first or how to misbehave. kbisect never reads the plan.
"""

import hashlib
import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path


def misbehave(how, output):
    if how == "crash":
        os.abort()
    if how == "hang":
        time.sleep(600)
    while how == "flood":
        print("error: " * 1000)
    if how == "garbage":
        Path(output).write_bytes(b"\x7fELF not really")
    if how == "wrong-machine":
        subprocess.run(["gcc", "-c", "-xc", os.devnull, "-o", output], check=True)
    if how.startswith("say:"):
        sys.exit(how[4:])


def shuffle_symbols(path):
    sys.path.append(str(Path(__file__).parents[2]))
    from kbisect.binary.objfile import Object

    random.shuffle((shuffled := Object.read(path)).symbols)
    shuffled.write(path)


def main(plan_file, triple, *arguments):
    plan = json.loads(Path(plan_file).read_text())
    *flags, mode, _, output, source = (word for word in arguments if not word.startswith("-Wp,-M"))
    rule = next((rule for name, rule in plan["files"].items() if source.endswith(f"/{name}")), [])
    if "calls" in plan and mode == "-c":
        with open(plan["calls"], "a") as calls:
            print(source, file=calls)
    if "rewrites" in plan:
        Path(plan_file).write_text(json.dumps(plan) + " " * (os.getpid() % 1000))
    if rule == "oracle":
        return subprocess.call([f"{triple}-gcc", *flags, mode, "-o", output, source])
    if isinstance(rule, str):
        return misbehave(rule, output)

    # Only the main kernel gets -O2: the x86 boot sector has no room for it.
    level = ["-O2"] if "-m16" not in flags else ["-fno-inline-functions-called-once"]
    argv = [f"{triple}-gcc", *flags, *level, *plan.get("flags", []), "-w", mode]
    original = text = Path(source).read_text()
    for pattern, replacement in rule:
        text, count = re.subn(pattern, replacement, text, count=1, flags=re.S | re.M)
        assert count, f"{pattern} is not in {source}"
    # Its own ccache, so that a changed plan does not cost a whole kernel of compiles.
    memo = Path(plan["memo"], hashlib.sha256(repr((argv, os.getcwd(), source, text)).encode()).hexdigest())
    if not memo.exists():
        stdin = f'#line 1 "{source}"\n{text}'.encode() if text != original else None
        language = "c" if source.endswith((".c", ".i")) else "assembler-with-cpp"
        inputs = ["-iquote", os.path.dirname(source), "-x", language, "-"] if stdin else [source]
        if status := subprocess.run([*argv, "-o", output, *inputs], input=stdin).returncode:
            return status
        memo.parent.mkdir(parents=True, exist_ok=True)
        os.replace(shutil.copy(output, f"{memo}.{os.getpid()}"), memo)
    shutil.copy(memo, output)
    if plan.get("shuffles") and mode == "-c":
        shuffle_symbols(Path(output))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
