"""Bad input gets one clear line, and files work as people really type them."""

import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.judge.boot.initramfs import built_in_initramfs
from kbisect.model.arch import architecture
from kbisect.settings.definition import NAMES
from kbisect.settings.loading import load_settings
from kbisect.subject.linux.config import read_request
from kbisect.subject.linux.source import Source, get_source

TREE = {"Makefile": b"VERSION = 6\nPATCHLEVEL = 9\nSUBLEVEL = 0\n", "Kconfig": b"", "fs/pipe.c": b"int a;"}


def make_tarball(path, extra=None):
    with tarfile.open(path, "w:xz") as tar:
        for name, content in TREE.items():
            member = tarfile.TarInfo(f"linux/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        if extra:
            tar.addfile(extra)
    return path


def make_tree(folder):
    for name, content in TREE.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        ("run --arch mips", "unknown arch"),
        ("run --fraction 0", "bad fraction"),
        ("run --fraction 10", "bad fraction"),
        ("run --fraction nan", "bad fraction"),
        ("run --all --fraction 1", "give one"),
        ("run --seed x", "--seed"),
        ("run --shard 0/2", "bad shard"),
        ("run -j 0", "bad jobs"),
        ("run --kernel missing", "no kernel at"),
        ("run --kernel 5.10", "too old"),
        ("run --kernel .", "not a kernel source tree"),
        ("run --config missing", "no config"),
        ("run --config tiny --config defconfig", "give one"),
        ("run --cc no-such-cc", "cannot run the candidate"),
        ("run --cc 'gcc", "quote it"),
        ("run --cc gcc --toolchain missing", "no toolchain"),
        ("run --oracle no-such-cc", "cannot run the oracle"),
        ("run --make-arg O=/tmp", "sets O itself"),
        ("run --initramfs x", "go together"),
        ("run --board-branch ../x", "bad board_branch"),
        ("run --append kbisect_checks=clock", "did you mean 'clocks'"),
        ("next", "--agent"),
        ("next --agent a/b", "bad agent name"),
        ("next --agent=-x", "bad agent name"),
        ("next --agent a;b", "bad agent name"),
        ("next --agent a", "no candidate"),
        ("work --agent a -- no-such-agent", "cannot run"),
        ("show missing", "no finding"),
        ("blame x", "set `repo`"),
        ("nightly --cc gcc --time-limit soon", "bad --time-limit"),
        ("cache prune --limit lots", "bad size"),
    ],
)
def test_wrong_usage(user, arguments, saying):
    user.refuses(*arguments.split(), saying=saying)


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ("fracton = 0.1", "did you mean 'fraction'"),
        ("jobs = 'many'", "bad jobs"),
        ("cc = ", "not valid TOML"),
        ("", "no candidate"),
        ('cc = "a"\nCC = "b"', "sets cc twice"),
        ('board_branch = "a"\nboard-branch = "b"', "sets board_branch twice"),
        pytest.param("cc = " + "[" * 5000 + "]" * 5000, "nests its values too deeply", id="deep"),
    ],
)
def test_wrong_settings(user, text, saying):
    (user.folder / "kbisect.toml").write_text(text)
    user.refuses("run", saying=saying)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_read_the_same_however_they_were_saved(tmp_path, monkeypatch, encoding):
    (tmp_path / "kbisect.toml").write_text(
        ' Arch = " ARM "  \r\nconfig = "my frag"\r\nfraction=0.5\r\n', encoding
    )
    (tmp_path / "my frag").write_text(
        "  CONFIG_NET = Y \r\n\r\n#  CONFIG_BUG is not set \r\nconfig_hz=100", encoding
    )
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    settings = load_settings({})
    assert (settings.arch, settings.fraction, settings.state) == (["arm64"], "0.5", tmp_path / ".kbisect")
    assert read_request(settings.config, architecture("arm")).fragments == {
        "NET": "y",
        "BUG": "n",
        "HZ": "100",
    }


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch):
    (tmp_path / "kbisect.toml").write_text('arch = "riscv"\njobs = 3\nlease = "1h"')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KBISECT_JOBS", "4")
    monkeypatch.setenv("KBISECT_ARCH", "amd64")
    settings = load_settings({"arch": ("i686",), "jobs": None})
    assert (settings.arch, settings.jobs, settings.lease) == (["i386"], 4, "1h")


def test_init_writes_a_file_that_loads_and_never_overwrites(project, monkeypatch):
    project("init", "--arch", "ARM", "--cc", 'cc "a\\b"')
    project.refuses("init", saying="exists already")
    monkeypatch.chdir(project.folder)
    assert (load_settings({}).arch, load_settings({}).cc) == (["arm64"], 'cc "a\\b"')


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    assert [name for name in NAMES if f"`{name}`" not in page] == []


def test_doctor_gives_the_install_command(project):
    assert "ready for riscv" in project("doctor", "--arch", "riscv").out
    project.env["PATH"] = "/nowhere"
    assert "qemu-system-misc" in project.json("doctor", "--arch", "riscv", status=3)["install"]
    project.refuses("run", saying="apt-get install", status=3)


def test_doctor_notices_a_qemu_with_no_trace_log(project, tmp_path):
    (qemu := tmp_path / "qemu-system-riscv64").write_text(
        "#!/bin/sh\necho 'in_asm  show target assembly code'"
    )
    qemu.chmod(0o755)
    project.env["PATH"] = f"{tmp_path}:{project.env['PATH']}"
    assert "no trace log" in project("doctor", "--arch", "riscv", status=3).out


def test_only_a_kernel_newer_than_those_tested_gets_a_notice():
    notices = [
        Source(None, "", f"{release} (folder linux)").notices for release in ("6.9.0", "7.2.99", "7.3.1")
    ]
    assert list(map(len, notices)) == [0, 0, 1]


def test_a_triple_names_the_tools(project, tmp_path):
    project.configure(arch="riscv", cc="{triple}-gcc -O2")
    with (project.folder / "kbisect.toml").open("a") as file:
        file.write('[triples]\nRISCV64 = "riscv64-unknown-linux-gnu-"\n')
    project.refuses("run", saying="cannot run riscv64-unknown-linux-gnu-ld")
    for tool in Path("/usr/bin").glob("riscv64-linux-gnu-*"):
        (tmp_path / tool.name.replace("-linux", "-unknown-linux")).symlink_to(tool)
    project.env["PATH"] = f"{tmp_path}:{project.env['PATH']}"
    assert "ready for riscv" in project("doctor").out


@pytest.mark.slow
@pytest.mark.parametrize("triple", ["arm-linux-gnueabihf", "i686-linux-gnu"])
def test_the_workload_needs_no_helper_for_division_on_32_bits(triple, tmp_path):
    built = built_in_initramfs(
        [f"{triple}-gcc"], Path(f"/usr/{triple}/include"), triple, Cache.open(tmp_path)
    )
    assert b"kbisect: " in built.read_bytes()


def test_bad_tarballs(project, tmp_path):
    whole = make_tarball(tmp_path / "linux.tar.xz").read_bytes()
    (tmp_path / "cut.tar.xz").write_bytes(whole[: len(whole) // 2])
    project.refuses("run", "--kernel", tmp_path / "cut.tar.xz", saying="cut short")
    link = tarfile.TarInfo("linux/link")
    link.type, link.linkname = tarfile.SYMTYPE, "../../.."
    for member in (tarfile.TarInfo("linux/../../escaped"), tarfile.TarInfo(f"{tmp_path}/escaped"), link):
        project.refuses(
            "run", "--kernel", make_tarball(tmp_path / "bad.tar.xz", member), saying="reaches outside"
        )
    assert not list(tmp_path.rglob("escaped"))


def test_a_folder_is_known_by_content_and_refused_if_built_in(tmp_path):
    tree, cache = make_tree(tmp_path / "my linux"), Cache.open(tmp_path / "cache")
    first = get_source(str(tree), "", cache)
    (tree / "fs/pipe.c").write_text("int b;")
    second = get_source(str(tree), "", cache)
    assert [(source.path / "fs/pipe.c").read_text() for source in (first, second)] == ["int a;", "int b;"]
    assert get_source(str(make_tree(tmp_path / "twin")), "", cache).key == first.key
    (tree / ".config").touch()
    with pytest.raises(UsageError, match="make mrproper"):
        get_source(str(tree), "", cache)


def test_a_version_is_downloaded_and_checked(tmp_path):
    folder = tmp_path / "v6.x"
    folder.mkdir()
    checksum = hashlib.sha256(make_tarball(folder / "linux-6.9.tar.xz").read_bytes()).hexdigest()
    make_tarball(folder / "linux-6.8.tar.xz")
    (folder / "sha256sums.asc").write_text(
        f"Hash: SHA256\n\n{'0' * 64}  linux-6.8.tar.xz\n{checksum}  linux-6.9.tar.xz\n"
    )
    cache = Cache.open(tmp_path / "cache")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        mirror = f"http://127.0.0.1:{server.server_port}"
        assert get_source("6.9", mirror, cache).label.startswith("6.9.0")
        with pytest.raises(Undecided, match="checksum"):
            get_source("6.8", mirror, cache)
        with pytest.raises(UsageError, match="lists no"):
            get_source("6.7", mirror, cache)
        server.shutdown()
    assert get_source("v6.9.0", mirror, cache).label.startswith("6.9.0")
    with pytest.raises(Undecided, match="cannot download"):
        get_source("6.8", mirror, cache)
