"""Uses one branch of a remote git repository as a file store with compare-and-swap."""

import random
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kbisect.base.errors import BoardUnreachable, Undecided, UsageError
from kbisect.base.redaction import without_credentials
from kbisect.board.git import PrivateClone, Reply

MAX_FILE_BYTES = 4 << 20
MAX_PUSHES = 30
MAX_REFUSALS = 4  # rejected pushes in a row with no other agent's commit to explain them
MAX_BACKOFF_SECONDS = 20

_TIP, _DRAFT = "refs/kbisect/tip", "refs/kbisect/draft"


@dataclass(frozen=True)
class Change:
    """One commit to make: its message, and the new content of each file that it touches."""

    message: str
    files: Mapping[str, bytes | None]  # None deletes


class Branch:
    """A remote branch that is read and written through a private bare clone."""

    def __init__(self, url: str, name: str, clone: Path, author: str) -> None:
        self.url, self._ref, self._author = url, f"refs/heads/{name}", author
        self._shown_url = without_credentials(url)
        self._clone = PrivateClone(clone, bare=True)
        self._blobs: dict[str, bytes] = {}
        self.pushes = 0

    def read(self, folders: Sequence[str]) -> dict[str, bytes]:
        """Fetch the branch and give the content of each file in these folders, by path."""
        with self._locked():
            return self._clone.retry_in_new_clone(lambda: self._files(self._fetch(), folders))

    def update(self, folders: Sequence[str], decide: Callable[[dict[str, bytes]], Change | None]) -> None:
        """Push the change that `decide` makes of the newest files. If another push wins, decide again."""
        refusals, refused_at = 0, ""
        for round_ in range(MAX_PUSHES):
            with self._locked():
                start = time.monotonic()
                tip, pushed = self._clone.retry_in_new_clone(lambda: self._try_push(folders, decide))
            if not pushed or pushed.ok:
                return
            refusals, refused_at = refusals + 1 if tip == refused_at else 1, tip
            if refusals == MAX_REFUSALS:
                break
            # Other agents run this same loop, and one push wins each round. So the wait grows with the time
            # that a round takes.
            window = max(time.monotonic() - start, 0.05) * 4 * 2 ** min(round_, 2)
            time.sleep(random.SystemRandom().uniform(0, min(window, MAX_BACKOFF_SECONDS)))
        assert pushed
        raise self._refusal(pushed)

    def _try_push(
        self, folders: Sequence[str], decide: Callable[[dict[str, bytes]], Change | None]
    ) -> tuple[str, Reply | None]:
        """Fetch, decide and push once. Give the tip, and git's reply or None if nothing was to change."""
        tip = self._fetch()
        change = decide(self._files(tip, folders))
        if not change:
            return tip, None
        self._commit(tip, change)
        self.pushes += 1
        pushed = self._clone.attempt("push", "--quiet", "--", self.url, f"{_DRAFT}:{self._ref}")
        if "hash algorithm" in pushed.errors or "corrupt" in pushed.errors:  # no use trying this clone again
            raise self._refusal(pushed)
        return tip, pushed

    def _refusal(self, pushed: Reply) -> BoardUnreachable:
        return BoardUnreachable(
            f"the board {self._shown_url} refuses our push: {pushed.explained('check its rights')}"
        )

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._clone.locked("use"):
            for stale in self._clone.folder.glob("refs/kbisect/*.lock"):  # left by a killed run
                stale.unlink(missing_ok=True)
            yield

    def _fetch(self) -> str:
        """Fetch the branch and give its tip, or "" if there is no such branch yet."""
        refspec = f"+{self._ref}:{_TIP}"
        reply = self._clone.attempt(
            "fetch", "--quiet", "--no-tags", "--update-shallow", "--", self.url, refspec
        )
        if reply.ok:
            return self._clone.git("rev-parse", _TIP).text
        if "couldn't find remote ref" in reply.errors:
            return ""
        why = reply.explained("check --board")
        raise BoardUnreachable(f"cannot reach the board {self._shown_url}: {why}")

    def _files(self, tip: str, folders: Sequence[str]) -> dict[str, bytes]:
        """Give the files in these folders at the commit `tip`. A file over the size limit reads as empty."""
        if not tip:
            return {}
        tops = {folder.partition("/")[0] for folder in folders}
        listing = self._clone.git("ls-tree", "-r", "-l", "-z", tip, "--", *tops).data.decode(errors="replace")
        entries = re.findall(r"\d+ blob (\w+) +(\w+)\t([^\0]*)\0", listing)
        # git lists a blob that it cannot read, and succeeds. A claim must not go unseen.
        if not all(size.isdigit() for _, size, _ in entries):
            raise Undecided(f"{self._clone.folder} is damaged; delete it")
        if in_the_way := tops.intersection(path for *_, path in entries):
            raise UsageError(
                f"the board's branch has a file named {min(in_the_way)}; use another --board-branch"
            )
        prefixes = tuple(f"{folder}/" for folder in folders)
        entries = [entry for entry in entries if f"{entry[2]}/".startswith(prefixes)]
        wanted = {
            blob: int(size)
            for blob, size, _ in entries
            if blob not in self._blobs and int(size) <= MAX_FILE_BYTES
        }
        if wanted:
            data = self._clone.git("cat-file", "--batch=", "--buffer", stdin="\n".join(wanted).encode()).data
            offset = 1  # each blob stands between two line ends
            for blob, size in wanted.items():
                self._blobs[blob] = data[offset : offset + size]
                offset += size + 2
        return {path: self._blobs.get(blob, b"") for blob, _, path in entries}

    def _commit(self, tip: str, change: Change) -> None:
        """Commit the change on top of `tip`, to the local draft ref."""

        def sized(content: bytes) -> bytes:
            return b"data %d\n%s\n" % (len(content), content)

        stream = [
            f"reset {_DRAFT}\ncommit {_DRAFT}\n".encode(),
            f"committer {self._author} <> {int(time.time())} +0000\n".encode(),
            sized(change.message.encode(errors="replace") + b"\n"),
            f"from {tip}\n".encode() if tip else b"",
        ]
        for path, content in change.files.items():
            stream.append(
                f"D {path}\n".encode()
                if content is None
                else f"M 644 inline {path}\n".encode() + sized(content)
            )
        self._clone.git("fast-import", "--quiet", "--force", "--done", stdin=b"".join(stream) + b"done\n")
