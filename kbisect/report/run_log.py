"""Writes the folder that each command leaves in .kbisect/runs/: its full log, and what it ran with."""

import os
import shlex
import sys
import time
from collections.abc import Mapping

import click

from kbisect.base.files import pretty_json
from kbisect.base.redaction import redacted_command, redacted_line, redacted_output
from kbisect.base.text import one_line, printable
from kbisect.report.terminal import JSON_VERSION
from kbisect.settings.definition import Settings


class RunLog:
    """One command's log. Calling it appends a line, with the time and without secrets."""

    def __init__(self, settings: Settings, command: str) -> None:
        self.folder = (
            settings.make_state() / "runs" / f"{time.strftime('%Y%m%dT%H%M%S')}-{command}-{os.getpid()}"
        )
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path = self.folder / "log.txt"
        self._start = time.monotonic()
        self._commands = [*sys.argv[1:], *settings.commands]
        self(shlex.join(["kbisect", *map(redacted_command, sys.argv[1:])]))

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def __call__(self, line: str) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"[{self.seconds:7.1f}] {printable(redacted_output(line, self._commands))}\n")

    def say(self, line: str) -> None:
        """Log a line, and print it to stderr too."""
        self(line)
        click.echo(one_line(line, 600), err=True)

    def save(self, document: Mapping[str, object]) -> None:
        """Write the document to result.json, with the secrets taken out of its `reproduce` command."""
        hidden = {name: redacted_line(str(document[name])) for name in {"reproduce"} & document.keys()}
        (self.folder / "result.json").write_bytes(pretty_json({"schema": JSON_VERSION, **document, **hidden}))
