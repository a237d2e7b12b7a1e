"""Turns the configs that the user asked for into a finished .config."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kbisect.base.cache import Cache
from kbisect.base.errors import Undecided, UsageError
from kbisect.base.files import data_folder, digest, load, read_user_text, store
from kbisect.base.progress import Progress
from kbisect.base.text import some
from kbisect.base.trouble import raise_if_machine_fault
from kbisect.compiler.messages import first_complaint
from kbisect.model.arch import Architecture
from kbisect.subject.linux.kbuild import KCONFIG, Kbuild

Options = dict[str, str]  # by name without CONFIG_; "n" for an option that is not set

_SET = re.compile(r"CONFIG_(\w+)\s*=\s*(\".*\"|[^\s#]*)\s*(?:#.*)?", re.I)
_UNSET = re.compile(r"#\s*CONFIG_(\w+)\s+is\s+not\s+set", re.I)


@dataclass(frozen=True)
class Request:
    """The config that the user asked for, before Kconfig has seen it."""

    label: str
    base: str  # "allnoconfig", "defconfig", or "full" for a whole .config
    shipped: Options  # from kernel_configs/: the common ones, the arch's and the size's
    full: Options  # from the user's whole .config, if there is one
    fragments: Options  # from the user's other files
    cpus: int  # for the guest


class Config(msgspec.Struct, frozen=True):
    """A finished .config, with what had to be changed in the request to get it."""

    text: str
    # Options without a prompt, which only a Kconfig file of our own can turn off.
    forced_off: list[str]
    notices: list[str]
    turned_off: list[str]  # the options that would be on, if they could be mixed
    builds_modules: bool = False

    def install(self, kbuild: Kbuild, tree: Path) -> None:
        """Write the .config into a build tree, with a Kconfig file for any options that are forced off."""
        if self.forced_off:
            # Of a symbol's defaults the first one wins, and `mainmenu` has to stay on top.
            overrides = "".join(f"config {name}\n\tdef_bool n\n" for name in self.forced_off)
            top = (kbuild.source / "Kconfig").read_text()
            (tree / KCONFIG).write_text(re.sub(r"^source ", overrides + "source ", top, count=1, flags=re.M))
        (tree / ".config").write_text(self.text)


def config_names() -> list[str]:
    """Give the names of the shipped configs, such as `tiny`. This module calls them sizes."""
    return sorted(path.stem for path in (data_folder("kernel_configs") / "size").glob("*.config"))


def parse(text: str, origin: object) -> Options:
    """Read the options in a config's text. `origin` names the text in an error."""
    options = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if unset := _UNSET.fullmatch(line):
            options[unset[1]] = "n"
        elif setting := _SET.fullmatch(line):
            options[setting[1]] = setting[2].lower() if setting[2] in ("Y", "M", "N") else setting[2]
        elif line and not line.startswith("#"):
            raise UsageError(f"{origin}:{number}: {line[:40]!r} is not a config line; write CONFIG_NAME=y")
    # A few real names hold lower case (FONT_8x16), so only names wholly in lower case are put in capitals.
    return {name.upper() if name.islower() else name: value for name, value in options.items()}


def _shipped(name: str) -> Options:
    path = data_folder("kernel_configs") / f"{name}.config"
    return parse(path.read_text(), path)


def _size(name: str, arch: Architecture) -> tuple[str, Options]:
    """Give the make target that a size starts from, and its options for an arch.

    A size's file starts with `# base: X`, where X is a make target or another size.
    """
    folder = data_folder("kernel_configs") / "size"
    text = (folder / f"{name}.config").read_text()
    base = text.partition("\n")[0].removeprefix("# base: ")
    base, options = _size(base, arch) if base != name and base in config_names() else (base, {})
    options |= parse(text, name)
    if (folder / name / f"{arch.name}.config").exists():
        options |= _shipped(f"size/{name}/{arch.name}")
    return base, options


def _cpus(size: str) -> int:
    """Give the guest's number of CPUs for a size: one, unless its file has `# cpus: N`."""
    text = (data_folder("kernel_configs") / f"size/{size}.config").read_text()
    return int("".join(re.findall(r"^# cpus: (\d+)$", text, re.M)) or 1)


def read_request(wanted: Sequence[str], arch: Architecture) -> Request:
    """Read the `config` setting: one size or whole .config (by default `tiny`), and any fragments on top."""
    bases: list[str] = []
    labels: list[str] = []
    (base, sized), cpus = _size("tiny", arch), 1
    full: Options = {}
    fragments: Options = {}
    for item in wanted:
        if item.lower() in config_names():
            bases.append(item.lower())
            (base, sized), cpus = _size(item.lower(), arch), _cpus(item.lower())
            continue
        if not Path(item).is_file():
            raise UsageError(f"no config {item!r}; give a file or one of {', '.join(config_names())}")
        text = read_user_text(Path(item))
        options = parse(text, item)
        label = f"{Path(item).name}@{digest(options)[:8]}"
        if "CC_VERSION_TEXT" in options or "Automatically generated file" in text[:200]:
            bases.append(label)
            base, sized, full = "full", {}, options
        else:
            labels.append(label)
            fragments |= options
    if len(bases) > 1:
        raise UsageError(f"{bases[0]} and {bases[1]} are both whole configs; give one, plus fragments")
    shipped = _shipped("common") | _shipped(f"arch/{arch.name}") | sized
    return Request("+".join((bases or ["tiny"]) + labels), base, shipped, full, fragments, cpus)


def configure(request: Request, off: Sequence[str], kbuild: Kbuild, tools_key: str, cache: Cache) -> Config:
    """Run Kconfig on a request, or give the cached result.

    `off` has the options that the candidate's profile turns off.
    """
    forbidden = _shipped("unmixable") | {name.removeprefix("CONFIG_"): "n" for name in off}
    layers = [
        list(options.items()) for options in (request.full, request.shipped, request.fragments, forbidden)
    ]
    memo = cache.path("notes", digest("config", tools_key, kbuild.source.name, request.base, layers))
    config = load(memo, Config)
    if not config:
        with cache.lock(memo.name, "config"), cache.scratch() as tree, Progress("configuring the kernel"):
            config = load(memo, Config) or _run_kconfig(request, forbidden, kbuild, tree)
            store(memo, config)
    # A defconfig or a distribution's config has hundreds of modules, for hardware that the guest lacks.
    builds_modules = request.base == "allnoconfig" and "=m\n" in config.text
    return msgspec.structs.replace(config, builds_modules=builds_modules)


def _run_kconfig(request: Request, forbidden: Options, kbuild: Kbuild, tree: Path) -> Config:
    def make(*arguments: str) -> Options:
        result = kbuild.make(tree, *arguments)
        if not result.ok:
            raise_if_machine_fault(result, tree, "configuring the kernel")
            raise Undecided(f"Kconfig failed: {first_complaint(result)}; run `kbisect doctor`")
        return parse((tree / ".config").read_text(), ".config")

    start = make(kbuild.arch.defconfig) if request.base == "defconfig" else request.full
    asked = start | request.shipped | request.fragments
    lines = _render({name: value for name, value in asked.items() if name not in forbidden} | forbidden)
    if request.base == "allnoconfig":
        (tree / "asked.config").write_text(lines)
        got = make(f"KCONFIG_ALLCONFIG={tree}/asked.config", "allnoconfig")
    else:
        (tree / ".config").write_text(lines)
        got = make("olddefconfig")

    def still_on() -> list[str]:
        return [name for name, value in forbidden.items() if value == "n" and got.get(name, "n") != "n"]

    forced_off = still_on()
    if forced_off:
        Config((tree / ".config").read_text(), forced_off, [], []).install(kbuild, tree)
        got = make("olddefconfig")
        if stuck := still_on():
            raise UsageError(f"CONFIG_{stuck[0]} cannot be mixed, but is selected; turn off what selects it")

    turned_off = [name for name, value in forbidden.items() if value == "n" and asked.get(name, "n") != "n"]
    # A full config also records what its old compiler could do; only its switched-on features count.
    features = {name: "y" for name, value in request.full.items() if value == "y" and not _is_probed(name)}
    dropped = [
        name
        for name, value in (features | request.fragments).items()
        if got.get(name, "n") != value and name not in forbidden
    ]
    changes = {
        "turned off, as it cannot be mixed": list(dict.fromkeys(turned_off + forced_off)),
        "Kconfig dropped or changed": dropped,
    }
    notices = [f"{what}: {_some(names)}" for what, names in changes.items() if names]
    return Config((tree / ".config").read_text(), forced_off, notices, sorted({*turned_off, *forced_off}))


def _is_probed(name: str) -> bool:
    """Say whether an option records what the tools or the arch can do, and so is no choice of the user's."""
    return bool(re.search(r"(^|_)(CC|GCC\d*|CLANG|AS|LD|TOOLCHAIN|TOOLS|HAVE|PAHOLE|RUSTC)_", name))


def _render(options: Options) -> str:
    return "".join(
        f"# CONFIG_{name} is not set\n" if value == "n" else f"CONFIG_{name}={value}\n"
        for name, value in options.items()
    )


def _some(names: Sequence[str]) -> str:
    return some([f"CONFIG_{name}" for name in names], 5)
