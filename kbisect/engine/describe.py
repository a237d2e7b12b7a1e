"""From compile results and verdicts to findings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from kbisect.model.finding import Context, Finding, Kind, Sighting, id_for_message, id_for_units, timestamp
from kbisect.model.unit import Compiled, Unit
from kbisect.model.verdict import Verdict

EXCERPT_LINES = 14


@dataclass(frozen=True)
class Describer:
    arch: str
    context: Context
    units: Mapping[str, Unit]
    source: Path  # left out of paths

    def compile_findings(self, compiled: Mapping[str, Compiled]) -> list[Finding]:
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
                unit: (self.relative(error.file), error.line) for unit, error in errors.items() if error.line
            }
            finding = self._finding(
                "compile", units, message, first.errors[0].text, first.output.splitlines()
            )
            findings.append(finding.but(sightings=[Sighting(self.context, finding.units, positions)]))
        return findings

    def probe_finding(self, units: Iterable[str], verdict: Verdict) -> Finding:
        lines = verdict.output.splitlines()
        if verdict.kind != "link":
            start = next(
                (i for i, line in enumerate(lines) if verdict.detail and verdict.detail in line), len(lines)
            )
            lines = lines[max(min(start - 2, len(lines) - EXCERPT_LINES), 0) :]
        finding = self._finding(cast(Kind, verdict.kind), units, verdict.signature, verdict.title, lines)
        return finding.but(together=len(finding.units) > 1)

    def relative(self, text: str) -> str:
        return text.replace(f"{self.source}/", "")

    def _finding(
        self, kind: Kind, units: Iterable[str], signature: str, title: str, lines: list[str]
    ) -> Finding:
        ordered = sorted(units)
        by_message = kind in ("compile", "link")
        return Finding(
            id=id_for_message(self.arch, kind, signature) if by_message else id_for_units(self.arch, ordered),
            arch=self.arch,
            kind=kind,
            title=self.relative(title),
            units=ordered,
            sources=list(dict.fromkeys(self.units[unit].source for unit in ordered)),
            signature=signature,
            sightings=[Sighting(self.context, ordered)],
            console="\n".join(self.relative(line)[:160] for line in lines[:EXCERPT_LINES]),
            found_at=timestamp(),
        )
