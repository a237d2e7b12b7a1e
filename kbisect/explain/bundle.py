"""The folder that holds all that it takes to start on a finding."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kbisect.base.cache import Cache
from kbisect.base.files import digest, load, pretty_json, store
from kbisect.engine.objects import Objects, mix_of
from kbisect.engine.probe import LEAST, OWN_BUILD, Probe
from kbisect.engine.prober import Prober
from kbisect.explain.brief import Clues, render_brief
from kbisect.explain.cures import CURES, try_switches
from kbisect.explain.exhibits import Exhibits, write_text
from kbisect.explain.install import install
from kbisect.model.finding import Context, Finding
from kbisect.model.unit import Compiled, Mix, Switch
from kbisect.search.search import LARGEST_EXACT_SET

EXCERPT_LINES = 24


@dataclass(frozen=True)
class Bundler:
    folder: Path  # each bundle lies below, under its finding's id
    objects: Objects
    prober: Prober
    exhibits: Exhibits
    cache: Cache
    context: Context
    tell: Callable[[str], None]

    def write(self, finding: Finding) -> Finding:
        """Gives the finding back with what the experiments showed. A failure costs only this bundle."""
        try:
            return self._write(finding)
        except Exception as error:  # whatever it is, the finding and all the others still stand
            self.tell(f"{finding.id} has no full bundle: {error}")
            if not (self.folder / finding.id / "brief.md").exists():
                with suppress(OSError), self.cache.scratch() as draft:
                    write_text(draft / "brief.md", render_brief(finding, Clues(), []))
                    self._install(finding, draft, stamp="")
            return finding

    def _write(self, finding: Finding) -> Finding:
        home = self.folder / finding.id
        # Of many units with one error, one is enough.
        compiled = self.objects.compile(finding.units if finding.together else finding.units[:1])
        outcomes = [result.object or result.errors for result in compiled.values()]
        stamp = digest(
            self.objects.key, outcomes, self.prober.key, finding.units, finding.signature, finding.nature
        )
        earlier = load(home / "finding.json", Finding)
        if earlier and load(home / ".stamp", str) == stamp:
            return finding.but(
                cures=earlier.cures, curing_pass=earlier.curing_pass, disassembly=earlier.disassembly
            )
        with self.cache.scratch() as draft:
            finding = self._fill(finding, compiled, draft)
            self._install(finding, draft, stamp)
        return finding

    def _install(self, finding: Finding, draft: Path, stamp: str) -> None:
        home = self.folder / finding.id
        (draft / "finding.json").write_bytes(pretty_json(finding))
        with self.cache.lock(digest(str(home)), "bundle"):
            install(draft, home)
            store(home / ".stamp", stamp)

    def _fill(self, finding: Finding, compiled: Mapping[str, Compiled], draft: Path) -> Finding:
        units, mix, clues = list(compiled), mix_of(compiled), Clues()
        builder = self.prober.place(finding.builder_under(self.context))
        if finding.kind != "compile" and len(mix) == len(units):
            self._add_probe(mix, finding, draft, clues)
        for unit in units[:LARGEST_EXACT_SET]:
            folder = draft / unit.removesuffix(".o").replace("/", "-")
            folder.mkdir()
            self.exhibits.add_unit(unit, compiled[unit], folder, clues)
        tried = (
            try_switches(finding, units, builder, self.objects, self.prober)
            if finding.nature != "cumulative"
            else []
        )
        clues.switches = [(switch.name, result) for switch, result in tried]
        write_text(draft / "switches.txt", "\n".join(f"{name}: {result}" for name, result in clues.switches))
        cures = [switch for switch, result in tried if result == CURES]
        if cures and finding.kind != "compile":
            self._add_cure(mix, cures[0], draft, clues)
        passes = [switch.name for switch in cures if switch.is_pass]
        finding = finding.but(
            cures=[switch.name for switch in cures],
            curing_pass=passes[0] if len(passes) == 1 else "",
            disassembly="\n".join(line[:130] for line in clues.disassembly.splitlines()[:EXCERPT_LINES]),
        )
        files = sorted(str(path.relative_to(draft)) for path in draft.rglob("*") if path.is_file())
        write_text(draft / "brief.md", render_brief(finding, clues, files))
        return finding

    def _add_probe(self, mix: Mix, finding: Finding, draft: Path, clues: Clues) -> None:
        # The search and its confirmation have made both of these already. Only the first has a trace.
        traced = real = self.prober.verdict(Probe(mix, effort=LEAST), extra=True)
        if traced.kind in ("hang", "pass") and self.prober.is_deterministic:
            real = self.prober.verdict(Probe(mix, OWN_BUILD), extra=True)
        clues.detail, clues.functions = real.detail, traced.functions
        clues.printed, clues.log = real.output, real.log_buffer.splitlines()
        clues.backtrace = traced.backtrace or real.backtrace
        write_text(
            draft / ("linker.txt" if finding.kind == "link" else "console.txt"),
            real.output or finding.console,
        )
        write_text(draft / "log-buffer.txt", real.log_buffer)
        write_text(draft / "backtrace.txt", "\n".join(clues.backtrace))
        write_text(draft / "functions.txt", "\n".join(traced.functions))
        if traced.functions:
            path = self.exhibits.path_taken(mix, traced)
            write_text(draft / "path-taken.txt", path)
            marked = (
                line
                for line in path.splitlines()
                if traced.addresses and f" {traced.addresses[0]:x}:" in line
            )
            clues.instruction = next(marked, "").partition(":")[2]

    def _add_cure(self, failing: Mix, cure: Switch, draft: Path, clues: Clues) -> None:
        lines = []
        for unit, cured in mix_of(self.objects.compile(list(failing), switch=cure)).items():
            lines += self.exhibits.instruction_diff(failing[unit], cured, clues.functions)
        if lines:
            write_text(draft / "cure.diff", "\n".join([f"--- as it fails\n+++ with {cure.name}", *lines]))
        clues.cure_diff = [line for line in lines if line[0] != " "]
