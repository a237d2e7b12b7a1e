"""A hunt with a bundle for each finding, as `run`, `next`, `gate` and `nightly` all want it."""

from collections.abc import Collection, Sequence
from functools import partial

from kbisect.engine.hunt import Listener, Outcome
from kbisect.model.finding import Finding
from kbisect.workflows.wiring.target import Target


def hunt(
    target: Target,
    sample: Sequence[str],
    known: Collection[Finding],
    *,
    max_findings: int | None = None,
    thorough: bool = False,
    on_found: Listener = lambda finding: None,
) -> Outcome:
    # Bundles have threads of their own, so that their experiments hold up no confirmation.
    with target.pool.background() as bundling:
        outcome = target.hunter.hunt(
            sample,
            known=known,
            max_findings=max_findings,
            thorough=thorough,
            on_found=on_found,
            on_final=lambda finding: bundling.start(partial(target.bundler.write, finding)),
        )
        explained = {finding.id: finding for finding in bundling.wait()}
    outcome.findings = [explained[finding.id] for finding in outcome.findings]
    target.notices.extend(outcome.notices)
    return outcome
