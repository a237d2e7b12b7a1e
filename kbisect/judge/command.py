"""Judges a kernel image with the user's --test command, whose exit codes are those of `git bisect run`."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kbisect.base import process
from kbisect.base.errors import BaselineFails, Undecided
from kbisect.base.files import digest, file_digest, is_elf
from kbisect.base.text import printable
from kbisect.model.artifact import Artifact
from kbisect.model.protocols import Effort
from kbisect.model.verdict import KEPT_OUTPUT, Reference, Verdict

TIMEOUT_SECONDS = 3600
CANNOT_TELL = 125

_INTERPRETER = re.compile(r"(ba|da|z)?sh|(python|perl|ruby|lua|node)[\d.]*|expect|source|\.")


def script_digest(command: str, folder: Path) -> str:
    """Give a digest of the programs and scripts that a command names by path, or "" if there are none.

    Its data and its logs are left out, so they may change freely.
    """
    found, bases, before = [], [folder], ""
    for word in words_of(re.sub(r"\$PWD\b|\$\{PWD\}|\$\(pwd\)", ".", command)):
        paths = [base / os.path.expanduser(os.path.expandvars(word)) for base in bases]
        if before == "cd":
            bases.append(paths[-1])
        is_script = _INTERPRETER.fullmatch(os.path.basename(before))
        found += [
            path for path in paths if os.path.isfile(path) and (is_script or _is_own_program(path, folder))
        ]
        before = before if word.startswith("-") else word
    return digest([*map(file_digest, dict.fromkeys(found))])[:8] if found else ""


def words_of(command: str) -> Iterator[str]:
    """Split a shell command into words. Give quoted text both whole and split, as it may be a command."""
    for quote, inner, word in re.findall(r"""(["'])(.*?)\1|([<>;&|()]|[^\s<>;&|()"']+)""", command, re.S):
        yield inner or word
        if quote and re.search(r"""[\s"']""", inner):
            yield from words_of(inner)


def _is_own_program(path: Path, folder: Path) -> bool:
    """Say whether a file is an executable script, or a binary inside `folder`.

    The system's binaries differ from one teammate's machine to the next, and are not the test.
    """
    is_inside = path.resolve().is_relative_to(folder.resolve())
    return os.access(path, os.X_OK) and (not is_elf(path) or is_inside)


@dataclass(frozen=True)
class CommandJudge:
    """Judges a built kernel by the exit status of the user's command."""

    command: str
    folder: Path
    arch: str
    efforts: Sequence[Effort] = (1,)  # the command must enforce its own time limit
    is_deterministic: bool = False

    @property
    def key(self) -> str:
        return self.command

    def survey(self, baseline: Artifact) -> str:
        return ""

    def learn(self, baseline: Artifact, stable_state: str) -> Reference:
        verdict = self.compare(self.observe(baseline, self.efforts[-1], Reference()), Reference())
        if verdict.kind != "pass":
            raise BaselineFails(f"--test does not pass on the baseline ({verdict.title}); mend the command")
        return Reference()

    def observe(self, artifact: Artifact, effort: Effort, reference: Reference) -> process.Result:
        env = os.environ | {
            "KBISECT_IMAGE": str(artifact.image),
            "KBISECT_VMLINUX": str(artifact.kernel.elf),
            "KBISECT_ARCH": self.arch,
            "KBISECT_MODULES": "\n".join(str(module.path) for module in artifact.kernel.modules),
        }
        argv = ["/bin/sh", "-c", self.command, "kbisect-test", str(artifact.image)]
        result = process.run_and_kill_descendants(
            argv, cwd=self.folder, env=env, timeout=TIMEOUT_SECONDS, keep_tail=True, keep_locale=True
        )
        if result.timed_out:
            raise Undecided(f"--test ran for over {TIMEOUT_SECONDS} s; give it a timeout of its own")
        if not 0 <= result.status <= CANNOT_TELL:
            raise Undecided(
                f"--test aborted with status {result.status}: {result.last_line}; mend the command"
            )
        return result

    def compare(self, seen: process.Result, reference: Reference) -> Verdict:
        if seen.status == CANNOT_TELL:
            return Verdict(kind="skip", title="--test could not tell")
        if seen.status == 0:
            return Verdict(kind="pass")
        title, output = "--test failed", printable(seen.output[-KEPT_OUTPUT:])
        return Verdict(kind="wrong-result", signature=title, title=title, output=output)
