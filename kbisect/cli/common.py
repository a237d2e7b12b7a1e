"""From a command's flags to the things that it works with."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

from kbisect.errors import UsageError
from kbisect.files import load, store
from kbisect.settings import Settings, load_settings, parse_fraction
from kbisect.team.team import Team

if TYPE_CHECKING:
    from kbisect.runlog import RunLog
    from kbisect.sample import Sampling
    from kbisect.team.closing import Workbench

DEMO_NOTICE = "Using the demo compiler: GCC with faults planted in a few files. Give --cc to test your own."


class _LastRun(msgspec.Struct):
    """Lets `list` and `recheck` follow a run that was set up by flags alone."""

    cc: str | None
    cc_folder: str
    toolchain: str | None
    schema: int = 1


@dataclass(frozen=True)
class Scene:
    settings: Settings
    is_demo: bool

    def team(self) -> Team:
        return Team(self.settings, demo=self.is_demo)

    def bench(self, log: "RunLog") -> "Workbench":
        from kbisect.setups import Sessions
        from kbisect.team.closing import Workbench

        self.require_candidate()
        return Workbench(self.team(), Sessions(self.settings, log))

    def require_candidate(self) -> None:
        if self.settings.cc is None and not self.is_demo:
            raise UsageError("no candidate; give --cc, or set `cc` in kbisect.toml")


def scene_for_run(flags: dict[str, Any]) -> Scene:
    settings = load_settings(flags)
    return Scene(settings, settings.cc is None and not settings.has_file)


def remember_run(settings: Settings) -> None:
    if not settings.has_file:
        store(
            settings.make_state() / "last-run.json",
            _LastRun(settings.cc, settings.cc_folder, settings.toolchain),
        )


def scene(flags: dict[str, Any]) -> Scene:
    """The demo compiler is never assumed here: it would call another compiler's findings fixed."""
    settings = load_settings(flags)
    last = (
        load(settings.state / "last-run.json", _LastRun)
        if settings.cc is None and not settings.has_file
        else None
    )
    if last and last.cc:
        settings = settings.but(
            cc=last.cc, cc_folder=last.cc_folder, toolchain=settings.toolchain or last.toolchain
        )
    return Scene(settings, bool(last and not last.cc and not settings.board))


def pop_sampling(flags: dict[str, Any]) -> dict[str, Any]:
    chosen = {name: flags.pop(name) for name in ("seed", "everything", "only", "shard")}
    if chosen["everything"] and flags["fraction"] is not None:
        raise UsageError("--all and --fraction contradict each other; give one")
    if chosen["seed"] is not None and flags["agent"] is not None:
        raise UsageError("--seed and --agent both set the seed; give one")
    return chosen | {"fraction": flags["fraction"]}


def sampling_from(
    chosen: dict[str, Any], settings: Settings, default_fraction: float, default_seed: int = 0
) -> "Sampling":
    from kbisect.sample import Sampling, parse_shard, seed_for, tidy_patterns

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


def notices(bench: "Workbench") -> list[str]:
    return [*bench.team.notices, *(notice for session in bench.sessions for notice in session.notices)]


def costs(bench: "Workbench") -> dict[str, int]:
    used = [session for session in bench.sessions if session.is_started]
    counts = {
        name: sum(s.prober.counts[name] for s in used) for name in ("probes", "extra_probes", "cached_probes")
    }
    return counts | {"compiles": sum(session.compiles for session in used)}
