"""One agent's dealings with the board. Each change is decided afresh from the newest tip."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from kbisect.errors import BoardUnreachable, UsageError
from kbisect.files import digest, load, pretty_json, write_atomically
from kbisect.findings.record import SCHEMA, Finding, Note, timestamp
from kbisect.settings import Settings, parse_duration
from kbisect.team.board import FOLDERS, FORMAT_FILE, Board, claim_path, finding_files
from kbisect.team.branch import Branch, Change
from kbisect.team.claim import Claim, Tokens
from kbisect.team.git import ensure_repository
from kbisect.text import one_line, printable

MAX_NOTE_CHARACTERS = 4000


class Team:
    def __init__(self, settings: Settings, *, demo: bool = False) -> None:
        """The demo compiler's findings go to a local board of their own."""
        self.settings, self.agent, self._demo = settings, settings.agent, demo
        self.notices: list[str] = []
        self.board = Board()  # as last seen
        state = settings.make_state()
        url = settings.board
        if demo or not url:
            url = str(state / ("demo.git" if demo else "board.git"))
            ensure_repository(Path(url), "--bare")
        home = state / "boards" / digest(None if demo else settings.board, demo, settings.board_branch)[:12]
        self.branch = Branch(url, settings.board_branch, home / "clone.git", self.agent or "kbisect")
        self._tokens = Tokens(home / "tokens", self.agent)
        self._released: set[str] = set()
        self._outbox = home / "outbox"
        self.lease = parse_duration(settings.lease, "lease")

    def twin(self) -> "Team":
        """For another thread."""
        return Team(self.settings, demo=self._demo)

    def tell(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)

    def read(self) -> Board:
        return self._look(self.branch.read(FOLDERS))

    def _look(self, files: dict[str, bytes]) -> Board:
        self.board = Board.parse(files)
        if damaged := self.board.damaged:
            self.tell(f"skipped {len(damaged)} damaged on the board: {one_line(', '.join(damaged), 160)}")
        return self.board

    def update(self, decide: Callable[[Board], Change | None]) -> Board:
        """Gives the board as it is after the change."""
        after: dict[str, bytes] = {}

        def with_format(files: dict[str, bytes]) -> Change | None:
            change = decide(self._look(files))
            wanted = {
                path: content
                for path, content in (change.files if change else {}).items()
                if files.get(path) != content
            }
            after.clear()
            after.update({path: content for path, content in (files | wanted).items() if content is not None})
            if not change or not wanted:
                return None
            return Change(f"kbisect: {change.message}", wanted | {FORMAT_FILE: b"%d\n" % SCHEMA})

        # Listed first: a token that another process is granted from here on is not in what we fetch.
        tokens = self._tokens.held()
        self.branch.update(FOLDERS, with_format)
        board = self._look(after)
        self._drop_ended(board, tokens)
        return board

    def publish(
        self, findings: Sequence[Finding], reopen: Callable[[Finding], bool] = lambda stored: False
    ) -> None:
        """Adds or merges findings. If the board is out of reach, they wait in the outbox."""
        waiting = {
            path: found for path in sorted(self._outbox.glob("*.json")) if (found := load(path, Finding))
        }
        if not findings and not waiting:
            return

        def decide(board: Board) -> Change:
            merged: dict[str, Finding] = {}
            for fresh in (*waiting.values(), *findings):
                stored = merged.get(fresh.id) or board.findings.get(fresh.id)
                if stored and stored.fixed:
                    # What waited in the outbox may be older than the fix.
                    if fresh not in findings or not reopen(stored):
                        continue
                    stored = stored.but(fixed=False, found_at=fresh.found_at, found_commit=fresh.found_commit)
                    stored = stored.but(blamed_commit="", blamed_subject="")
                merged[fresh.id] = stored.merged_with(fresh) if stored else fresh
            changed = [finding for finding in merged.values() if finding != board.findings.get(finding.id)]
            return Change(
                one_line(f"publish {' '.join(finding.id for finding in changed)}", 100),
                finding_files(changed),
            )

        try:
            self.update(decide)
        except BoardUnreachable:
            for finding in findings:
                write_atomically(
                    self._outbox / f"{digest(finding.but(found_at=''))}.json", pretty_json(finding)
                )
            self.tell("the board is out of reach; findings are kept and will be published later")
            return
        for path in waiting:
            path.unlink(missing_ok=True)

    def holds(self, board: Board, finding_id: str) -> bool:
        """An expired claim is still ours until somebody takes it."""
        claim = board.claims.get(finding_id)
        return bool(claim and claim.proof in self._tokens.held())

    def held(self, board: Board) -> list[Finding]:
        proofs = self._tokens.held()
        ours = (board.findings.get(name) for name, claim in board.claims.items() if claim.proof in proofs)
        return [finding for finding in ours if finding and not finding.fixed]

    def claim(self, choose: Callable[[Board], Finding | None]) -> Finding | None:
        """Claims, or renews, what `choose` picks from the newest board."""
        if not self.agent:
            raise UsageError("a claim needs a name; give --agent NAME")
        proof = self._tokens.mint()
        chosen: Finding | None = None

        def decide(board: Board) -> Change | None:
            nonlocal chosen
            chosen = choose(board)
            if not chosen:
                return None
            if self.holds(board, chosen.id):
                return self._renewal(board, [chosen], self.lease)
            claim = Claim(str(self.agent), proof, board.now, board.now, board.now + self.lease)
            return Change(f"{self.agent} claims {chosen.id}", {claim_path(chosen.id): claim.render(chosen)})

        board = self.update(decide)
        if chosen:
            self._tokens.granted(board.claims[chosen.id].proof, chosen.id)
        if not chosen or board.claims[chosen.id].proof != proof:
            self._tokens.drop(proof)
        return chosen

    def renew(self) -> None:
        if self._tokens.held():
            self.update(lambda board: self._renewal(board, self.held(board)))

    def _renewal(self, board: Board, findings: Sequence[Finding], lease: float | None = None) -> Change:
        """With no `lease`, each claim keeps the length that it was given."""
        files = {}
        for finding in findings:
            claim = board.claims[finding.id]
            length = lease or claim.expires - claim.renewed
            # Not for every command: each renewal is a commit.
            if abs(board.now + length - claim.expires) > length / 10:
                renewed = replace(claim, renewed=board.now, expires=int(board.now) + length)
                files[claim_path(finding.id)] = renewed.render(finding)
        return Change(f"renew {' '.join(finding.id for finding in findings)}", files)

    def _drop_ended(self, board: Board, tokens: dict[str, str]) -> None:
        for proof, name in tokens.items():
            claim, finding = board.claims.get(name), board.findings.get(name)
            if name and (not claim or claim.proof != proof):
                self._tokens.drop(proof)
                if finding and not finding.fixed and proof not in self._released:
                    taken = f" to {claim.agent}" if claim else ""
                    self.tell(f"you lost your lease on {name}{taken}; stop work on it and run `kbisect next`")

    def release(self, finding_id: str) -> bool:
        """False if the claim was not ours."""
        before = len(self._released)

        def decide(board: Board) -> Change | None:
            if not self.holds(board, finding_id):
                return None
            self._released.add(board.claims[finding_id].proof)
            return Change(
                f"{board.claims[finding_id].agent} releases {finding_id}", {claim_path(finding_id): None}
            )

        self.update(decide)
        return len(self._released) > before

    def note(self, prefix: str, text: str) -> Finding:
        text = printable(text).strip()
        if not 0 < len(text) <= MAX_NOTE_CHARACTERS:
            raise UsageError(
                f"a note takes 1 to {MAX_NOTE_CHARACTERS} characters, not {len(text)}; rewrite it"
            )
        note = Note(timestamp(), self.agent or "", text)

        def decide(board: Board) -> Change | None:
            finding = board.lookup(prefix)
            if note in finding.notes:
                return None
            return Change(f"note on {finding.id}", finding_files([finding.but(notes=[*finding.notes, note])]))

        finding = self.update(decide).lookup(prefix)
        self.renew()
        return finding

    def close(self, tested: Finding, commit: str) -> str:
        """Marks a finding fixed, or says why not."""
        refusal = ""

        def decide(board: Board) -> Change | None:
            nonlocal refusal
            finding, refusal = board.findings.get(tested.id), ""
            if not finding or finding.fixed:
                return None
            if (owner := board.owner(finding)) and not self.holds(board, finding.id):
                refusal = f"only {owner}, who holds the claim, can close it"
            elif finding.merged_with(tested).sightings != tested.sightings:
                refusal = "it was seen in more places meanwhile; recheck again"
            if refusal:
                return None
            files = finding_files([finding.but(fixed=True, fixed_at=timestamp(), fixed_commit=commit)])
            if finding.id in board.claims:
                files[claim_path(finding.id)] = None
            return Change(f"{finding.id} is fixed{f' by {commit[:12]}' if commit else ''}", files)

        self.update(decide)
        return refusal
