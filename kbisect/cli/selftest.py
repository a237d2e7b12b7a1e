"""Defines the command `selftest`."""

from dataclasses import asdict
from typing import Any

import click

from kbisect.base.errors import UsageError
from kbisect.cli import options
from kbisect.commands import selftest as selftest_command
from kbisect.report.run import selftest_lines
from kbisect.report.run_log import RunLog
from kbisect.report.terminal import Output
from kbisect.settings.loading import load_settings
from kbisect.wiring.targets import Targets


@click.command()
@click.option("--faults", type=click.IntRange(1, 10000), default=20, show_default=True, metavar="N")
@click.option("--seed", type=int, default=0, metavar="N")
@click.option("--only-running", is_flag=True, help="Plant only in functions that the workload runs.")
@options.build
@options.as_json
def selftest(as_json: bool, faults: int, seed: int, only_running: bool, **flags: Any) -> int:
    """Plant random faults in the oracle's code, and count how many are detected and narrowed."""
    settings, out = load_settings(flags).but(cc=None), Output(as_json, max_items=3)
    if settings.project:
        raise UsageError("selftest plants its faults in the kernel; drop --project")
    log = RunLog(settings, "selftest")
    target = Targets(settings, log).open(settings.arches[0])
    test = selftest_command.SelfTest(settings, target, seed, log)
    trials = test.trials(faults, only_running=only_running)
    mixes = test.mixes(trials)
    figures = selftest_command.figures(trials, mixes, target.runner.functions)
    wrong = [
        f"{trial.fault} in {trial.function} of {trial.unit} was put down to "
        f"{(trial.functions or trial.narrowed) if trial.exact else trial.found}"
        for trial in trials
        if (trial.found and not trial.exact) or trial.is_narrowed_wrongly
    ]
    wrong += [f"{', '.join(ids)} were given one cause" for mixed in mixes for ids in mixed.joined]
    for line in wrong:
        out.item(f"ERROR {line}")
    *lines, total = selftest_lines(figures)
    for line in lines:
        out.say(line)
    document = {"arch": target.arch, "seed": seed, **figures, "trials": [asdict(trial) for trial in trials]}
    log.save(document)
    out.finish(total, document, target.notices, log.path)
    return 1 if wrong else 0
