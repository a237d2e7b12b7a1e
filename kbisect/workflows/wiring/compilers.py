"""Settings -> the oracle and the candidate."""

import shutil
import sys
from pathlib import Path

from kbisect import toolchain
from kbisect.base.cache import Cache
from kbisect.base.errors import UsageError
from kbisect.base.files import data_folder
from kbisect.model.arch import Architecture
from kbisect.toolchain import packages
from kbisect.toolchain.candidate import Candidate
from kbisect.toolchain.identity import anchor, split_command
from kbisect.toolchain.profile import choose_profile
from kbisect.workflows.settings import Settings


def get_oracle(settings: Settings, arch: Architecture) -> tuple[str, ...]:
    oracle = anchor(split_command(arch.expand(settings.oracle), "--oracle"), Path(settings.folder))
    unused = {arch.tool("gcc")} - {oracle[0]}
    packages.require(arch, unused | ({arch.qemu[0]} if settings.test else set()))
    if not shutil.which(oracle[0]):
        raise UsageError(f"cannot run the oracle {oracle[0]}; install it, or mend --oracle")
    return tuple(oracle)


def get_candidate(settings: Settings, arch: Architecture, oracle: tuple[str, ...], cache: Cache) -> Candidate:
    if settings.cc is None:
        here = Path(toolchain.__file__).parent
        arch_file = data_folder("toolchains") / "arch" / f"{arch.name}.toml"
        words = [sys.executable, "-S", "-P", str(here / "demo.py"), str(arch_file), *oracle, "--"]
        files, profile = [here / "faults.py"], choose_profile("generic", words)
    else:
        words = _located(split_command(settings.cc, "--cc"), settings, arch)
        files = [Path(name) for name in _located(settings.cc_files, settings, arch)]
        profile = choose_profile(settings.toolchain, words)
    if settings.repo_folder and not any(settings.repo_folder in str(part) for part in (*words, *files)):
        raise UsageError("nothing in `cc` comes from `repo`, so no commit can be tested; write {repo}/PATH")
    candidate = Candidate(tuple(words), profile, arch, oracle, tuple(files), settings.compile_timeout, cache)
    return candidate.identified()


def _located(words: list[str], settings: Settings, arch: Architecture) -> list[str]:
    """With placeholders filled in, and paths into the compiler's repository moved to its private checkout."""
    # For a URL, the folder of kbisect.toml stands for the top of the repository.
    repo = str(settings.checkout or settings.folder)
    private = settings.repo_folder or repo

    def moved(word: str) -> str:
        return word if private in word else word.replace(f"{repo}/", f"{private}/")

    words = [moved(arch.expand(word).replace("{repo}", private)) for word in words]
    return anchor(words, Path(settings.cc_folder), moved)
