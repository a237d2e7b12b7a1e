"""Ways to a false "fixed" or a false pass, on the scripted subject."""

import json
import shlex
from functools import partial

import compiler_repo
import pytest
import scripted
from agents import PROFILE, Agent, team_of
from harness import edit_by_hand, found, git, only, wait_until
from scripted import FAST, OWN, UNITS, bug

from kbisect.compiler.messages import CRASHED, TIMED_OUT
from kbisect.judge.command import script_digest

CRASH = bug("crash", "a")
CLOSERS = [["recheck"], ["next", "--agent", "a", "--no-hunt"], ["nightly"]]


@pytest.mark.parametrize("command", CLOSERS, ids=lambda words: words[0])
@pytest.mark.parametrize("has_file", [True, False], ids=["kbisect.toml", "flags"])
def test_only_the_teams_compiler_closes_or_reopens(agent, command, has_file):
    agent.plant(oops=CRASH).rebuild("other")
    (agent.folder / "mine.toml").touch()
    ours = [] if has_file else ["--cc", "./cc"]
    if not has_file:
        (agent.folder / "kbisect.toml").unlink()
    agent("run", "--all", *ours, status=1)
    agent.rebuild()
    for other in (["--cc", "./other"], [*ours, "--toolchain", "mine.toml"]):
        assert "passes" in agent(*command, *other).out and agent.states() == {"fs/a.o": "open"}
    agent(*command, *([] if has_file else ["--cc", shlex.quote(str(agent.folder / "cc"))]))
    assert agent.states() == {"fs/a.o": "fixed"}
    agent.rebuild("other", oops=CRASH)
    agent("run", "--all", "--cc", "./other", status=1)
    assert agent.states() == {"fs/a.o": "fixed"}


def test_a_teammates_own_copy_is_the_same_command(world, tmp_path):
    git(tmp_path, "init", "--bare", "board.git")
    alice, bob = (Agent(tmp_path / name, None) for name in ("alice", "my bob"))
    alice.rebuild(oops=CRASH)
    bob.rebuild()
    flags = ["--cc", "./cc", "--board", "../board.git"]
    alice("run", "--all", *flags, status=1)
    assert bob.json("recheck", *flags)["findings"][0]["state"] == "fixed"


def test_what_an_earlier_release_stored_closes_as_before(agent, board):
    agent.rebuild(oops=CRASH)
    [finding] = agent.json("run", "--all", "--cc", "./cc", status=1)["findings"]
    path = f"kbisect/findings/{finding['id']}.json"
    record = json.loads(git(board, "show", f"kbisect:{path}"))
    [sighting] = record["sightings"]
    del (
        record["found_with"],
        sighting["builder"],
        sighting["context"]["config_off"],
        sighting["context"]["test_script"],
    )
    edit_by_hand(board, {path: json.dumps(record)})
    (agent.folder / "mine.toml").write_text('config_off = ["NET"]')
    agent.rebuild("other")
    result = agent.json("recheck", "--cc", "./other", "--toolchain", "mine.toml")
    assert result["findings"][0]["state"] == "fixed"


@pytest.mark.parametrize("says", [CRASHED, TIMED_OUT, "no such builtin"])
def test_a_known_error_excuses_only_the_units_that_it_lists(agent, says):
    agent.plant(error=bug("compile", "a", says=says))("nightly", status=1)
    agent("gate", "--all")
    agent.rebuild(error=bug("compile", "a", "b", says=says))
    assert found(agent.json("gate", "--all", status=1)) == [("compile", "fs/b.o")]
    assert "known, but new in 1 unit" in agent("run", "--all", status=1).out
    assert [finding["units"] for finding in agent.json("nightly", status=1)["new"]] == [["fs/a.o", "fs/b.o"]]
    agent("nightly")


@pytest.mark.parametrize("kind", ["crash", "link"])
def test_what_only_the_own_build_shows_is_no_pass_anywhere(world, tmp_path, kind):
    [agent] = team_of(1, tmp_path, None)
    hidden = bug(kind, "a", builder=OWN)

    def push(subject, **bugs):
        commit = compiler_repo.commit(agent.folder, subject, **bugs)
        git(agent.folder, "push")
        return commit

    agent("nightly")
    culprit = push("Break it", oops=hidden)
    push("A chore")
    assert found(agent.json("gate", *only("fs"), status=1)) == [(kind, "fs/a.o")]
    [finding] = agent.json("nightly", status=1)["new"]
    assert (finding["blamed_commit"], finding["cures"]) == (culprit, [])
    agent("replay", finding["id"], status=1)
    push("Fix it", oops=None)
    agent("recheck")
    compiler_repo.commit(agent.folder, "Break it again", oops=hidden)
    assert found(agent.json("gate", *only("boot"), status=1)) == [(kind, "fs/a.o")]


def test_a_link_error_behind_a_long_output_is_not_fixed(agent):
    agent.plant(zz=bug("link", "a"))("run", "--all", status=1)
    flood = "\n".join(["undefined reference to `other'"] * 3000)
    agent.rebuild(other=bug("link", "a", says=flood), zz=bug("link", "a"))
    assert "`zz'" in agent("recheck", status=1).out


def test_a_close_that_was_decided_before_a_reopening_does_not_land(agent, world, board):
    agent.plant(oops=CRASH)("run", "--all", status=1)
    rival = Agent(agent.folder.parent / "rival", None)

    def close_and_reopen():
        rival.plant()("recheck")
        rival.rebuild(oops=CRASH)
        rival("run", "--all", status=1)

    agent.rebuild()
    world.once("compile", close_and_reopen)
    assert "reopened meanwhile" in agent("recheck").out and agent.states() == {"fs/a.o": "open"}


def test_turning_an_option_off_or_editing_the_test_is_no_fix(agent):
    profile, script, log = (agent.folder / name for name in ("mine.toml", "judge.sh", "judge.log"))
    for path in (profile, script, log):
        path.touch()
    agent.plant({"toolchain": "mine.toml", "test": "sh -e judge.sh >judge.log"}, oops=CRASH)(
        "run", "--all", status=1
    )
    agent.rebuild()
    for path, text in ((profile, 'config_off = ["NET"]'), (script, "exit 0")):
        path.write_text(text)
        assert "also needs" in agent("recheck", status=3).out
        path.write_text("")
    log.write_text("what a test writes is no part of it")
    assert agent.json("recheck")["findings"][0]["state"] == "fixed"


def test_an_error_that_a_second_try_got_past_is_not_fixed(agent, monkeypatch):
    agent.plant(oops=bug("compile", "a"))("run", "--all", status=1)
    agent.rebuild()
    monkeypatch.setattr(scripted, "Compiled", partial(scripted.Compiled, transient_error="no oops"))
    assert "in one of several compiles" in agent("recheck", status=1).out


@pytest.mark.parametrize("kind", ["crash", "compile"])
def test_one_lucky_compile_closes_nothing(agent, world, kind):
    agent.plant(oops=bug(kind, "a"))("run", "--all", status=1)
    agent.rebuild(oops=bug(kind, "a", luck=0.5))
    draws = iter([0.9, 0.1])
    world.chance.random = lambda: next(draws, 0.1)
    assert "in one of two compiles" in agent("recheck", status=1).out


def test_a_script_with_no_cc_files_reuses_no_compile_and_says_so(agent):
    for _ in range(2):
        result = agent.plant({"cc_files": []}).json("run", "--all")
        assert result["compiles"] == len(UNITS) and "`cc_files`" in result["notices"][0]


@pytest.mark.parametrize("command", ["run", "gate"])
def test_a_command_that_tested_nothing_is_not_clean(agent, command):
    agent.plant(same=bug("oracle", "x", "y"))
    assert agent(command, *only("boot"), status=3).out.startswith("not tested")
    assert agent.json(command, *only("boot"), "--accept-identical")["tested"]


def test_replay_does_not_take_cannot_tell_for_a_pass(agent):
    [finding] = agent.plant({"test": "mine"}, oops=CRASH).json("run", "--all", status=1)["findings"]
    agent.rebuild(odd=bug("skip", "a"))
    agent.refuses("replay", finding["id"], saying="not tested", status=3)


@pytest.mark.parametrize("entry", ["fs/a.c, fs/b.c", "FS/A.c", "fs\\a.c"])
def test_a_pinned_entry_that_matches_nothing_is_named(agent, entry):
    [notice] = agent.plant({"pinned": [entry, "fs/b.c"]}).json("run", "--all")["notices"]
    assert notice.startswith(f"pinned {entry!r} matches no unit")


def test_next_keeps_its_lease_during_a_long_check(agent, world, board):
    agent.plant({"lease": "1s", "cc_files": []}, oops=CRASH)("run", "--all", status=1)
    world.once("compile", lambda: wait_until(lambda: git(board, "log", "kbisect").count("renew") >= 2, 60))
    assert agent.json("next", "--agent", "alice")["finding"]["owner"] == "alice"


def test_next_does_not_hand_out_what_was_taken_during_its_check(agent, world, board):
    [finding] = agent.plant({"cc_files": []}, oops=CRASH).json("run", "--all", status=1)["findings"]
    path = f"current_tasks/{finding['id']}.txt"

    def taken():
        claim = git(board, "show", f"kbisect:{path}")
        edit_by_hand(board, {path: claim.replace("alice", "bob").replace("proof: ", "proof: x")})

    world.once("compile", taken)
    answer = agent.json("next", "--agent", "alice", "--no-hunt")
    assert (answer["finding"], answer["reason"]) == (None, "all-claimed")
    assert "lost your lease" in answer["notices"][0]


def test_next_gives_way_when_its_bundle_shows_that_another_has_the_same_bug(agent):
    spread = bug("crash", "a", "b", needs=1, cure="-fno-gvn")
    (agent.folder / "mine.toml").touch()
    agent.plant({"toolchain": "mine.toml"}, spread=spread)("run", "--all", status=1)  # no cure is known yet
    (agent.folder / "mine.toml").write_text(PROFILE)
    assert agent.json("next", "--agent", "alice")["finding"]
    assert agent.json("next", "--agent", "bob", "--no-hunt")["reason"] == "all-claimed"
    assert sorted(agent.states().values()) == ["claimed", "open"]


@pytest.mark.parametrize("command", [["gate", "--all"], ["nightly"]], ids=lambda words: words[0])
def test_a_known_finding_does_not_excuse_cannot_tell(agent, command):
    agent.plant({"test": "mine"}, oops=CRASH)("nightly", status=1)
    agent.rebuild(oops=CRASH, odd=bug("skip", "t"), fresh=bug("crash", "k"))
    assert "decide" in agent(*command, status=3).out


def test_a_finding_names_a_builder_that_shows_its_own_symptom(agent):
    error = bug("link", "a", builder=OWN)
    agent.plant(oops=bug("crash", "a", builder=FAST), error=error)("run", *only("fs"), status=1)
    agent.rebuild()
    agent("recheck")
    agent.rebuild(error=error)
    assert found(agent.json("gate", *only("boot"), status=1)) == [("link", "fs/a.o")]


@pytest.mark.parametrize(("first", "later"), [("a", "a"), ("ab", "b"), ("ab", "ab")])
def test_a_later_link_error_is_found_though_only_the_own_build_shows_it(agent, first, later):
    agent.plant(first=bug("link", *first))("run", "--all", status=1)
    agent.rebuild(later=bug("link", *later, builder=OWN))
    agent("recheck")
    [uncovered] = [finding for finding in agent.json("list")["findings"] if finding["state"] == "open"]
    assert uncovered["units"] == [f"fs/{letter}.o" for letter in later] and uncovered["follows"]


@pytest.mark.parametrize(
    "test",
    [
        "sub/t.sh",
        "sh -c './sub/t.sh $1' x",
        '"$PWD/sub/t.sh" -v',
        "cd sub && ./t.sh",
        "python3 -S 'sub/my t.py'",
    ],
)
def test_a_script_is_known_however_the_test_names_it(tmp_path, test):
    (tmp_path / "sub").mkdir()
    digests = set()
    for text in ("exit 1", "exit 0"):
        for name, mode in (("t.sh", 0o755), ("my t.py", 0o644)):
            (tmp_path / "sub" / name).write_text(text)
            (tmp_path / "sub" / name).chmod(mode)
        digests.add(script_digest(test, tmp_path))
    assert len(digests) == 2
