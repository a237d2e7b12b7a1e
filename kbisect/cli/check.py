"""Defines the command `check`."""

from collections import Counter
from typing import Any

import click

from kbisect.base.errors import Undecided
from kbisect.base.text import count
from kbisect.cli import common, options
from kbisect.cli.session import Session
from kbisect.commands import check as check_command
from kbisect.commands.briefing import find

_RESULTS = {True: "passes", False: "failing", None: "not-tested"}


@click.command()
@click.argument("finding_ids", metavar="[ID]...", nargs=-1)
@options.build_and_board
def check(as_json: bool, finding_ids: tuple[str, ...], **flags: Any) -> int:
    """Run stored test cases with today's candidate, in the emulator. With no ID: all. It closes nothing."""
    session = Session("check", common.settings_after_run(flags), as_json)
    client, targets = session.client, session.targets
    client.renew()
    findings = [find(client, session.settings.bundles, prefix) for prefix in finding_ids] or [
        one for one in client.read().findings.values() if one.program and targets.in_scope(one)
    ]
    if not findings:
        raise Undecided(
            "the board has no test case to run; `kbisect compare` and `kbisect explain` make them"
        )
    session.rechecker.checkout.build()
    results = check_command.check(targets, findings)
    # What has changed comes first: a fixed finding that fails, and then an open one that passes.
    for finding, ran in sorted(
        results, key=lambda one: (one.ran.passed == one.finding.fixed, not one.finding.fixed)
    ):
        if ran.passed is None:
            session.out.item(f"not tested {finding.id}: {ran.said}")
        elif not ran.passed:
            session.out.item(f"ERROR {finding.id}: {ran.said}{' (was fixed)' * finding.fixed}")
        elif not finding.fixed:
            session.out.item(f"passes {finding.id}; `kbisect recheck {finding.id}` can close it")
    totals = Counter(ran.passed for _, ran in results)
    checked = [
        {"id": finding.id, "result": _RESULTS[ran.passed], "reason": ran.said, "was_fixed": finding.fixed}
        for finding, ran in results
    ]
    total = f"{count(len(results), 'test case')}: {totals[True]} pass, {totals[False]} fail"
    total += f", {totals[None]} not tested"
    session.finish(total, {"findings": checked})
    return 1 if totals[False] else 3 if totals[None] else 0
