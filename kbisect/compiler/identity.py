"""Identifies a compiler by the content of its files, not by its path or its --version."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from kbisect.base import process
from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import digest
from kbisect.base.text import split_words
from kbisect.model.protocols import Compiler

# These change what any compiler reads or runs.
_COMMON_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX")
# These run a compiler that their own content says nothing about.
_LAUNCHERS = re.compile(
    r"(ba|da|z|k)?sh|(python|pypy|perl|ruby|lua|node)[\d.]*|java|cargo|go|make|uv|docker|podman|ssh"
)
_LIBC = re.compile(r"lib(c|m|dl|pthread|rt|resolv|util)\.so|ld-")


def split_command(text: str, what: str) -> list[str]:
    words = split_words(text, what)
    if not words:
        raise UsageError(f"{what} is empty; give a command")
    return words


def anchor(words: Sequence[str], folder: Path, moved: Callable[[str], str] = str) -> list[str]:
    """Make a command's relative paths absolute, because it will run in the subject's build folder.

    They are relative to `folder`. `moved` may redirect each absolute path.
    """

    def absolute(word: str, is_program: bool) -> str:
        option = found[0] if (found := re.match(r"-[BIL]|-[^=]*=?", word)) else ""
        value = word.removeprefix(option)
        path = moved(os.path.normpath(folder / os.path.expanduser(value)))
        may_be_folder = "/" in value or option in ("-B", "-I", "-L")
        is_path = (
            "/" in value if is_program else os.path.isfile(path) or (may_be_folder and os.path.exists(path))
        )
        return option + path if value and is_path else word

    return [absolute(word, index == 0) for index, word in enumerate(words)]


def identify(
    words: Sequence[str],
    cache: Cache,
    *,
    helpers: Iterable[str] = (),
    variables: Iterable[str] = (),
    extra_files: Iterable[Path] = (),
    with_libc: bool = True,
) -> str:
    """Give a digest that changes whenever the compiler's output could.

    `helpers` are programs that it runs, and `variables` are environment variables that it reads.
    """
    spelling, files = [], []
    for word in words:
        option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        found = value if os.path.isfile(value) and os.path.isabs(value) else value and shutil.which(value)
        if found:
            files.append(Path(found))
        # The name counts, since it can select the target. The folder does not.
        spelling.append(option + equals + os.path.basename(found) if found else word)
    for helper in helpers:
        answer = process.run([*words, f"-print-prog-name={helper}"], timeout=30)
        if answer.ok and (found := shutil.which(answer.last_line)):
            files.append(Path(found))
    for path in extra_files:
        files += sorted(p for p in path.rglob("*") if p.is_file()) if path.is_dir() else [path]
    files += [path for path in _shared_libraries(files) if with_libc or not _LIBC.match(path.name)]
    settings = {name: os.environ.get(name) for name in (*_COMMON_VARIABLES, *variables)}
    return digest(spelling, [cache.file_digest(path) for path in files], settings)


def script_in_command(words: Sequence[str]) -> str:
    """Give the name of a script or an interpreter in the command; "" if there is none."""
    for word in words:
        if path := shutil.which(word):
            name = os.path.basename(path)
            if not _is_elf(path) or _LAUNCHERS.fullmatch(name):
                return name
    return ""


def require_unchanged(candidate: Compiler) -> None:
    """Raise if the candidate has changed since it was identified.

    Call this after compiling, and before an object is recorded as this candidate's.
    """
    if candidate.has_changed():
        raise Undecided("the candidate changed while it was compiling; let its build finish and run again")


def _is_elf(path: Path | str) -> bool:
    with open(path, "rb") as file:
        return file.read(4) == b"\x7fELF"


def _shared_libraries(files: Iterable[Path]) -> list[Path]:
    programs = list(filter(_is_elf, files))
    if not programs:
        return []
    listing = process.run(["ldd", *programs], timeout=60).output
    return sorted({Path(path) for path in re.findall(r"=> (/.*) \(0x", listing)})
