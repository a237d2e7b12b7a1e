"""A compiler's git repository: each file in bugs/ holds planted faults, and `build` gathers them."""

import json
import shlex
import subprocess
import sys

from harness import MEMO, git, planted_command

BUILD = f"""
import json, pathlib
files = {{}}
for bug in sorted(pathlib.Path("bugs").glob("*.json")):
    files |= json.loads(bug.read_text())
pathlib.Path("plan.json").write_text(json.dumps({{"memo": {str(MEMO)!r}, "files": files}}))
"""


def settings(repo):
    return {
        "repo": str(repo),
        "build": shlex.join([sys.executable, "-S", "build.py"]),
        "cc": planted_command("{repo}/plan.json"),
    }


def create(folder):
    (folder / "bugs").mkdir(parents=True)
    git(folder, "init")
    (folder / "build.py").write_text(BUILD)
    (folder / ".gitignore").write_text("plan.json\nkbisect.toml\n")
    return commit(folder, "start")


def build(folder):
    subprocess.run([sys.executable, "-S", "build.py"], cwd=folder, check=True)


def commit(folder, subject, **bugs):
    """Each bug is given its faults, its raw text, or None to fix it."""
    (folder / "bugs").mkdir(exist_ok=True)
    for name, files in bugs.items():
        path = folder / "bugs" / f"{name}.json"
        path.unlink() if files is None else path.write_text(
            files if isinstance(files, str) else json.dumps(files)
        )
    git(folder, "add", "-A")
    git(folder, "commit", "--allow-empty", "-m", subject)
    return git(folder, "rev-parse", "HEAD")
