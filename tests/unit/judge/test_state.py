"""What is learnt of the baseline's state."""

from kbisect.judge.boot.state import described, stable


def boot(files, *, more=""):
    return described(
        f"kbisect: at /proc/sys/fs/file-max\nkbisect: has {files}\nkbisect: ok other\n"
        f"kbisect: at /proc/devices\nkbisect: has 1_mem\nkbisect: has {files}_dynamic\n{more}"
    )


def test_only_what_every_boot_shows_is_expected():
    states = [boot(100, more="kbisect: at /dev/late\nkbisect: has mode\n"), boot(200)]
    assert stable(states) == "/proc/sys/fs/file-max\n\n/proc/devices\n1_mem\n\n"


def test_nothing_is_learnt_if_the_memory_could_not_be_varied():
    assert stable([boot(100), boot(100)]) == ""
