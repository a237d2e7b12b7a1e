"""Makes the digests that say which version of a project a finding failed in."""

import re
from collections.abc import Callable, Iterable
from hashlib import sha256
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.files import digest, file_digest, load_or_make

# No build or test depends on these, and they differ from one teammate's folder to the next.
_IGNORED = (
    *("README*", "CHANGE*", "ChangeLog*", "NEWS*", "LICEN[CS]E*", "COPYING*", "AUTHORS*", "TODO*", ".git*"),
    *("*~", ".*.sw?", "*.orig", "*.log", "*.d", "*.pyc", "*.gch", "tags", "TAGS", "compile_commands.json"),
)
_BUILT = (b"\x7fELF", b"!<ar")
_C_SUFFIXES = (".c", ".h", ".S", ".cc", ".cpp", ".cxx", ".hpp")
_SCRIPTS = ("*[Mm]akefile*", "*.mk", "*.mak", "*.sh", "*.py", "*.cmake", "CMakeLists.txt", "meson.build")
_C_TOKEN = re.compile(
    rb""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|((?:/\*.*?\*/|//(?:\\\r?\n|[^\n])*|[ \t\r])+)""", re.S
)
_SCRIPT_COMMENT = re.compile(rb"^[ \t]*#(?!!|\s*(?:define|undef|include|if|el|endif)).*", re.M)


def code_digest(tree: Path, cache: Cache) -> str:
    """Give a digest of the project's C as it is written. It labels a version for people."""

    def read() -> str:
        paths = (path for path in tree.rglob("*.[chS]") if path.is_file())
        return digest({ascii(str(path.relative_to(tree))): file_digest(path) for path in paths})

    return load_or_make(cache.path("notes", digest("code", tree.name)), str, read)


def version_digest(tree: Path, test_files: Iterable[Path], cache: Cache) -> str:
    """Give a digest of all that could change a build or a test. Comments and blank lines do not count."""

    def read() -> str:
        paths = (path for path in tree.rglob("*") if path.is_file() and not any(map(path.match, _IGNORED)))
        digests = {ascii(str(path.relative_to(tree))): _stripped_digest(path) for path in paths}
        return digest({name: value for name, value in digests.items() if value})

    found = load_or_make(cache.path("notes", digest("version", tree.name)), str, read)
    return digest(found, [*map(_stripped_digest, test_files)])[:12]


def _stripped_digest(path: Path) -> str:
    """Give a digest of the file without its comments; "" for what an earlier build left."""
    content = path.read_bytes()
    if content[:4] in _BUILT:
        return ""
    if path.suffix in _C_SUFFIXES:
        content = _lines(_C_TOKEN.sub(lambda token: b" " if token[1] else token[0], content), bytes.strip)
    elif content.startswith(b"#!") or any(map(path.match, _SCRIPTS)):
        content = _lines(_SCRIPT_COMMENT.sub(b"", content), bytes.rstrip)
    return sha256(content).hexdigest()


def _lines(content: bytes, trim: Callable[[bytes], bytes]) -> bytes:
    return b"\n".join(filter(None, map(trim, content.split(b"\n"))))
