"""Each example against its own linter. scripts/test runs ShellCheck on the shell ones."""

import subprocess
import sys

import pytest
from harness import TESTS

EXAMPLES = TESTS.parent / "scripts/examples"


@pytest.mark.parametrize(
    "linter",
    [
        ["systemd-analyze", "verify", "kbisect-nightly.service", "kbisect-nightly.timer"],
        [
            sys.executable,
            "-m",
            "check_jsonschema",
            "--builtin-schema",
            "vendor.github-workflows",
            "-q",
            "github-nightly.yml",
        ],
    ],
    ids=["systemd", "github"],
)
def test_example(linter):
    result = subprocess.run(linter, cwd=EXAMPLES, capture_output=True, text=True)
    assert result.returncode == 0 and "kbisect-nightly" not in result.stderr, result.stdout + result.stderr
