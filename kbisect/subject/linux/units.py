"""Lists a kernel's units, and reads the commands that Kbuild saved for them in its .cmd files."""

import posixpath
import re
import shlex
from collections.abc import Collection
from pathlib import Path, PurePosixPath

import msgspec

from kbisect.base.files import file_digest
from kbisect.model.unit import Command, Unit
from kbisect.subject.linux.kbuild import Kbuild

_SAVED = re.compile(
    r"(?:saved)?cmd_(?P<unit>\S+) := (?P<front>.*) -c -o (?P=unit) (?P<source>\S+\.[cS])\s*(?:;(?P<tail>.*))?"
)
# Host tools, and objects that exist only for Kbuild to look at.
_NOT_KERNEL = ("scripts/", "tools/")
# What Kbuild adds to every module.
_MODULE_EXTRAS = (".mod.o", ".module-common.o")
# With this flag make names each object of this config, even one that is up to date. Listing the tree would
# not do, as it may hold another config's objects too.
LIST_TARGETS_FLAG = "--debug=b"


def _saved_line(path: Path) -> re.Match[str] | None:
    with path.open(errors="replace") as file:
        line = file.readline().strip()
    return _SAVED.fullmatch(line.replace("$(pound)", "#").replace("\\#", "#").replace("$$", "$"))


def read_command(tree: Path, unit: str, oracle_words: int) -> Command:
    """Give the command that compiled a unit. `oracle_words` is the length of the oracle's own command."""
    name = PurePosixPath(unit)
    saved = _saved_line(tree / name.with_name(f".{name.name}.cmd"))
    assert saved, f"{unit} was listed as a unit from this very file"
    flags = [flag for flag in shlex.split(saved["front"])[oracle_words:] if not flag.startswith("-Wp,-M")]
    tail = re.sub(rf"(?<!\S){re.escape(unit)}(?![^\s;])", '"$1"', saved["tail"] or "")
    return Command(unit, tree, flags, saved["source"], tail.strip())


def list_units(tree: Path, kbuild: Kbuild, log: Path, linked: Collection[str]) -> list[Unit]:
    """Give the kernel objects that the build in `log` made. `linked` has those that the short link takes."""
    targets = re.findall(r"Must remake target '(\S+\.o)'", log.read_text(errors="replace"))
    wanted, units = set(map(posixpath.normpath, targets)), []
    for path in tree.rglob(".*.o.cmd"):
        saved = _saved_line(path)
        if not saved or "-D__KERNEL__" not in saved["front"]:
            continue
        name = saved["unit"].removeprefix("./")
        if (
            name.startswith(_NOT_KERNEL)
            or name.endswith(_MODULE_EXTRAS)
            or posixpath.normpath(name) not in wanted
            or not (tree / name).exists()
        ):
            continue
        source = posixpath.normpath(saved["source"].removeprefix(f"{kbuild.source}/"))
        unit = Unit(name, source, file_digest(tree / name), name in linked, True)
        units.append(msgspec.structs.replace(unit, can_run=not unit.matches(kbuild.arch.never_runs)))
    return sorted(units, key=lambda unit: unit.name)
