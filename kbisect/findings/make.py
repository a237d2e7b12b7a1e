"""From compile results and verdicts to findings."""

from collections.abc import Iterable, Mapping
from typing import cast

from kbisect.findings.record import Finding, Kind, Sighting, id_for_message, id_for_units, timestamp
from kbisect.session import Session
from kbisect.toolchain.compile import Compiled
from kbisect.verdict import Verdict

EXCERPT_LINES = 14


def compile_findings(session: Session, compiled: Mapping[str, Compiled]) -> list[Finding]:
    """One for each message, however many units share it."""
    groups: dict[str, list[str]] = {}
    for unit, result in compiled.items():
        if result.errors:
            groups.setdefault(result.errors[0].message, []).append(unit)
    findings = []
    for message, units in groups.items():
        first = compiled[units[0]]
        errors = {unit: compiled[unit].errors[0] for unit in units}
        positions = {
            unit: (relative(session, error.file), error.line) for unit, error in errors.items() if error.line
        }
        finding = _finding(
            session, "compile", units, message, first.errors[0].text, first.output.splitlines()
        )
        findings.append(finding.but(sightings=[Sighting(session.context, finding.units, positions)]))
    return findings


def probe_finding(session: Session, units: Iterable[str], verdict: Verdict) -> Finding:
    lines = verdict.output.splitlines()
    if verdict.kind != "link":
        start = next(
            (i for i, line in enumerate(lines) if verdict.detail and verdict.detail in line), len(lines)
        )
        lines = lines[max(min(start - 2, len(lines) - EXCERPT_LINES), 0) :]
    finding = _finding(session, cast(Kind, verdict.kind), units, verdict.signature, verdict.title, lines)
    return finding.but(together=len(finding.units) > 1)


def relative(session: Session, text: str) -> str:
    return text.replace(f"{session.source.path}/", "")


def _finding(
    session: Session, kind: Kind, units: Iterable[str], signature: str, title: str, lines: list[str]
) -> Finding:
    arch, ordered = session.arch.name, sorted(units)
    return Finding(
        id=id_for_message(arch, kind, signature)
        if kind in ("compile", "link")
        else id_for_units(arch, ordered),
        arch=arch,
        kind=kind,
        title=relative(session, title),
        units=ordered,
        sources=list(dict.fromkeys(session.units[unit].source for unit in ordered)),
        signature=signature,
        sightings=[Sighting(session.context, ordered)],
        console="\n".join(relative(session, line)[:160] for line in lines[:EXCERPT_LINES]),
        found_at=timestamp(),
    )
