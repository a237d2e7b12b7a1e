"""The folder that holds all that it takes to start on a finding."""

import shlex
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kbisect import process
from kbisect.files import digest, load, pretty_json
from kbisect.findings import compare
from kbisect.findings.brief import Clues, bundle_path, render_brief
from kbisect.findings.cures import CURES, try_switches
from kbisect.findings.record import Finding
from kbisect.guest.budget import PROVISIONAL
from kbisect.kernel.layout import Layout
from kbisect.kernel.link import Linked
from kbisect.rig import Mix, Probe
from kbisect.search.search import LARGEST_EXACT_SET
from kbisect.session import Session
from kbisect.text import printable
from kbisect.toolchain.candidate import without_includes
from kbisect.toolchain.compile import Compiled, object_path
from kbisect.toolchain.profile import Switch
from kbisect.verdict import Verdict

TRACED_FUNCTIONS = 6
EXCERPT_LINES = 24

Write = Callable[[str, str], None]


def write_bundle(session: Session, finding: Finding) -> Finding:
    """Gives the finding back with what the bundle's experiments showed."""
    home = bundle_path(session.settings, finding.id)
    stamp = digest(
        session.candidate.key, session.prober.rig.key, finding.units, finding.signature, finding.nature
    )
    earlier = load(home / "finding.json", Finding)
    if earlier and load(home / ".stamp", str) == stamp:
        return finding.but(
            cures=earlier.cures, curing_pass=earlier.curing_pass, disassembly=earlier.disassembly
        )
    with session.cache.scratch() as draft:
        finding = _fill(session, finding, draft)
        (draft / "finding.json").write_bytes(pretty_json(finding))
        with session.cache.lock(digest(str(home)), "bundle"):
            shutil.rmtree(home, ignore_errors=True)
            shutil.copytree(draft, home, copy_function=shutil.copyfile)
            home.chmod(home.parent.stat().st_mode & 0o777)
            (home / ".stamp").write_bytes(pretty_json(stamp))
    return finding


def _fill(session: Session, finding: Finding, draft: Path) -> Finding:
    def write(name: str, text: str) -> None:
        if text:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(printable(text).rstrip("\n") + "\n", encoding="utf-8")

    # Of many units with one error, one is enough.
    units = finding.units if finding.together else finding.units[:1]
    compiled = session.compile(units)
    clues = Clues()
    if finding.kind != "compile" and all(result.object for result in compiled.values()):
        _add_probe(session, {unit: result.object for unit, result in compiled.items()}, finding, clues, write)
    for unit in units[:LARGEST_EXACT_SET]:
        _add_unit(session, unit, compiled[unit], draft, clues, write)
    tried = try_switches(session, finding, units) if finding.nature != "cumulative" else []
    clues.switches = [(switch.name, result) for switch, result in tried]
    write("switches.txt", "\n".join(f"{name}: {result}" for name, result in clues.switches))
    cure = next((switch for switch, result in tried if result == CURES), None)
    if cure and finding.kind != "compile":
        _add_cure(session, units, compiled, cure, clues, write)
    passes = [switch.name for switch, result in tried if result == CURES and switch.is_pass]
    finding = finding.but(
        cures=[switch.name for switch, result in tried if result == CURES],
        curing_pass=passes[0] if len(passes) == 1 else "",
        disassembly="\n".join(line[:130] for line in clues.disassembly.splitlines()[:EXCERPT_LINES]),
    )
    files = sorted(str(path.relative_to(draft)) for path in draft.rglob("*") if path.is_file())
    write("brief.md", render_brief(finding, clues, files))
    return finding


def _add_cure(
    session: Session, units: list[str], failing: dict[str, Compiled], cure: Switch, clues: Clues, write: Write
) -> None:
    lines = []
    for unit, cured in session.compile(units, candidate=replace(session.candidate, switch=cure)).items():
        if failing[unit].object and cured.object:
            before, after = (object_path(session.cache, result.object) for result in (failing[unit], cured))
            lines += compare.instruction_diff(session.arch, before, after, clues.functions)
    write("cure.diff", "\n".join([f"--- as it fails\n+++ with {cure.name}", *lines] if lines else []))
    clues.cure_diff = [line for line in lines if line[0] != " "]


def _add_probe(session: Session, mix: Mix, finding: Finding, clues: Clues, write: Write) -> None:
    prober = session.prober
    # The search and its confirmation have made both of these already. Only the short link has a trace.
    traced = prober.verdict(Probe(mix, budget=PROVISIONAL), extra=True)
    real = traced
    if traced.kind in ("hang", "pass") and not prober.is_user_test:
        real = prober.verdict(Probe(mix, kbuild=True), extra=True)
    write("linker.txt" if finding.kind == "link" else "console.txt", real.output or finding.console)
    write("log-buffer.txt", real.log_buffer)
    clues.detail, clues.functions = real.detail, traced.functions
    clues.backtrace = traced.backtrace or real.backtrace
    write("backtrace.txt", "\n".join(clues.backtrace))
    write("functions.txt", "\n".join(traced.functions))
    if traced.functions:
        path = _path_taken(session, mix, traced)
        write("path-taken.txt", path)
        marked = (
            line for line in path.splitlines() if traced.addresses and f" {traced.addresses[0]:x}:" in line
        )
        clues.instruction = next(marked, "").partition(":")[2]


def _path_taken(session: Session, mix: Mix, verdict: Verdict) -> str:
    rig = session.prober.rig
    with session.cache.scratch() as scratch:
        linked = rig.link(Probe(mix), scratch)
        if not isinstance(linked, Linked):
            return ""
        layout = Layout(linked, str(rig.baseline.tree))
        ran = {
            found[0]: address - found[1]
            for address in verdict.blocks
            if (found := layout.function_at(address))
        }
        ends = dict(
            zip((code[0] for code in layout.code), (code[0] for code in layout.code[1:]), strict=False)
        )
        starts = [ran[name] for name in verdict.functions if name in ran][:TRACED_FUNCTIONS]
        functions = [range(start, ends.get(start, start)) for start in starts]
        return compare.path_taken(session.arch, linked.elf, functions, verdict.blocks, verdict.addresses)


def _add_unit(
    session: Session, unit: str, compiled: Compiled, draft: Path, clues: Clues, write: Write
) -> None:
    baseline, candidate = session.prober.rig.baseline, session.candidate
    command, name = baseline.command(unit), unit.removesuffix(".o").replace("/", "-")
    folder = draft / name
    folder.mkdir()
    shutil.copyfile(baseline.tree / unit, folder / "oracle.o")
    expanded = folder / ("source.s" if command.source.endswith(".S") else "source.i")
    for compiler in (candidate.argv(command.flags), [*candidate.oracle, *command.flags]):
        result = process.run(
            [*compiler, "-E", "-o", expanded, command.source], cwd=baseline.tree, timeout=candidate.timeout
        )
        if result.ok and expanded.exists() and expanded.read_bytes()[:4] not in (b"", b"\x7fELF"):
            break
    exact = [shlex.join(step.argv) for step in candidate.steps(command, Path("/OUT/candidate.o"))]
    alone = replace(command, flags=without_includes(command.flags), source=expanded.name, tail="")
    write(
        f"{name}/compile.sh",
        "\n".join([
            "#!/bin/sh",
            "# Compiles the unit into ./again.o, as kbisect did. With --alone it uses only this folder.",
            'set -e; cd "$(dirname "$0")"; out=$PWD',
            'if [ "$1" = --alone ]; then',
            f"    exec {shlex.join([*candidate.argv(alone.flags), '-c', '-o', 'again.o', alone.source])}",
            "fi",
            f"cd {baseline.tree}",
            *(line.replace("/OUT/candidate", '"$out"/again') for line in exact),
        ]),
    )  # fmt: skip
    write(f"{name}/compiler.txt", compiled.output)
    if compiled.object:
        shutil.copyfile(object_path(session.cache, compiled.object), folder / "candidate.o")
        listing = compare.side_by_side(
            session.arch, folder / "oracle.o", folder / "candidate.o", clues.functions
        )
        differences = compare.elf_differences(folder / "oracle.o", folder / "candidate.o")
        write(f"{name}/disassembly.txt", listing)
        write(f"{name}/elf-differences.txt", "\n".join(differences))
        clues.disassembly = clues.disassembly or listing
        clues.differences += differences
