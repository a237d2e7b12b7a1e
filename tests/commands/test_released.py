"""Boards and outboxes that earlier releases wrote. They are opened with real git."""

import json
import shutil

import msgspec
import pytest
from agents import Agent, at_once
from harness import TESTS, edit_by_hand, git
from scripted import bug

from kbisect.board.claim import Claim
from kbisect.board.nights import read_history
from kbisect.settings.definition import Settings
from kbisect.wiring.board import open_board

RELEASED = TESTS / "released"
CRASH, FLAW, PROJECT = "riscv-c-67ef4b0b", "riscv-compile-2b513147", "x86_64-stats-parse-097a6b26"
each_release = pytest.mark.parametrize("release", sorted(path.name for path in RELEASED.iterdir()))


def restore(board, release):
    paths = (path for path in (RELEASED / release).rglob("*") if path.is_file())
    files = {str(path.relative_to(RELEASED / release)): path.read_text() for path in paths}
    edit_by_hand(board, files)
    return files


def holds(new, old):
    """Say whether all of an old record is in a new one. Fields may have been added, at any depth."""
    if isinstance(old, dict):
        return all(name in new and holds(new[name], value) for name, value in old.items() if name != "schema")
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == (old.removesuffix(" and newer checks") if isinstance(old, str) else old)


def stored(record):
    return json.loads(msgspec.json.encode(record))


@pytest.fixture
def claims_are_live(monkeypatch):
    monkeypatch.setattr(Claim, "is_live", lambda claim, now: True)


@each_release
@pytest.mark.parametrize("is_changed", [False, True], ids=["read", "upgraded"])
def test_a_released_board_opens_whole(agent, board, release, is_changed):
    files = restore(board, release)
    client = open_board(Settings(folder=str(agent.folder), board=str(board)))
    if is_changed:
        client.note(min(client.read().findings), "still here")
    now, history = client.read(), read_history(client)
    assert git(board, "show", "kbisect:kbisect/format") == ("2" if is_changed else "1") and not client.notices

    def old(folder):
        return [json.loads(text) for path, text in sorted(files.items()) if f"/{folder}/" in path]

    for finding, was in zip(now.findings.values(), old("findings"), strict=True):
        notes = [note for note in finding.notes if note.text != "still here"]
        assert holds(stored(finding.but(notes=notes, blamed_title=finding.blame_text)), was)
    for finding, was in zip(now.findings.values(), old("causes"), strict=False):
        assert stored(finding.evidence) == list(filter(None, [was.pop("early"), was.pop("late")]))
        assert holds(stored(finding.links), was)
    assert holds(stored(history.nights), old("nights")) and holds(
        stored([*history.maps.values()]), old("maps")
    )
    assert len(now.claims) == sum("proof:" in text and "through:" not in text for text in files.values()) > 0
    page = (agent.folder / agent.json("report")["html"]).read_text()
    assert all(name in page and agent("show", name).out for name in now.findings)


def test_list_says_all_that_the_release_said(agent, board, claims_are_live):
    restore(board, "86ec86c")
    listed = agent.json("list", "--all")
    assert holds(listed, json.loads((TESTS / "support/listed_by_86ec86c.json").read_text()))
    by_id = {one["id"]: one for one in listed["findings"]}
    assert [name for name, one in by_id.items() if one["is_flaw"]] == [FLAW]
    assert by_id[PROJECT]["sightings"][0]["context"]["subject"] == "stats"


@each_release
def test_the_commands_work_on_a_released_board(agent, board, release, claims_are_live):
    restore(board, release)
    agent.plant(one=bug("crash", "t"))
    assert agent.json("next", "--agent", "cy")["finding"]["units"] == ["fs/t.o"]
    assert agent.json("nightly", status=1)["night"] == len(list((RELEASED / release).glob("*/nights/*"))) + 1
    agent.rebuild()
    assert agent.json("recheck", "--agent", "cy")["findings"][0]["state"] == "fixed"


def test_a_released_finding_is_handed_out_and_closed(agent, board, claims_are_live):
    restore(board, "86ec86c")
    agent.plant(one=bug("crash", "c", says="invalid opcode"))
    assert agent.json("next", "--agent", "cy", "--no-hunt")["finding"]["id"] == CRASH
    agent.rebuild()
    assert agent.json("recheck", "--agent", "cy")["findings"][0]["state"] == "fixed"


def test_a_released_projects_finding_is_rechecked(user, tmp_path):
    git(tmp_path, "init", "--bare", "board.git")
    restore(tmp_path / "board.git", "86ec86c")
    shutil.copytree(TESTS.parent / "examples/stats", user.folder / "stats")
    options = ["--board", "../board.git", "--project", "stats", "--test", "./check", "--test-repeats", 1]
    assert "still fails" in user("recheck", PROJECT, *options, "--cc", "gcc -ffinite-math-only", status=1).out


def test_agents_that_start_at_once_upgrade_the_board_once(agent, board, tmp_path):
    files = restore(board, "86ec86c")
    agents = [Agent(tmp_path / f"agent {number}", agent.cache) for number in range(4)]
    at_once(*(lambda one=one: one("note", CRASH, one.folder.name).returncode for one in agents))
    assert len(agent.json("show", CRASH)["finding"]["notes"]) == 4
    assert len(git(board, "log", "--oneline", "kbisect", "--", "kbisect/format").splitlines()) == 2
    assert len(git(board, "ls-tree", "-r", "kbisect").splitlines()) == len(files) - 2  # less the two covers


def test_a_damaged_file_is_not_upgraded(agent, board):
    path = f"kbisect/findings/{FLAW}.json"
    damaged = restore(board, "86ec86c")[path].replace('"compile"', '"typo"')
    edit_by_hand(board, {path: damaged})
    assert "skipped 1 damaged" in agent("note", CRASH, "hello").out
    assert git(board, "show", f"kbisect:{path}") == damaged.strip()


@pytest.mark.parametrize("is_wrapped", [False, True], ids=["first release", "86ec86c"])
def test_what_an_earlier_release_queued_is_published(agent, board, is_wrapped):
    agent("list")
    finding = json.loads((RELEASED / f"86ec86c/kbisect/findings/{FLAW}.json").read_text())
    finding["kin"] = json.loads((RELEASED / f"86ec86c/kbisect/causes/{FLAW}.json").read_text())
    waiting = {"failure": {"finding": finding, "before": None, "witness": {"commit": "c" * 40}}, "schema": 1}
    [home] = agent.folder.glob(".kbisect/boards/*")
    (home / "outbox").mkdir()
    (home / "outbox/old.json").write_text(json.dumps(waiting if is_wrapped else finding))
    [published] = agent.json("list")["findings"]
    assert published["is_flaw"] and "out of shape" in published["cause_evidence"]
    assert (published["found_commit"] == "c" * 40) == is_wrapped
