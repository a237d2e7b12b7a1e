"""Reading, writing and fingerprinting files."""

import codecs
import hashlib
import os
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kbisect.base.errors import UsageError

T = TypeVar("T")

MAX_TEXT_BYTES = 4 << 20


def data_folder(name: str) -> Path:
    """A shipped folder: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent / name


def digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:32]


def file_digest(path: Path | str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def write_atomically(path: Path, content: bytes | str) -> None:
    """Readers see the old file or the new one, even if we are killed or the disk fills."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        draft.write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def pretty_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n"


def load(path: Path, shape: type[T]) -> T | None:
    """A record that can be made again: a missing or damaged one is simply not there."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def store(path: Path, value: object) -> None:
    write_atomically(path, msgspec.json.encode(value))


def read_user_text(path: Path) -> str:
    """A file as people save it: with or without a BOM, with any line ends."""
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
