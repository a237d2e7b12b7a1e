"""Defines the command `selftest`."""

from typing import Any

import click

from kbisect.base.errors import UsageError
from kbisect.cli import options
from kbisect.commands import selftest as selftest_command
from kbisect.commands.selftest_compare import compare_trials
from kbisect.report.run_log import RunLog
from kbisect.report.selftest import compare_selftest_report, selftest_report
from kbisect.report.terminal import Output
from kbisect.settings.loading import load_settings
from kbisect.wiring.targets import Targets


@click.command()
@click.option("--faults", type=click.IntRange(1, 10000), default=20, show_default=True, metavar="N")
@click.option("--seed", type=int, default=0, metavar="N")
@click.option("--only-running", is_flag=True, help="Plant only in functions that the workload runs.")
@click.option("--compare", is_flag=True, help="Look for the faults in the emulator, with no boot.")
@options.build
@options.as_json
def selftest(as_json: bool, faults: int, seed: int, only_running: bool, compare: bool, **flags: Any) -> int:
    """Plant random faults in the oracle's code, and count how many are detected and narrowed."""
    settings, out = load_settings(flags).but(cc=None), Output(as_json, max_items=3)
    if settings.project:
        raise UsageError("selftest plants its faults in the kernel; drop --project")
    log = RunLog(settings, "selftest")
    target = Targets(settings, log).open(settings.arches[0])
    test = selftest_command.SelfTest(settings, target, seed, log)
    if compare:
        comparer = target.object_tools.comparer
        report = compare_selftest_report(
            compare_trials(test, comparer, settings, faults, seed, only_running, log)
        )
    else:
        trials = test.trials(faults, only_running=only_running)
        report = selftest_report(trials, test.mixes(trials), target.runner.functions)
    for line in report.errors:
        out.item(f"ERROR {line}")
    *lines, total = report.lines
    for line in lines:
        out.say(line)
    document = {"arch": target.arch, "seed": seed, **report.fields}
    log.save(document)
    out.finish(total, document, target.notices, log.path)
    return 1 if report.errors else 0
