"""Loads profiles, which say how to hand a build's flags to one family of compilers.

The shipped ones are in toolchains/candidate/.
"""

import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import msgspec

from kbisect.base.errors import UsageError
from kbisect.base.files import data_folder, read_toml
from kbisect.compiler.flags import Flag, grouped
from kbisect.model.unit import Switch, Who


class PassLimit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How to make a compiler stop optimizing after so many passes, and how to list them."""

    add: list[str]  # {n} is the limit; at -1 it runs them all
    pattern: str  # finds each pass in its output; its one group is the name


class Profile(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How to call one family of compilers, and which switches may explain its findings."""

    name: str
    # Patterns for the file name of a word in the command, which choose this profile.
    match: list[str] = []
    # Used only when the oracle is of another family: flags to put first, and what to put in place of
    # each flag that matches a pattern. {value} is what follows that flag's "=", and {1} what the
    # pattern's first * matched.
    add: list[str] = []
    translate: dict[str, list[str]] = {}
    # The same, for one arch only.
    translate_on: dict[str, dict[str, list[str]]] = {}
    # The same, with any oracle, but only for a version of the compiler that refuses the flag.
    if_refused: dict[str, list[str]] = {}
    # Put the user's own flags after Kbuild's, where they win.
    flags_last: bool = False
    # Units that stay with the oracle, written as for --only.
    pinned: list[str] = []
    # Kconfig options to turn off for both compilers, even those that Kconfig sets by testing the compiler.
    config_off: list[str] = []
    preprocess: Who = "candidate"
    assemble: Who = "candidate"
    # Parts of the compiler's identity: programs that -print-prog-name finds, and environment variables.
    helpers: list[str] = []
    variables: list[str] = []
    switches: list[Switch] = []
    pass_limit: PassLimit | None = None
    # Whether it may change a static function's calling convention without changing the function's name.
    changes_static_calls: bool = False
    # Used when it is the oracle: flags under which no function relies on another's code or where data lies.
    stand_alone: list[str] = []

    @property
    def for_compiling(self) -> "Profile":
        """A copy without the fields that serve only to explain a finding."""
        return msgspec.structs.replace(
            self, switches=[], pass_limit=None, changes_static_calls=False, stand_alone=[]
        )

    def program_and_flags(self, words: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
        """Split a compiler's command into the program and the user's own flags.

        In `wrapper gcc word -O3`, only -O3 is a flag. If no word names the compiler, there are no flags.
        """
        position = self.position_in(words)
        after = () if position is None else range(position + 1, len(words))
        split = next((index for index in after if words[index].startswith("-")), len(words))
        return words[:split], words[split:]

    def position_in(self, words: Sequence[str]) -> int | None:
        """Give the index of the word that names a compiler of this family; None if no word does.

        Other words can come first, as in `ccache gcc`.
        """
        for index, word in enumerate(words):
            if word.startswith("-"):
                break
            # `cc` says nothing of its family, but is usually a link to a name that does.
            path = Path(shutil.which(word) or word).resolve() if Path(word).name == "cc" else Path(word)
            if any(fnmatchcase(path.name, pattern) for pattern in self.match):
                return index
        return None

    def translated(self, flags: Sequence[str], arch: str) -> list[str]:
        rules = [*self.translate_on.get(arch, {}).items(), *self.translate.items()]
        return [word for flag in flags for word in _replaced(flag, rules)]

    def with_fallbacks(self, flags: Sequence[str], accepts: Callable[[Flag], bool]) -> list[str]:
        """Replace each flag that has an `if_refused` rule, unless the compiler `accepts` it.

        An argument that is a word of its own stays.
        """
        rules = self.if_refused.items()
        choices = ((flag, (*_replaced(flag[0], rules), *flag[1:])) for flag in grouped(flags))
        return [
            word for flag, other in choices for word in (flag if other == flag or accepts(flag) else other)
        ]


def _replaced(flag: str, rules: Iterable[tuple[str, list[str]]]) -> list[str]:
    """Give the words that the first matching rule puts in a flag's place, or else the flag itself."""
    for pattern, words in rules:
        if fnmatchcase(flag, pattern):
            stars = re.fullmatch("(.*?)".join(map(re.escape, pattern.split("*"))), flag)
            values = {str(number): text for number, text in enumerate(stars.groups() if stars else (), 1)}
            for name, text in (values | {"value": flag.partition("=")[2]}).items():
                words = [word.replace(f"{{{name}}}", text) for word in words]
            return words
    return [flag]


def _read(path: Path) -> Profile:
    try:
        return msgspec.convert({"name": path.stem, **read_toml(path)}, Profile)
    except msgspec.ValidationError as error:
        raise UsageError(f"{path}: {error}; see docs/candidates.md") from None


@cache
def shipped_profiles() -> dict[str, Profile]:
    return {
        path.stem: _read(path) for path in sorted((data_folder("toolchains") / "candidate").glob("*.toml"))
    }


def choose_profile(name: str | None, words: Sequence[str]) -> Profile:
    """Give the profile with this name or path or, with no name, the one that matches the command."""
    shipped = shipped_profiles()
    if name is None:
        return next((p for p in shipped.values() if p.position_in(words) is not None), shipped["generic"])
    if name.lower() in shipped:
        return shipped[name.lower()]
    if not Path(name).is_file():
        raise UsageError(f"no toolchain {name!r}; give a TOML file or one of {', '.join(shipped)}")
    return _read(Path(name))
