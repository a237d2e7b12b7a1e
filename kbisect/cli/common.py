"""Turns a command's flags into the settings, sampling and objects that it works with."""

from typing import TYPE_CHECKING, Any

import msgspec

from kbisect.base.errors import UsageError
from kbisect.base.files import load, store
from kbisect.settings.definition import KERNEL_ONLY, Settings, parse_fraction
from kbisect.settings.loading import load_settings
from kbisect.settings.projects import ProjectEntry

if TYPE_CHECKING:
    from kbisect.board.client import BoardClient
    from kbisect.commands.run_log import RunLog
    from kbisect.engine.sample import Sampling
    from kbisect.wiring.checkout import CandidateCheckout
    from kbisect.wiring.targets import Targets

DEMO_NOTICE = "Using the demo compiler: GCC with faults planted in a few files. Give --cc to test your own."


class _LastRun(msgspec.Struct):
    """The stored flags of the last run, so that `list` and `recheck` can follow it without a kbisect.toml."""

    cc: str | None
    cc_folder: str
    toolchain: str | None
    projects: dict[str, ProjectEntry] = {}
    schema: int = 1


def require_candidate(settings: Settings) -> None:
    if settings.cc is None and not settings.is_demo:
        raise UsageError("no candidate; give --cc, or set `cc` in kbisect.toml")


def open_parts(settings: Settings, log: "RunLog") -> tuple["BoardClient", "Targets", "CandidateCheckout"]:
    """Give the board client, the targets and the candidate's checkout. Raise if there is no candidate."""
    from kbisect.wiring.board import open_board
    from kbisect.wiring.checkout import CandidateCheckout
    from kbisect.wiring.targets import Targets

    require_candidate(settings)
    client, targets = open_board(settings), Targets(settings, log)
    return client, targets, CandidateCheckout(settings, targets, log)


def settings_for_run(flags: dict[str, Any]) -> Settings:
    """Load the settings for `run`. With no `cc` and no kbisect.toml, it uses the demo compiler."""
    settings = load_settings(flags)
    return settings.but(is_demo=settings.cc is None and not settings.has_file)


def remember_run(settings: Settings) -> None:
    """Store the run's compiler and projects for later commands, unless there is a kbisect.toml."""
    if not settings.has_file:
        store(
            settings.make_state() / "last-run.json",
            _LastRun(settings.cc, settings.cc_folder, settings.toolchain, settings.projects),
        )


def settings_after_run(flags: dict[str, Any]) -> Settings:
    """Load the settings, and without a kbisect.toml fill in the last run's compiler and projects.

    The demo compiler is used only if that run used it. As a default, it would call another compiler's
    findings fixed.
    """
    settings = load_settings(flags)
    last = None if settings.has_file else load(settings.state / "last-run.json", _LastRun)
    is_for_the_kernel = any(getattr(settings, name) for name in (*KERNEL_ONLY, "test"))
    if last and last.projects and not (settings.project or settings.targets or is_for_the_kernel):
        settings = settings.but(projects=last.projects, targets=list(last.projects))
    last = last if settings.cc is None else None
    if last and last.cc:
        settings = settings.but(
            cc=last.cc, cc_folder=last.cc_folder, toolchain=settings.toolchain or last.toolchain
        )
    return settings.but(is_demo=bool(last and not last.cc and not settings.board))


def pop_sampling(flags: dict[str, Any]) -> dict[str, Any]:
    """Take the sampling flags out of `flags` and give them. `fraction` stays too, as it is a setting."""
    chosen = {name: flags.pop(name) for name in ("seed", "everything", "only", "shard")}
    if chosen["everything"] and flags["fraction"] is not None:
        raise UsageError("--all and --fraction contradict each other; give one")
    if chosen["seed"] is not None and flags["agent"] is not None:
        raise UsageError("--seed and --agent both set the seed; give one")
    return chosen | {"fraction": flags["fraction"]}


def sampling_from(
    chosen: dict[str, Any], settings: Settings, default_fraction: float, default_seed: int = 0
) -> "Sampling":
    """Make the sampling from what `pop_sampling` gave, then the settings, then the defaults."""
    from kbisect.engine.sample import Sampling, parse_shard, seed_for, tidy_patterns

    seed = (
        chosen["seed"]
        if chosen["seed"] is not None
        else seed_for(settings.agent)
        if settings.agent
        else default_seed
    )
    if chosen["everything"] or (chosen["only"] and chosen["fraction"] is None):
        fraction = 1.0
    else:
        fraction = default_fraction if settings.fraction is None else parse_fraction(settings.fraction)
    shard = (1, 1) if chosen["shard"] is None else parse_shard(chosen["shard"])
    return Sampling(seed, fraction, tidy_patterns(chosen["only"]), shard)
