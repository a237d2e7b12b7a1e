"""The folder that holds all that it takes to start on a finding."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.files import digest, load, pretty_json, store
from kbisect.base.progress import Progress
from kbisect.engine.objects import Objects, mix_of
from kbisect.engine.prober import Prober
from kbisect.explain.brief import Clues, SliceNote, render_brief
from kbisect.explain.case import Case, units_to_study
from kbisect.explain.diagnosis import Diagnoser, Diagnosis
from kbisect.explain.examine import RULES
from kbisect.explain.exhibits import write_text
from kbisect.explain.install import install
from kbisect.explain.instruments import Instruments
from kbisect.explain.marks import Marker
from kbisect.explain.slicing import SLICE
from kbisect.model.finding import Finding
from kbisect.search.search import LARGEST_EXACT_SET
from kbisect.toolchain import trail

EXCERPT_LINES = 24


def folder_of(unit: str) -> str:
    return unit.removesuffix(".o").replace("/", "-")


@dataclass(frozen=True)
class Bundler:
    folder: Path  # each bundle lies below, under its finding's id
    objects: Objects
    prober: Prober
    marker: Marker
    diagnoser: Diagnoser
    instruments: Instruments
    cache: Cache
    tell: Callable[[str], None]

    def write(self, finding: Finding, *, explain: bool) -> Finding:
        """Gives the finding back with what the experiments showed. A failure costs only this bundle."""
        finding = self.marker.marked(finding)
        try:
            return self.write_or_fail(finding, explain=explain)
        except Exception as error:  # whatever it is, the finding and all the others still stand
            self.tell(f"{finding.id} has no full bundle: {error}")
            if not (self.folder / finding.id / "brief.md").exists():
                with suppress(OSError), self.cache.scratch() as draft:
                    write_text(draft / "brief.md", render_brief(finding, Clues(), []))
                    self._install(finding, draft, stamp="")
            return finding

    def write_or_fail(self, finding: Finding, *, explain: bool) -> Finding:
        home = self.folder / finding.id
        case = Case(finding, self.objects.compile(units_to_study(finding)), self.prober)
        outcomes = [result.object or result.errors for result in case.compiled.values()]
        seen = (finding.units, finding.symptom_key, finding.nature)
        plain = digest(RULES, self.objects.key, outcomes, self.prober.key, *seen)
        explained = digest(plain, self.objects.switches, self.diagnoser.max_probes)
        stamp, earlier = explained if explain else plain, load(home / "finding.json", Finding)
        if earlier and load(home / ".stamp", str) in (stamp, explained):
            (home / ".stamp").touch()
            return finding.with_explanation(earlier.explanation)
        title = f"{'explaining' if explain else 'bundling'} {finding.id}"
        with Progress(title), self.cache.scratch() as draft:
            finding = self._fill(case, self.diagnoser.diagnose(case) if explain else None, draft)
            self._install(finding, draft, stamp)
        return finding

    def _install(self, finding: Finding, draft: Path, stamp: str) -> None:
        home = self.folder / finding.id
        (draft / "finding.json").write_bytes(pretty_json(finding))
        with self.cache.lock(digest(str(home)), "bundle"):
            install(draft, home)
            store(home / ".stamp", stamp)

    def _fill(self, case: Case, diagnosis: Diagnosis | None, draft: Path) -> Finding:
        finding = diagnosis.applied_to(case.finding) if diagnosis else case.finding
        clues, path = Clues(functions=finding.functions), {}
        if case.is_built:
            path = dict(self._add_probe(case, draft, clues))
        for unit, compiled in list(case.compiled.items())[:LARGEST_EXACT_SET]:
            (draft / folder_of(unit)).mkdir()
            self.instruments.exhibits.add_unit(unit, compiled, draft / folder_of(unit), clues)
        if diagnosis:
            self._add_functions(case, diagnosis, path, draft, clues)
            self._add_cures(case, diagnosis, draft, clues)
        excerpt = (line[:130] for line in clues.disassembly.splitlines()[:EXCERPT_LINES])
        finding = finding.but(disassembly="\n".join(excerpt))
        files = sorted(str(path.relative_to(draft)) for path in draft.rglob("*") if path.is_file())
        write_text(draft / "brief.md", render_brief(finding, clues, files))
        return finding

    def _add_probe(self, case: Case, draft: Path, clues: Clues) -> trail.Trail:
        finding, seen, full, examiner = case.finding, case.seen, case.in_full, self.instruments.examiner
        proven = clues.functions
        clues.functions = list(dict.fromkeys([*proven, *seen.functions]))
        clues.detail, clues.printed, clues.log = full.detail, full.output, full.log_buffer.splitlines()
        clues.backtrace = seen.backtrace or full.backtrace
        printed = "linker.txt" if finding.kind == "link" else "console.txt"
        write_text(draft / printed, full.output or finding.console)
        write_text(draft / "log-buffer.txt", full.log_buffer)
        write_text(draft / "backtrace.txt", "\n".join(clues.backtrace))
        write_text(draft / "functions.txt", "\n".join(seen.functions))
        if not seen.blocks:
            return {}
        path = examiner.trail(case, proven)  # it has none of a module's functions
        write_text(draft / "path-taken.txt", trail.render(path, seen.addresses) if path else "")
        stops = (step for steps in path.values() for step in steps if [step.address] == seen.addresses[:1])
        clues.instruction = str(next(stops, ""))
        clues.frames = [str(frame) for frame in examiner.large_frames(case, proven)]
        return path

    def _add_functions(
        self, case: Case, diagnosis: Diagnosis, path: trail.Trail, draft: Path, clues: Clues
    ) -> None:
        exhibits = self.instruments.exhibits
        clues.remark, clues.why_no_slice = diagnosis.narrowing.remark, diagnosis.why_no_slice
        clues.sanitizer = diagnosis.sanitizer
        for unit, made in diagnosis.slices.items():
            made.save(draft / folder_of(unit))
            clues.slices.append(
                SliceNote(f"{folder_of(unit)}/{SLICE}", made.text.count("\n"), made.is_verified)
            )
        stop = next(iter(case.seen.addresses), None) if path else None
        for unit, functions in diagnosis.narrowing.functions.items():
            clues.source += exhibits.source_of(unit, functions)
            clues.lines_that_ran += exhibits.lines_that_ran(unit, functions, path, stop) if path else []
        write_text(draft / "lines-that-ran.txt", "\n".join(clues.lines_that_ran))

    def _add_cures(self, case: Case, diagnosis: Diagnosis, draft: Path, clues: Clues) -> None:
        clues.switches = [(switch.name, result) for switch, result in diagnosis.cures.results]
        write_text(draft / "switches.txt", "\n".join(f"{name}: {result}" for name, result in clues.switches))
        for cure in diagnosis.cures.curing[:1] if case.is_built else ():
            lines = []
            for unit, cured in mix_of(self.objects.compile(list(case.mix), switch=cure)).items():
                lines += self.instruments.exhibits.instruction_diff(case.mix[unit], cured, clues.functions)
            if lines:
                write_text(draft / "cure.diff", "\n".join([f"--- as it fails\n+++ with {cure.name}", *lines]))
            clues.cure_diff = [line for line in lines if line[0] != " "]
