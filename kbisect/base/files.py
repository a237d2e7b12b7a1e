"""Reads, writes and fingerprints files."""

import codecs
import fcntl
import hashlib
import json
import os
import shutil
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from kbisect.base.errors import UsageError

T = TypeVar("T")

MAX_TEXT_BYTES = 4 << 20


def data_folder(name: str) -> Path:
    """Give the path of a shipped folder: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent / name


def encode_json(value: object, *, order: Literal["deterministic"] | None = None, indent: int = 0) -> bytes:
    """Encode a value as JSON. The bytes of a name that is not UTF-8 become escapes, as Python holds them."""
    try:
        encoded = msgspec.json.encode(value, order=order)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value, order=order), indent=indent or None).encode()
    return msgspec.json.format(encoded, indent=indent) if indent else encoded


def digest(*parts: object) -> str:
    """Give a stable hash of values that can be encoded as JSON."""
    return hashlib.sha256(encode_json(parts, order="deterministic")).hexdigest()[:32]


def file_digest(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write a file so that readers see the old content or the new, even after a kill or a full disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        draft.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_tree(path: Path | str) -> None:
    """Delete a folder, if it is there, even if a program took our rights to parts of it."""
    shutil.rmtree(path, ignore_errors=True)
    if os.path.isdir(path):
        os.chmod(path, 0o700)
        for entry in list(os.scandir(path)):
            remove_tree(entry.path) if entry.is_dir(follow_symlinks=False) else os.unlink(entry)
        os.rmdir(path)


def try_lock(descriptor: int) -> bool:
    """Take a file's exclusive lock if nobody holds it, and say whether that worked."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_elf(path: Path) -> bool:
    if not os.path.isfile(path):
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def pretty_json(value: object) -> bytes:
    return encode_json(value, indent=1) + b"\n"


def load(path: Path, shape: type[T]) -> T | None:
    """Read a JSON record of the given type, or give None if it is missing or damaged.

    Use it only for records that can be made again.
    """
    try:
        content = path.read_bytes()
        if b"\\udc" in content:  # see `encode_json`
            return msgspec.convert(json.loads(content), shape)
        return msgspec.json.decode(content, type=shape)
    except (FileNotFoundError, ValueError, msgspec.DecodeError):
        return None


def store(path: Path, value: object) -> None:
    """Write a value as JSON, atomically, for `load` to read."""
    write_atomically(path, encode_json(value))


def load_or_make(path: Path, shape: type[T], make: Callable[[], T]) -> T:
    """Read a record as `load` does. If there is none, make it and store it."""
    if (value := load(path, shape)) is None:
        store(path, value := make())
    return value


def read_user_text(path: Path) -> str:
    """Read a text file that a user wrote, with or without a BOM, and with any kind of line end."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; check the path") from None
    if len(raw) > MAX_TEXT_BYTES:
        raise UsageError(f"{path} is over the {MAX_TEXT_BYTES >> 20} MiB limit; is it the right file?")
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_user_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}; mend that line") from None
    except RecursionError:
        raise UsageError(f"{path} nests its values too deeply; write plain values and lists") from None
