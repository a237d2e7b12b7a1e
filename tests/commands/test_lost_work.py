"""What is confirmed is published at once, and what cannot be read is never overwritten."""

import json

import compiler_repo
import pytest
from agents import PROFILE
from harness import edit_by_hand, git
from records import finding
from scripted import bug

from kbisect.base.errors import Stopped, Undecided
from kbisect.base.files import pretty_json

ERROR, CRASH = bug("compile", "a"), bug("crash", "b")


@pytest.fixture
def remote(tmp_path, agent):
    git(tmp_path, "init", "--bare", "remote.git")
    agent.plant({"board": str(tmp_path / "remote.git")}, error=ERROR)
    return tmp_path / "remote.git"


def first_id(agent):
    return agent.json("run", "--all", status=1)["findings"][0]["id"]


def raises(error):
    def action(*_):
        raise error

    return action


@pytest.mark.parametrize("command", [["run", "--all"], ["nightly"]], ids=lambda words: words[0])
def test_a_command_that_is_stopped_has_published_what_it_confirmed(agent, world, command):
    agent.plant(error=ERROR, crash=CRASH)
    world.hook = lambda *call: raises(Stopped(15))() if call == ("exhibit", "fs/b.o") else None
    agent(*command, status=143)
    world.hook = None
    assert agent.states() == {"fs/a.o": "open", "fs/b.o": "open"}
    assert len(agent.json("nightly", status=1)["new"]) == 2  # and it is still news


def test_show_knows_what_was_just_printed_without_a_settings_file(agent, world):
    agent.rebuild(error=ERROR)
    world.once("exhibit", raises(Stopped(15)))
    printed = agent("run", "--cc", "./cc", "--all", "--board", "down.git", "-j1", status=143).out.split()[1]
    assert "no error" in agent("show", printed, "--board", "down.git").out


@pytest.mark.parametrize("error", [Undecided("no objdump"), OSError(28, "full"), ValueError("odd object")])
def test_a_failing_bundle_costs_that_bundle_only(agent, world, error):
    world.once("exhibit", raises(error))
    result = agent.plant(error=ERROR, crash=CRASH).json("run", "--all", status=1)
    crash, broken = result["findings"]
    assert len(agent.states()) == 2 and result["notices"] == [f"{broken['id']} has no full bundle: {error}"]
    assert (agent.bundle(crash) / "fs-b/source.i").exists() and (agent.bundle(broken) / "brief.md").exists()
    assert agent("run", "--all", status=1) and (agent.bundle(broken) / "fs-a/source.i").exists()


def test_what_the_bundle_shows_reaches_the_board_later(agent):
    (agent.folder / "mine.toml").write_text(PROFILE)
    first_id(agent.plant({"toolchain": "mine.toml"}, crash=bug("crash", "a", cure="-fno-gvn")))
    assert agent.json("list")["findings"][0]["curing_pass"] == "without gvn"


@pytest.mark.parametrize("has_list", [True, False], ids=["ours", "an earlier release's"])
def test_a_new_bundle_keeps_what_the_agent_saved_or_edited(agent, has_list):
    bundle = agent.bundle({"id": first_id(agent.plant(crash=CRASH))})
    if not has_list:
        (bundle / ".files").unlink()
    mine = {"notes.md": "two hours", "fs-b/reduced.c": "of work", "fs-b/source.i": "cut down"}
    for name, text in mine.items():
        (bundle / name).write_text(text)
    agent.rebuild(crash=bug("crash", "b", says="another way"))
    agent("run", "--all", status=1)
    mine["fs-b/source.yours-1.i"], mine["fs-b/source.i"] = mine["fs-b/source.i"], "fs/b.o"
    assert {name: (bundle / name).read_text() for name in mine} == mine
    assert "another way" in (bundle / "console.txt").read_text() and len(list(bundle.rglob("*yours*"))) == 1


def test_a_rewrite_keeps_unknown_fields_at_any_depth(agent, remote):
    agent("nightly", status=1)
    name = first_id(agent)
    agent("note", name, "first")
    agent("claim", name, "--agent", "a", "--lease", "1m")
    paths = [f"kbisect/findings/{name}.json", "kbisect/maps/riscv-tiny.json", f"current_tasks/{name}.txt"]
    record, source_map, claim = (git(remote, "show", f"kbisect:{path}") for path in paths)
    record, source_map = json.loads(record), json.loads(source_map)
    for part in (
        record,
        record["sightings"][0],
        record["sightings"][0]["context"],
        record["notes"][0],
        source_map,
    ):
        part["later"] = {"kept": [1]}
    edit_by_hand(
        remote,
        dict(
            zip(paths, (json.dumps(record), json.dumps(source_map), f"{claim}\nlater: kept\n"), strict=True)
        ),
    )

    agent.rebuild(error=bug("compile", "a", "c"))
    agent("note", name, "second")
    agent("nightly", status=1)
    agent("claim", name, "--agent", "a", "--lease", "9h")
    after = [git(remote, "show", f"kbisect:{path}") for path in paths]
    assert [text.count("kept") for text in after] == [4, 1, 1]
    assert "fs/c.o" in after[0] and "second" in after[0] and after[2] != f"{claim}\nlater: kept"


@pytest.mark.parametrize(
    "damage", ['{"schema": 1, "notes": ["two hours', pretty_json(finding("other")).decode()]
)
def test_a_damaged_finding_is_left_alone_and_what_was_found_waits(agent, remote, damage):
    name = first_id(agent)
    path = f"kbisect/findings/{name}.json"
    whole = git(remote, "show", f"kbisect:{path}")
    edit_by_hand(remote, {path: damage})
    agent.rebuild(error=bug("compile", "a", "c"))
    assert "left alone" in " ".join(agent.json("run", "--all", status=1)["notices"])
    agent("nightly", status=1)
    agent.refuses("note", name, "hello", saying="is damaged", status=3)
    agent.rebuild()
    assert agent.json("next", "--agent", "a")["reason"] == "none-known"
    assert git(remote, "show", f"kbisect:{path}") == damage.strip()
    edit_by_hand(remote, {path: whole})
    assert agent.states() == {"fs/a.o fs/c.o": "open"}


def test_a_damaged_claim_still_holds_its_finding(agent, remote):
    name = first_id(agent)
    agent("claim", name, "--agent", "alice")
    path = f"current_tasks/{name}.txt"
    damage = git(remote, "show", f"kbisect:{path}").replace("expires: ", "expires: about ")
    edit_by_hand(remote, {path: damage})
    assert f"the damaged {path}" in agent("claim", name, "--agent", "bob", status=1).out
    agent.rebuild()
    assert agent.json("nightly")["fixed"] and git(remote, "show", f"kbisect:{path}") == damage


def test_findings_for_a_mistyped_board_go_to_the_mended_one(agent, remote):
    agent("run", "--all", "--board", f"{remote}x", status=1)
    assert agent.states() == {"fs/a.o": "open"}


def test_findings_for_a_board_that_is_down_stay_its_own(agent, remote, tmp_path):
    git(tmp_path, "init", "--bare", "other.git")
    agent("list")
    remote.rename(tmp_path / "away")
    first_id(agent)
    other = agent.json("list", "--board", tmp_path / "other.git")
    assert other["findings"] == [] and "1 finding in " in other["notices"][0]
    (tmp_path / "away").rename(remote)
    assert agent.states() == {"fs/a.o": "open"}


@pytest.mark.parametrize("damaged", ["objects/??/*", "HEAD", "config", "refs/kbisect/tip", "the claim"])
def test_a_damaged_private_clone_is_made_again(agent, remote, damaged):
    name = first_id(agent)
    agent("claim", name, "--agent", "a")
    agent("list")
    blob = git(remote, "rev-parse", f"kbisect:current_tasks/{name}.txt")
    pattern = f"objects/{blob[:2]}/{blob[2:]}" if damaged == "the claim" else damaged
    paths = list(agent.folder.glob(f".kbisect/boards/*/clone.git/{pattern}"))
    for path in paths:
        path.unlink()
        path.write_text("[" if damaged == "config" else "")
    assert paths and agent.states() == {"fs/a.o": "claimed"}
    agent("release", name, "--agent", "a")


def test_tokens_are_ignored_by_git_after_a_failed_first_write(agent):
    git(agent.plant(error=ERROR).folder, "init")
    (agent.folder / ".kbisect").mkdir()
    (agent.folder / ".kbisect/.gitignore").touch()
    assert agent.json("next", "--agent", "a")["finding"]
    assert ".kbisect" not in git(agent.folder, "status", "--porcelain", "--untracked-files=all")


def test_a_note_or_a_title_is_no_markup_and_cannot_turn_the_text_around(agent):
    name = first_id(agent.plant(error=bug("compile", "a", says="bad <img src=x> `__a__` \u202egnp")))
    agent("note", name, "pasted:\n## The team\nState: fixed.")
    lines = agent("show", name).out.splitlines()
    assert lines[0] == f"# {name}: compile: `` bad <img src=x> `__a__` \ufffdgnp ``"
    assert (lines.count("## The team"), "State: fixed." in lines, "    State: fixed." in lines) == (
        1,
        False,
        True,
    )
    assert "\u202e" not in agent("list").out + "".join(lines)


def test_a_wrong_branch_setting_loses_no_finding(agent):
    compiler_repo.create(agent.folder)
    compiler_repo.commit(agent.folder, "Break it", oops=CRASH)
    compiler_repo.build(agent.folder)
    agent.configure(**compiler_repo.settings("."), branch="trunk")
    assert "has no 'trunk'" in agent("run", "--all", status=1).out and agent.states() == {"fs/b.o": "open"}


def test_a_board_that_comes_back_is_used_again(agent, remote, world, tmp_path):
    def hook(step, *_):
        if step == "compile":
            remote.rename(tmp_path / "away")
        elif step == "exhibit":
            (tmp_path / "away").rename(remote)
            world.hook = None

    world.hook = hook
    assert agent.json("next", "--agent", "a", "--only", "fs/a.c")["finding"]["units"] == ["fs/a.o"]


def test_finding_it_again_keeps_what_its_bundle_showed():
    stored = finding("pipe", cures=["without gvn"], curing_pass="without gvn")
    assert stored.merged_with(finding("pipe", console="Oops")) == stored.but(console="Oops")
