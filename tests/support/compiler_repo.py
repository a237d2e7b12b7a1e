"""A scripted compiler's git repository: each file in bugs/ holds one bug, and `build` gathers them."""

import json
import subprocess

from harness import git

BUILD = """
set -e
[ ! -e bugs/typo.json ]
for bug in bugs/*.json; do
    [ ! -e "$bug" ] || printf '"%s": %s\\n' "$(basename "$bug" .json)" "$(cat "$bug")"
done | paste -sd, | sed 's/.*/{&}/' >cc
chmod +x cc
"""


def settings(repo):
    return {"repo": str(repo), "build": "sh build.sh", "cc": "{repo}/cc", "cc_files": ["{repo}/cc"]}


def create(folder):
    (folder / "bugs").mkdir(parents=True)
    git(folder, "init")
    (folder / "build.sh").write_text(BUILD)
    (folder / ".gitignore").write_text("cc\nkbisect.toml\n")
    return commit(folder, "start")


def build(folder):
    subprocess.run(["sh", "build.sh"], cwd=folder, check=True)


def commit(folder, subject, **bugs):
    """A bug that is given None is fixed. One named `typo` breaks the build."""
    (folder / "bugs").mkdir(exist_ok=True)
    for name, bug in bugs.items():
        if bug is None:
            (folder / "bugs" / f"{name}.json").unlink()
        else:
            (folder / "bugs" / f"{name}.json").write_text(json.dumps(bug))
    git(folder, "add", "-A")
    git(folder, "commit", "--allow-empty", "-m", subject)
    return git(folder, "rev-parse", "HEAD")
