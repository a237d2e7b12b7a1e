"""Does a finding still fail with today's candidate? "Fixed" is said only after a real test."""

import re
from dataclasses import dataclass, field
from typing import Literal

from kbisect import process
from kbisect.culprits import trials_for
from kbisect.findings.make import compile_findings, probe_finding, relative
from kbisect.findings.record import Finding, Sighting
from kbisect.rig import Probe
from kbisect.session import Session
from kbisect.toolchain.compile import Compiled
from kbisect.toolchain.messages import VAGUE, link_errors

Result = Literal["fixed", "failing", "not-tested"]


@dataclass(frozen=True)
class Assessment:
    result: Result
    reason: str = ""
    # The finding as it fails now, if it does so on its own account and not behind another error.
    current: Finding | None = None
    # Errors that only show now that this one is gone.
    uncovered: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class Rigor:
    fresh: bool = True  # compile even what the cache has
    confirm: bool = True  # a pass must hold through Kbuild
    accept_identical: bool = False
    skip_missing: bool = False  # pass over kernels, configs and workloads that cannot be had here


def assess(session: Session, finding: Finding, sighting: Sighting, rigor: Rigor) -> Assessment:
    present = [unit for unit in sighting.units if unit in session.units]
    usable = [unit for unit in present if not session.is_pinned(session.units[unit])]
    compiled = session.compile(usable, fresh=rigor.fresh)
    excuses = {unit: "is not in this kernel" for unit in sighting.units if unit not in present}
    excuses |= {unit: "is pinned to the oracle" for unit in present if unit not in usable}
    if not rigor.accept_identical:
        identical = [unit for unit in usable if compiled[unit].object == session.units[unit].oracle_digest]
        excuses |= dict.fromkeys(
            identical, "is identical to the oracle's object (--accept-identical allows that)"
        )
    untested = Assessment("not-tested", " ".join(next(iter(excuses.items())))) if excuses else None

    if finding.kind == "compile":
        assessment = _assess_compile(session, finding, sighting, compiled)
    elif broken := [unit for unit, result in compiled.items() if result.errors]:
        assessment = Assessment(
            "failing", f"{broken[0]} no longer compiles: {compiled[broken[0]].errors[0].text}"
        )
    elif untested and (finding.kind != "link" or len(excuses) == len(sighting.units)):
        return untested
    else:
        mix = {unit: result.object for unit, result in compiled.items()}
        assessment = (_assess_link if finding.kind == "link" else _assess_boot)(session, finding, mix, rigor)
    return untested if untested and assessment.result == "fixed" else assessment


def _assess_boot(session: Session, finding: Finding, mix: dict[str, str], rigor: Rigor) -> Assessment:
    prober = session.prober
    trials = session.settings.test_repeats if prober.is_user_test else 1
    trials = max(trials, trials_for(finding.failure_rate)) if finding.nature == "flaky" else trials
    verdict = prober.verdict(Probe(mix, trials=trials))
    if verdict.signature != finding.signature and (rigor.confirm or verdict.failed):
        short, verdict = verdict, prober.verdict(Probe(mix, kbuild=True, trials=trials), extra=True)
        if short.failed and not verdict.failed:  # a new layout can hide memory corruption
            return Assessment(
                "not-tested", f"it passes through Kbuild, but the short link shows {short.title}"
            )
    if not verdict.failed:
        return Assessment("fixed") if verdict.kind == "pass" else Assessment("not-tested", verdict.title)
    if verdict.kind == "link":
        return Assessment("failing", f"it no longer links: {verdict.title}")
    current = probe_finding(session, mix, verdict).but(
        nature=finding.nature, failure_rate=finding.failure_rate
    )
    changed = "the symptom changed to " if verdict.signature != finding.signature else ""
    return Assessment("failing", f"{changed}{verdict.kind}: {verdict.title}", current)


def _assess_link(session: Session, finding: Finding, mix: dict[str, str], rigor: Rigor) -> Assessment:
    # One unit can hide another's error by defining what it lacks, so each is linked alone too.
    mixes = [mix] + [{unit: mix[unit]} for unit in mix if len(mix) > 1]
    probes = [Probe(part, boot=False) for part in mixes] + [
        Probe(mix, kbuild=True, boot=False)
    ] * rigor.confirm
    uncovered: dict[str, Finding] = {}
    for probe in probes:
        verdict = session.prober.verdict(probe, extra=probe.kbuild)
        if not verdict.failed:
            continue
        errors = link_errors(verdict.output)
        if same := [error for error in errors if error.message == finding.signature]:
            current = probe_finding(session, probe.mix, verdict).but(together=finding.together)
            return Assessment("failing", same[0].text, current if current.id == finding.id else None)
        # The linker looks for undefined symbols last, and lists them all. Any other error stops it sooner.
        # What comes after the link, such as sorting its tables, is hidden by them in turn.
        was_in_the_link = re.search("undefined|multiple definition|duplicate symbol", finding.signature)
        if not was_in_the_link or not all("undefined" in error.message for error in errors):
            return Assessment("failing", f"hidden by another link error: {verdict.title}")
        if len(probe.mix) == 1 and not probe.kbuild:
            later = probe_finding(session, probe.mix, verdict).but(follows=finding.id)
            uncovered[later.id] = uncovered.get(later.id, later).merged_with(later)
    return Assessment("fixed", uncovered=list(uncovered.values()))


def _assess_compile(
    session: Session, finding: Finding, sighting: Sighting, compiled: dict[str, Compiled]
) -> Assessment:
    now = compile_findings(session, compiled)
    for unit, result in compiled.items():
        if same := [error for error in result.errors if error.message == finding.signature]:
            current = next((other for other in now if other.id == finding.id), None)
            return Assessment("failing", f"{unit}: {relative(session, same[0].text)}", current)
    for unit, result in compiled.items():
        if result.errors and not _is_later(session, unit, result, finding, sighting.positions.get(unit)):
            return Assessment("failing", f"{unit}: hidden by: {relative(session, result.errors[0].text)}")
    return Assessment("fixed", uncovered=[later.but(follows=finding.id) for later in now])


def _is_later(
    session: Session, unit: str, now: Compiled, finding: Finding, before: tuple[str, int] | None
) -> bool:
    """False where it cannot be shown."""
    error = now.errors[0]
    if error.message in VAGUE:
        return False
    if now.stage == "objtool" and "objtool" not in finding.console:
        return True
    if not before or not error.line:
        return False
    old, new = _places_in_unit(session, unit, [before, (relative(session, error.file), error.line)])
    if old is not None and (now.stage == "assemble" or "Assembler messages" in now.output):
        return True
    return old is not None and new is not None and new > old


def _places_in_unit(
    session: Session, unit: str, positions: list[tuple[str, int]]
) -> list[tuple[int, int] | None]:
    """Where each file and line comes in the unit, once its headers are included."""
    baseline = session.prober.rig.baseline
    command = baseline.command(unit)
    text = process.output_of([*session.oracle, *command.flags, "-w", "-E", command.source], cwd=baseline.tree)
    markers = [
        (relative(session, file), int(line)) for line, file in re.findall(r'^# (\d+) "(.*?)"', text, re.M)
    ]

    def place(file: str, line: int) -> tuple[int, int] | None:
        stretches = [index for index, marker in enumerate(markers) if marker[0] == file and marker[1] <= line]
        return (stretches[-1], line) if stretches else None

    return [place(*position) for position in positions]
