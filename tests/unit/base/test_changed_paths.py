"""A lane is saved and put back by looking only at the paths that have changed."""

import mmap
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from kbisect.base.changed_paths import WHOLE
from kbisect.subject.lanes import changes_in, mirror


@pytest.fixture
def tree(tmp_path):
    for name in ("a/b/c", "a/d", "e"):
        (path := tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    assert mirrored(tmp_path / "tree", tmp_path / "tree", tmp_path / "saved") == [WHOLE]
    return tmp_path / "tree"


def mirrored(tree, source, copy):
    with changes_in(tree) as paths:
        for path in paths:
            mirror(source / path, copy / path)
    return sorted(paths)


def restored(tree):
    return mirrored(tree, tree.with_name("saved"), tree)


def contents(top):
    paths = (Path(folder, name) for folder, folders, files in os.walk(top) for name in folders + files)
    return {
        path.relative_to(top): path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
        for path in paths
    }


def test_only_what_changed_is_looked_at(tree):
    (tree / "a/b/c").write_text("other")
    (tree / "new/deep").mkdir(parents=True)
    with (tree / "e").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:] = b"E"
    assert restored(tree) == [Path("a/b/c"), Path("e"), Path("new")]
    assert restored(tree) == []


def test_all_is_looked_at_after_another_process_and_after_an_error(tree):
    tree.with_name("last-user.json").write_text('"another"')
    assert restored(tree) == [WHOLE]
    with suppress(KeyboardInterrupt), changes_in(tree):
        raise KeyboardInterrupt
    assert restored(tree) == [WHOLE]


def test_a_write_through_a_hard_link_is_undone(tree):
    (tree / "link").hardlink_to(tree / "a/d")
    (tree / "link").write_text("other")
    restored(tree)
    assert (tree / "a/d").read_text() == "a/d"


def test_no_change_is_lost_when_the_kernels_queue_overflows(tree):
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
        os.utime(tree / "e")
        os.utime(tree / "a/b/c")
    (tree / "a/d").write_text("other")
    restored(tree)
    assert (tree / "a/d").read_text() == "a/d"


@pytest.mark.parametrize("seed", range(10))
def test_the_tree_and_its_copy_are_equal_after_any_changes(tree, seed):
    choose, saved = random.Random(seed), tree.with_name("saved")
    changes = (
        lambda one, other: one.write_bytes(one.read_bytes() + b"."),
        lambda one, other: other.touch(),
        lambda one, other: other.mkdir(parents=True),
        lambda one, other: other.symlink_to("nowhere/at/all"),
        lambda one, other: one.rename(other),
        lambda one, other: one.unlink(),
        lambda one, other: shutil.rmtree(one),
    )
    for _ in range(30):
        for _ in range(6):
            tree.mkdir(exist_ok=True)
            one, folder = choose.choices([tree, *(tree / name for name in sorted(contents(tree)))], k=2)
            with suppress(OSError):
                choose.choice(changes)(one, folder / choose.choice("abc"))
        tree.mkdir(exist_ok=True)
        source, copy = choose.sample([tree, saved], 2)
        expected = contents(source)
        mirrored(tree, source, copy)
        assert contents(tree) == contents(saved) == expected
