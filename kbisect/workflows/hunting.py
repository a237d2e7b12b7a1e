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
    publish: Listener,
    *,
    max_findings: int | None = None,
    thorough: bool = False,
) -> Outcome:
    """`publish` gets each finding the moment that it is confirmed, and again whenever it has more to say."""

    def bundle(finding: Finding) -> Finding:
        explained = target.bundler.write(finding)
        if explained != finding:
            publish(explained)
        return explained

    # Bundles have threads of their own, so that their experiments hold up no confirmation.
    with target.pool.background() as bundling:
        outcome = target.hunter.hunt(
            sample,
            known=known,
            max_findings=max_findings,
            thorough=thorough,
            on_found=publish,
            on_final=lambda finding: bundling.start(partial(bundle, finding)),
        )
        explained = {finding.id: finding for finding in bundling.wait()}
    outcome.findings = [explained[finding.id] for finding in outcome.findings]
    target.notices.extend(outcome.notices)
    return outcome
