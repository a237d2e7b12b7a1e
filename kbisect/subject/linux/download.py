"""Downloads a released kernel by its version, and checks it against the published checksum."""

import hashlib
import http.client
import re
import urllib.error
import urllib.request
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import digest
from kbisect.base.progress import Progress

MAX_TARBALL_BYTES = 1 << 30
TIMEOUT_SECONDS = 60


def download(version: str, mirror: str, cache: Cache) -> Path:
    if version.count(".") == 2:
        version = version.removesuffix(".0")  # 6.9.0 is published as 6.9
    name = f"linux-{version}.tar.xz"
    folder = f"{mirror.rstrip('/')}/v{version.split('.')[0]}.x"
    key = f"{digest(folder)[:8]}-{name}"
    home = cache.path("downloads", key)
    if home.exists():
        return home
    with cache.lock(key, "download"), cache.scratch() as scratch:
        if not home.exists():
            try:
                expected = _published_checksum(folder, name)
                found = _fetch(f"{folder}/{name}", scratch / name)
            except (urllib.error.URLError, http.client.HTTPException, TimeoutError, ConnectionError) as error:
                raise Undecided(
                    f"cannot download {name} from {folder}: {error}; give --kernel a local tarball or folder"
                ) from None
            if found != expected:
                raise Undecided(f"{name} does not match its published checksum; try again or another mirror")
            (scratch / name).rename(home)
    return home


def _published_checksum(folder: str, name: str) -> str:
    with urllib.request.urlopen(f"{folder}/sha256sums.asc", timeout=TIMEOUT_SECONDS) as reply:
        listing = reply.read(16 << 20).decode(errors="replace")
    entry = re.search(rf"^([0-9a-f]{{64}})\s+{re.escape(name)}\s*$", listing, re.M)
    if not entry:
        raise UsageError(f"{folder} lists no {name}; check the version")
    return entry[1]


def _fetch(url: str, target: Path) -> str:
    """Download a URL to `target`, and give its SHA-256."""
    checksum = hashlib.sha256()
    with (
        urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as reply,
        target.open("wb") as file,
        Progress("downloading the kernel (MiB)", size := (reply.length or 0) >> 20, work=size) as progress,
    ):
        while chunk := reply.read(1 << 20):
            if file.tell() > MAX_TARBALL_BYTES:
                raise Undecided(f"{url} is over the 1 GiB limit; check kernel_mirror")
            file.write(chunk)
            checksum.update(chunk)
            progress.advance()
    return checksum.hexdigest()
