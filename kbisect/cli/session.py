"""Opens what a command needs to compile and probe, and reads its sample from the flags."""

from collections.abc import Mapping
from typing import Any

from kbisect.base.errors import UsageError
from kbisect.board.snapshot import Board
from kbisect.cli import common
from kbisect.commands.recheck import Rechecker
from kbisect.engine.sample import DEFAULT_FRACTION, Sampling, parse_shard, seed_for, tidy_patterns
from kbisect.model.finding import Finding
from kbisect.report.run import announcement
from kbisect.report.run_log import RunLog
from kbisect.report.terminal import Output
from kbisect.settings.definition import Settings, parse_fraction
from kbisect.settings.target_names import TargetName, target_names
from kbisect.wiring.board import open_board
from kbisect.wiring.checkout import CandidateCheckout
from kbisect.wiring.targets import Targets


class Session:
    """The log, the board, the targets and the output of one command that runs the candidate."""

    def __init__(self, name: str, settings: Settings, as_json: bool) -> None:
        common.require_candidate(settings)
        self.settings, self.out, self.log = settings, Output(as_json), RunLog(settings, name)
        self.client, self.targets = open_board(settings), Targets(settings, self.log)
        self.rechecker = Rechecker(self.client, self.targets, CandidateCheckout(self.targets))

    @property
    def notices(self) -> list[str]:
        return [*self.client.notices, *self.targets.notices()]

    def announce(self, finding: Finding, before: Board, now: Board) -> None:
        """Print the line of a finding that has just been published."""
        common.remember_run(self.settings)  # `show` must find it, even if this command never ends
        line = announcement(finding, before, now)
        self.log(line)
        self.out.item(line, is_minor=now.cause(finding).id != finding.id)

    def finish(self, total: str, document: Mapping[str, object]) -> None:
        """Print the total, or the document with the command's costs."""
        self.out.finish(total, {**document, **self.targets.costs()}, self.notices, self.log.path)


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
) -> Sampling:
    """Make the sampling from what `pop_sampling` gave, then the settings, then the defaults."""
    seed = chosen["seed"]
    if seed is None:
        seed = seed_for(settings.agent) if settings.agent else default_seed
    if chosen["everything"] or (chosen["only"] and chosen["fraction"] is None):
        fraction = 1.0
    else:
        fraction = default_fraction if settings.fraction is None else parse_fraction(settings.fraction)
    shard = (1, 1) if chosen["shard"] is None else parse_shard(chosen["shard"])
    return Sampling(seed, fraction, tidy_patterns(chosen["only"]), shard)


def sampled_target(command: str, flags: dict[str, Any]) -> tuple[Settings, TargetName, Sampling]:
    """Give the settings, the one target and the sample that a command's flags ask for."""
    chosen = pop_sampling(flags)
    settings = common.settings_for_run(flags)
    if flags["arch"] and len(settings.arch) > 1:
        raise UsageError(f"{command} takes one --arch; run it once for each, or use `kbisect nightly`")
    # Take the first target, but with --arch prefer the kernel to a project.
    name = min(target_names(settings), key=lambda name: bool(name.project and flags["arch"]))
    if name.project:  # the `fraction` in kbisect.toml is for the kernel
        settings = settings.but(fraction=chosen["fraction"])
    return settings, name, sampling_from(chosen, settings, 1 if name.project else DEFAULT_FRACTION)
