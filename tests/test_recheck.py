"""The rules of trust for "fixed"."""

import re
import socket

import plants
import pytest
from harness import only
from plants import append, on_entry

pytestmark = pytest.mark.kernel


def first_finding(project, files, **more):
    project.plant(files, **more)
    [finding] = project.json("run", *only(*files), status=1)["findings"]
    return finding["id"]


def recheck(project, name, files, *flags, status, **more):
    project.plant(files, **more)
    return project.json("recheck", name, *flags, status=status)["findings"][0]


def test_a_boot_finding_closes_only_after_a_real_test(project):
    name = first_finding(project, plants.CRASH)
    calls = project.folder / "calls"
    project.plant({"fs/pipe.c": plants.CRASH["fs/pipe.c"] + append("int rebuilt;")}, calls=str(calls))
    still = project.json("recheck", status=1)
    assert (still["compiles"], still["probes"], still["extra_probes"]) == (1, 1, 0)
    assert len(calls.read_text().splitlines()) == 1

    other_symptom = {"fs/pipe.c": on_entry("pipe_write", "WARN_ON(1);")}
    assert "symptom changed" in recheck(project, name, other_symptom, status=1)["reason"]
    assert "no longer compiles" in recheck(project, name, {"fs/pipe.c": "crash"}, status=1)["reason"]
    assert "identical" in recheck(project, name, {"fs/pipe.c": "oracle"}, status=3)["reason"]
    assert "pinned" in recheck(project, name, {}, settings={"pinned": ["fs"]}, status=3)["reason"]
    assert project.json("list")["findings"][0]["state"] == "open"

    # A known culprit that passes is not listed, and only a recheck closes it.
    project.plant({})
    assert project.json("run", *only("fs/pipe.c"))["ran"] == ["fs/pipe.o"]
    assert project.json("list")["findings"][0]["state"] == "open"
    assert recheck(project, name, {}, status=0)["state"] == "fixed"
    assert recheck(project, name, plants.CRASH, status=1)["state"] == "open"
    assert recheck(project, name, {"fs/pipe.c": "oracle"}, "--accept-identical", status=0)["state"] == "fixed"


def test_it_must_pass_under_every_workload_that_it_failed_under(project):
    project.plant({"lib/sort.c": append('const char marker[] = "planted marker";')})
    test = '! grep -q "planted marker" "$1"'
    [finding] = project.json("run", "--test", test, *only("lib/sort.c"), status=1)["findings"]
    project("recheck", status=1)  # without --test: the set-up was saved here

    for saved in project.folder.glob(".kbisect/setups/*"):
        saved.unlink()  # as on a teammate's machine
    assert "also needs" in recheck(project, finding["id"], {}, status=3)["reason"]
    assert recheck(project, finding["id"], {}, "--test", test, status=0)["state"] == "fixed"


def test_a_compile_finding_closes_when_every_unit_gets_past_the_error(project):
    error = on_entry("sort_r", "no_such_name++;")
    name = first_finding(
        project, {"lib/sort.c": error, "lib/bcd.c": append("int a(void) { return no_such_name; }")}
    )
    assert "lib/sort.o" in recheck(project, name, {"lib/sort.c": error}, status=1)["reason"]
    assert "hidden" in recheck(project, name, {"lib/sort.c": "crash"}, status=1)["reason"]
    earlier = {"lib/sort.c": [[r"^#include", "#error earlier\n#include"]]}
    assert "hidden" in recheck(project, name, earlier, status=1)["reason"]

    result = recheck(project, name, {"lib/sort.c": append("#error later")}, status=0)
    assert result["state"] == "fixed"
    [later] = [finding for finding in project.json("list")["findings"] if finding["state"] == "open"]
    assert (later["follows"], [later["id"]]) == (name, result["uncovered"])


def test_a_link_finding_closes_when_it_links(project):
    name = first_finding(project, plants.LINK_ERROR)
    assert "made_up" in recheck(project, name, plants.LINK_ERROR, status=1)["reason"]
    assert "hidden" in recheck(project, name, {"lib/idr.c": append("int start_kernel;")}, status=1)["reason"]
    assert recheck(project, name, {}, status=0)["state"] == "fixed"


def test_replay_boots_it_again_or_waits_for_a_debugger(project):
    name = first_finding(project, plants.CRASH)
    assert "Unable to handle kernel" in project("replay", name, status=1).out
    with project.start("replay", name, "--gdb") as replay:
        try:
            port = re.search(r"127\.0\.0\.1:(\d+)", replay.stdout.readline())[1]
            with socket.create_connection(("127.0.0.1", int(port)), timeout=60) as debugger:
                debugger.sendall(b"$?#3f")
                assert b"$T05" in debugger.makefile("rb").read(5)
        finally:
            replay.terminate()
