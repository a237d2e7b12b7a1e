"""A hunt with a bundle for each finding, as `run`, `next`, `gate` and `nightly` all want it."""

from collections.abc import Collection, Sequence
from functools import partial

from kbisect.base.progress import Progress
from kbisect.board.snapshot import Board
from kbisect.engine.haul import Listener
from kbisect.engine.hunt import Outcome
from kbisect.explain.marks import Telltales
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
    telltales = Telltales(target.instruments.examiner, (one for one in known if one.arch == target.arch))

    def found(finding: Finding) -> None:
        # With its cause, or somebody could claim it beside the agent who has that already.
        try:
            finding = target.marker.marked(finding)
        finally:
            publish(finding)
        telltales.add(finding)

    # Bundles have threads of their own, so that they hold up no confirmation.
    with Progress(f"hunting on {target.arch}"), target.pool.background() as bundling:
        outcome = target.hunter.hunt(
            sample,
            known=known,
            max_findings=max_findings,
            thorough=thorough,
            object_prior=telltales.prior,
            on_found=found,
            on_final=lambda finding: bundling.start(
                partial(_bundle, target, publish, finding, explain=False)
            ),
        )
        _update(outcome, bundling.wait())
    target.notices.extend(outcome.notices)
    return outcome


def explain_causes(target: Target, outcome: Outcome, board: Board, publish: Listener) -> None:
    """One finding of each cause. The others wait until they are handed out."""
    ours, firsts = {finding.id: finding for finding in outcome.findings}, []
    for cause in board.with_findings(outcome.findings).causes(outcome.findings) if target.explains else ():
        first = next(member for member in cause.members if member.id in ours)
        if first.id == cause.id or not any(member.narrowed for member in cause.unfixed):
            firsts.append(ours[first.id])
    with Progress("explaining", len(firsts)) as progress, target.pool.background() as explaining:

        def explain(finding: Finding) -> Finding:
            explained = _bundle(target, publish, finding, explain=True)
            progress.advance()
            return explained

        for finding in firsts:
            explaining.start(partial(explain, finding))
        _update(outcome, explaining.wait())


def _bundle(target: Target, publish: Listener, finding: Finding, *, explain: bool) -> Finding:
    bundled = target.bundler.write(finding, explain=explain)
    if bundled != finding:
        publish(bundled)
    return bundled


def _update(outcome: Outcome, findings: Sequence[Finding]) -> None:
    newer = {finding.id: finding for finding in findings}
    outcome.findings = [newer.get(finding.id, finding) for finding in outcome.findings]
