"""Writes a finding's bundle: the folder that holds all that it takes to start on it."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.files import digest, file_digest, load, pretty_json, store
from kbisect.base.progress import Progress
from kbisect.binary import executed_path
from kbisect.engine.objects import mix_of
from kbisect.explain.bundle.brief import BriefData, SliceNote, render_brief
from kbisect.explain.bundle.files import BundleFiles, write_text
from kbisect.explain.case import Case
from kbisect.explain.diagnosis import Diagnoser, Diagnosis
from kbisect.explain.evidence.cache import EVIDENCE_VERSION, EvidenceCache
from kbisect.explain.reproduce.slicing import SLICE, Slice
from kbisect.model.difference import Difference
from kbisect.model.finding import Finding
from kbisect.search.search import LARGEST_EXACT_SET

EXCERPT_LINES = 24
QUOTED_BEFORE_CALL = 300  # characters
EXPLANATION_VERSION = 5  # raise it when explaining shows more, so that bundles are written again
_MANIFEST = ".files"  # the digest of each file as kbisect wrote it


def folder_of(unit: str) -> str:
    """Give the name of a unit's folder within a bundle."""
    return unit.removesuffix(".o").replace("/", "-")


@dataclass(frozen=True)
class Bundler:
    """Writes the bundles of one target's findings, and reuses those that are up to date."""

    folder: Path  # each bundle lies below, under its finding's id
    evidence_cache: EvidenceCache
    diagnoser: Diagnoser
    cache: Cache
    tell: Callable[[str], None]

    @property
    def _files(self) -> BundleFiles:
        return self.diagnoser.object_tools.bundle_files

    def write(self, finding: Finding, *, explain: bool) -> Finding:
        """Write a finding's bundle, and give the finding back with what the experiments showed.

        An error is reported and not raised, so that it costs only this bundle.
        """
        finding = self.evidence_cache.with_evidence(finding)
        try:
            return self.write_or_fail(finding, explain=explain)
        except Exception as error:  # whatever it is, the finding and all the others still stand
            self.tell(f"{finding.id} has no full bundle: {error}")
            if not (self.folder / finding.id / "brief.md").exists():
                with suppress(OSError), self.cache.scratch() as draft:
                    write_text(draft / "brief.md", render_brief(finding, BriefData(), []))
                    self._install(finding, draft, stamp="")
            return finding

    def write_or_fail(self, finding: Finding, *, explain: bool) -> Finding:
        """Write a finding's bundle unless it is up to date, and give the finding with its explanation."""
        bundle, objects = self.folder / finding.id, self.diagnoser.objects
        case = self.evidence_cache.case_of(finding)
        outcomes = [result.object or result.errors for result in case.compiled.values()]
        seen = (finding.units, finding.symptom_key, finding.nature)
        plain = digest(EVIDENCE_VERSION, objects.key, outcomes, case.prober.key, *seen)
        budget = self.diagnoser.budget
        effort = (self.diagnoser.max_probes, bool(budget.seconds))
        explained = digest(EXPLANATION_VERSION, plain, objects.switches, effort)
        stamp, earlier = explained if explain else plain, load(bundle / "finding.json", Finding)
        if earlier and not budget.goes_on and load(bundle / ".stamp", str) in (stamp, explained):
            (bundle / ".stamp").touch()
            signs = {"repair": earlier.repair or finding.repair, "traits": earlier.traits or finding.traits}
            return finding.with_explanation(earlier.explanation).but(**signs)
        title = f"{'explaining' if explain else 'bundling'} {finding.id}"
        with Progress(title), self.cache.scratch() as draft:
            if explain:
                case = replace(case, finding=self.diagnoser.repairs.with_repair(finding))
            finding = self._fill(case, self.diagnoser.diagnose(case) if explain else None, draft)
            self._install(finding, draft, stamp)
        return finding

    def _install(self, finding: Finding, draft: Path, stamp: str) -> None:
        bundle = self.folder / finding.id
        (draft / "finding.json").write_bytes(pretty_json(finding))
        with self.cache.lock(digest(str(bundle)), "bundle"):
            install(draft, bundle)
            store(bundle / ".stamp", stamp)

    def _fill(self, case: Case, diagnosis: Diagnosis | None, draft: Path) -> Finding:
        """Write the bundle's files into `draft`, and give the finding with its diagnosis and disassembly."""
        finding = diagnosis.applied_to(case.finding) if diagnosis else case.finding
        data, path = BriefData(functions=finding.functions), {}
        if case.is_built:
            path = dict(self._add_probe(case, draft, data))
        for unit, compiled in list(case.compiled.items())[:LARGEST_EXACT_SET]:
            (draft / folder_of(unit)).mkdir()
            self._files.add_unit(unit, compiled, draft / folder_of(unit), data)
        if diagnosis:
            self._add_functions(case, diagnosis, path, draft, data)
            self._add_cures(case, diagnosis, draft, data)
        if (program := finding.program) and program.unit in case.compiled:
            data.test_folder = folder_of(program.unit)
            self.diagnoser.object_tools.maker.save(
                program, finding.test_case, finding.id, draft / data.test_folder
            )
        excerpt = (line[:130] for line in data.disassembly.splitlines()[:EXCERPT_LINES])
        finding = finding.but(disassembly="\n".join(excerpt))
        files = sorted(str(path.relative_to(draft)) for path in draft.rglob("*") if path.is_file())
        write_text(draft / "brief.md", render_brief(finding, data, files))
        return finding

    def _add_probe(self, case: Case, draft: Path, data: BriefData) -> executed_path.ExecutedPath:
        """Add what the failing probe showed to the draft and the brief data, and give the executed path."""
        finding, seen, full = case.finding, case.seen, case.full_failure
        examiner, proven = self.diagnoser.object_tools.examiner, data.functions
        data.functions = list(dict.fromkeys([*proven, *seen.functions]))
        data.detail, data.printed, data.log = full.detail, full.output, full.boot.log_buffer.splitlines()
        data.backtrace = seen.backtrace or full.backtrace
        printed = "linker.txt" if finding.kind == "link" else "console.txt"
        write_text(draft / printed, full.output or finding.console)
        write_text(draft / "log-buffer.txt", full.boot.log_buffer)
        write_text(draft / "backtrace.txt", "\n".join(data.backtrace))
        write_text(draft / "functions.txt", "\n".join(seen.functions))
        if not seen.boot.blocks:
            return {}
        path = examiner.executed_path(case, proven)  # the path leaves out functions in modules
        write_text(draft / "path-taken.txt", executed_path.render(path, seen.boot.addresses) if path else "")
        stops = (
            step for steps in path.values() for step in steps if [step.address] == seen.boot.addresses[:1]
        )
        data.instruction = str(next(stops, ""))
        data.frames = [str(frame) for frame in examiner.large_frames(case, proven)]
        return path

    def _add_functions(
        self, case: Case, diagnosis: Diagnosis, path: executed_path.ExecutedPath, draft: Path, data: BriefData
    ) -> None:
        """Add the slices, the source of the functions at fault, and their lines that ran."""
        data.remark, data.why_no_slice = diagnosis.narrowing.remark, diagnosis.why_no_slice
        data.further, data.rest = diagnosis.narrowing.further, diagnosis.narrowing.rest
        data.inlined, data.is_in_inlined = str(diagnosis.inlined), bool(diagnosis.inlined.at_fault)
        data.why_no_difference = diagnosis.behaviour.why_unknown
        if difference := diagnosis.behaviour.difference:
            own_slice = diagnosis.slices.get(diagnosis.behaviour.unit)
            data.where_it_differs = difference.details() + _before_stray_call(difference, own_slice)
        for unit, made in diagnosis.slices.items():
            made.save(draft / folder_of(unit))
            data.slices.append(
                SliceNote(f"{folder_of(unit)}/{SLICE}", made.text.count("\n"), made.is_verified)
            )
        stop = next(iter(case.seen.boot.addresses), None) if path else None
        for unit, functions in diagnosis.narrowing.functions.items():
            data.source += self._files.source_of(unit, [*diagnosis.inlined.at_fault, *functions])
            data.lines_that_ran += self._files.lines_that_ran(unit, functions, path, stop) if path else []
        write_text(draft / "lines-that-ran.txt", "\n".join(data.lines_that_ran))

    def _add_cures(self, case: Case, diagnosis: Diagnosis, draft: Path, data: BriefData) -> None:
        """Add each switch's result, and the instructions that the first cure changes."""
        data.switches = [(switch.name, result) for switch, result in diagnosis.cures.results]
        write_text(draft / "switches.txt", "\n".join(f"{name}: {result}" for name, result in data.switches))
        for cure in diagnosis.cures.curing[:1] if case.is_built else ():
            lines = []
            for unit, cured in mix_of(self.diagnoser.objects.compile(list(case.mix), switch=cure)).items():
                lines += self._files.instruction_diff(case.mix[unit], cured, data.functions)
            if lines:
                write_text(draft / "cure.diff", "\n".join([f"--- as it fails\n+++ with {cure.name}", *lines]))
            data.cure_diff = [line for line in lines if line[0] != " "]


def _before_stray_call(difference: Difference, made: Slice | None) -> list[str]:
    """Quote the slice up to a call that sound builds drop. The candidate has some constant there wrong."""
    before, call, _ = made.text.rpartition(f"{difference.stray_callee}(") if made else ("", "", "")
    if not (call and difference.stray_callee):
        return []
    quoted = " ".join(before.split())[-QUOTED_BEFORE_CALL:]
    return [
        "GCC and Clang find this call unreachable, so look at the constants before it:",
        f"  ...{quoted} {call}...)",
    ]


def install(draft: Path, bundle: Path) -> None:
    """Copy a draft into the bundle's folder. Edited files that it would overwrite are set aside."""
    new = {str(path.relative_to(draft)): file_digest(path) for path in draft.rglob("*") if path.is_file()}
    old = load(bundle / _MANIFEST, dict[str, str]) or _inferred_manifest(bundle, new)
    for name in sorted(old.keys() | new.keys()):
        path = bundle / name
        if path.is_file() and file_digest(path) in (old.get(name), new.get(name)):
            path.unlink()
        elif path.exists() and name in new:
            set_aside(path)
    for name in new:
        (bundle / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(draft / name, bundle / name)
    store(bundle / _MANIFEST, new)


def set_aside(path: Path) -> None:
    """Rename a file to the first free NAME.yours-N, keeping its suffix."""
    spare = (path.with_stem(f"{path.stem}.yours-{number}") for number in count(1))
    path.rename(next(other for other in spare if not other.exists()))


def _inferred_manifest(bundle: Path, names: dict[str, str]) -> dict[str, str]:
    """Infer the manifest of a bundle from an earlier release, which kept none.

    That release wrote its stamp last, so a file that is no newer than the stamp has not been edited.
    """
    stamp, paths = bundle / ".stamp", {name: bundle / name for name in names}
    return {
        name: file_digest(path)
        for name, path in paths.items()
        if stamp.exists() and path.is_file() and path.stat().st_mtime_ns <= stamp.stat().st_mtime_ns
    }
