"""The tutorial as typed, and every link in the docs."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import TESTS

ROOT = TESTS.parent


@pytest.mark.slow
def test_the_tutorial_prints_what_it_says(project):
    page = (ROOT / "docs/tutorial.md").read_text()
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page, re.M | re.S)
    shutil.copytree(ROOT / "examples", project.folder / "examples")
    env = project.env | {"PATH": f"{Path(sys.executable).parent}:{project.env['PATH']}"}
    script = "".join(text for language, text in blocks if language)
    done = subprocess.run(script, shell=True, cwd=project.folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [text for language, text in blocks if not language and text not in done.stdout] == []


def test_every_link_leads_somewhere():
    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else ()
            anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append((page.name, path, anchor))
    assert broken == []
