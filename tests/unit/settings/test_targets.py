"""Which targets the settings name."""

from contextlib import chdir

import pytest

from kbisect.model.finding_id import id_for_units
from kbisect.settings.loading import load_settings
from kbisect.settings.projects import name_from
from kbisect.settings.target_names import target_names

FILE = """
test = "./boot-it"
config = "kunit"
targets = ["RISCV", "lua", "arm64/Lua", "arm64/defconfig"]
[projects.Lua]
source = "lua.tar"
"""


def settings(user, text, **flags):
    (user.folder / "kbisect.toml").write_text(text)
    with chdir(user.folder):
        return load_settings(flags)


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ({}, "riscv/linux x86_64/lua arm64/lua arm64/defconfig"),
        ({"arch": ("arm",)}, "arm64/lua arm64/defconfig"),
        ({"arch": ("i386",), "project": "lua"}, "i386/lua"),
        ({"config": ("tiny",)}, "x86_64/linux"),
    ],
)
def test_options_narrow_the_targets(user, flags, wanted):
    named = [
        f"{aim.arch}/{''.join(aim.config) or aim.subject}"
        for aim in target_names(settings(user, FILE, **flags))
    ]
    assert named == wanted.split()


def test_a_project_takes_its_recipes_test_and_not_the_kernels(user):
    assert "check.lua" in settings(user, FILE, project="lua").projects["lua"].test
    given = settings(user, FILE, project="lua", test="./mine")
    assert (given.projects["lua"].test, given.test) == ("./mine", None) and "{cc}" in given.projects[
        "lua"
    ].build


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/a/lua-5.4.4.tar.gz", "lua"),
        ("cJSON-1.7.15", "cjson"),
        ("sqlite-amalgamation-3400100.tgz", "sqlite-amalgamation"),
        ("My Project", "my_project"),
        ("linux-6.1", "linux_project"),
    ],
)
def test_a_path_gives_a_name(path, name):
    assert name_from(path) == name


def test_ids_fit_the_released_pattern_and_tell_subjects_apart():
    assert len(id_for_units("x86_64", [f"{'u' * 99}.o"], "p" * 99)) <= 80
    assert len({id_for_units("riscv", ["a.o"], subject)[-8:] for subject in ("linux", "lua", "zlib")}) == 3
