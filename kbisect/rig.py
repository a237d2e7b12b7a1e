"""One probe from end to end: link a mix, boot it, and say what happened. It runs on cluster workers too."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kbisect import evidence
from kbisect.cache import Cache
from kbisect.errors import Undecided
from kbisect.files import digest, load, store, write_atomically
from kbisect.guest.budget import BASELINE_BUDGET, FULL, PROVISIONAL
from kbisect.guest.console import Console, Sign
from kbisect.guest.machine import Machine
from kbisect.guest.trace import read_trace, virtual
from kbisect.guest.user_test import CANNOT_TELL, UserTest
from kbisect.kernel.baseline import Baseline
from kbisect.kernel.layout import Layout
from kbisect.kernel.link import Linked, LinkFailure, kbuild_link, short_link
from kbisect.search.search import LARGEST_EXACT_SET
from kbisect.text import one_line, printable
from kbisect.toolchain.candidate import Candidate
from kbisect.toolchain.compile import compile_unit, object_path
from kbisect.toolchain.messages import link_errors
from kbisect.verdict import Function, Reference, Verdict

Mix = Mapping[str, str]  # each unit taken from the candidate, with its object's digest

KEPT_OUTPUT = 64 << 10


@dataclass(frozen=True)
class Probe:
    mix: Mix
    kbuild: bool = False
    budget: int = FULL
    boot: bool = True
    # For --test: how often to run it, and whether to go on after a failure, to get a rate.
    trials: int = 1
    count: bool = False


@dataclass(frozen=True)
class Rig:
    cache: Cache
    baseline: Baseline
    candidate: Candidate
    judge: Machine | UserTest
    key: str  # of everything but the mix that a verdict depends on
    references: dict[bool, Reference] = field(default_factory=dict)  # by `Probe.kbuild`

    def link(self, probe: Probe, scratch: Path) -> Linked | LinkFailure:
        objects = {unit: object_path(self.cache, content) for unit, content in probe.mix.items()}
        if not probe.kbuild:
            return short_link(self.baseline, objects, scratch)
        return kbuild_link(self.baseline, objects, scratch, self._recompile)

    def _recompile(self, unit: str, tree: Path) -> Path:
        compiled = compile_unit(self.candidate, self.baseline, self.cache, unit, tree)
        self.candidate.check_unchanged(self.cache)
        if not compiled.object:
            raise Undecided(
                f"{unit} compiles against the baseline's headers, but not the mix's; add it to `pinned`"
            )
        return object_path(self.cache, compiled.object)

    def run(self, probe: Probe) -> Verdict:
        with self.cache.scratch() as scratch:
            linked = self.link(probe, scratch)
            if isinstance(linked, LinkFailure):
                return self._link_verdict(linked, probe.mix)
            if not probe.boot:
                return Verdict(kind="pass")
            if isinstance(self.judge, UserTest):
                return self._test(self.judge, linked, probe)
            return self._boot(self.judge, linked, probe, scratch)

    def baseline_functions(self) -> list[Function]:
        return load(self.cache.path("verdicts", digest(self.key, "functions")), list[Function]) or []

    def proven(self) -> "Rig":
        """With the baseline's boots as references. If only Kbuild's link boots, every probe will use that."""
        if isinstance(self.judge, UserTest):
            return replace(self, references=self._test_references())
        home = self.cache.path("verdicts", digest(self.key, "references"))
        references = load(home, list[tuple[bool, Reference]])
        if not references or not self.cache.path("verdicts", digest(self.key, "functions")).exists():
            with self.cache.lock(self.key, "first boot"):
                found = {kbuild: self._reference(self.judge, kbuild) for kbuild in (True, False)}
                references = [(kbuild, reference) for kbuild, reference in found.items() if reference]
                store(home, references)
        return replace(self, references=dict(references))

    def _test_references(self) -> dict[bool, Reference]:
        verdict = self.run(Probe({}, kbuild=True))
        if verdict.kind != "pass":
            raise Undecided(f"--test does not pass on the baseline ({verdict.title}); mend the command")
        return {
            kbuild: Reference() for kbuild in (True, False) if kbuild or self.run(Probe({})).kind == "pass"
        }

    def _reference(self, machine: Machine, kbuild: bool) -> Reference | None:
        from kbisect.guest.qemu import boot

        functions = self.cache.path("verdicts", digest(self.key, "functions"))
        store(functions, [])
        with self.cache.scratch() as scratch:
            linked = self.link(Probe({}, kbuild), scratch)
            if isinstance(linked, LinkFailure):
                return None
            console = Console(machine.success, None)
            result = boot(machine, linked.image, console, BASELINE_BUDGET, scratch, calibrate=True)
            if result.sign and kbuild:
                log = self.cache.path("notes", f"{self.key}.console")
                write_atomically(log, console.text)
                why = result.sign.headline
                raise Undecided(f"the baseline does not boot ({why}); mend the config or workload; see {log}")
            if result.sign:
                return None
            if not kbuild:
                layout = Layout(linked, str(self.baseline.tree))
                trace = read_trace(scratch / "trace", layout.image, machine.arch.load_address)
                store(functions, evidence.functions_run(layout, trace))
        return Reference(result.usage, console.habits)

    def _link_verdict(self, failure: LinkFailure, mix: Mix) -> Verdict:
        error = link_errors(failure.output)[0]
        units = [self.baseline.units[unit] for unit in mix]
        return Verdict(
            kind="link",
            signature=error.message,
            title=error.text,
            output=printable(failure.output[:KEPT_OUTPUT]),
            suspects=evidence.link_suspects(failure.output, units, self.baseline_functions()),
        )

    def _test(self, test: UserTest, linked: Linked, probe: Probe) -> Verdict:
        failures, output = 0, ""
        for trials in range(1, probe.trials + 1):
            result = test.run(linked.image, linked.elf, self.baseline.kbuild.arch.name)
            if result.status == CANNOT_TELL:
                return Verdict(kind="skip", title="--test could not tell", trials=trials)
            if result.status:
                failures, output = failures + 1, printable(result.output[-KEPT_OUTPUT:])
                if not probe.count:
                    break
        if not failures:
            return Verdict(kind="pass", trials=trials)
        title = "--test failed"
        return Verdict(
            kind="wrong-result", signature=title, title=title, output=output, failures=failures, trials=trials
        )

    def _boot(self, machine: Machine, linked: Linked, probe: Probe, scratch: Path) -> Verdict:
        from kbisect.guest.qemu import boot

        reference, load_address = self.references[probe.kbuild], machine.arch.load_address
        layout = Layout(linked, str(self.baseline.tree))
        log = layout.symbol("__log_buf")
        peek = (log[0] - layout.image.start + load_address, log[1]) if log and probe.budget == FULL else None
        console = Console(machine.success, reference.habits)
        result = boot(machine, linked.image, console, reference.usage.times(probe.budget), scratch, peek=peek)
        trace = read_trace(scratch / "trace", layout.image, load_address) if linked.map else []
        ran = evidence.coverage(evidence.functions_run(layout, trace, probe.mix), probe.mix) if trace else {}
        slow = result.usage.strains(reference.usage.times(PROVISIONAL))
        if not result.sign:
            return Verdict(kind="pass", coverage=ran, slow=slow)

        frames = _frames(result.sign, [virtual(pc, layout.image, load_address) for pc in result.pcs], layout)
        never_run = {function.name for function in self.baseline_functions() if not function.ran}
        lead_up = evidence.before_the_report(layout, trace, never_run)
        is_small = len(probe.mix) <= LARGEST_EXACT_SET
        blocks = [address for address in lead_up if layout.unit_at(address) in probe.mix] if is_small else []
        likeliest = [
            address for address in frames if is_small and layout.unit_at(address) in probe.mix
        ] + blocks[::-1]
        signature, title = _name(result.sign, frames, layout, console.stage)
        return Verdict(
            kind=result.sign.kind,
            signature=signature,
            title=title,
            detail=one_line(result.sign.detail, 300),
            output=console.text[-KEPT_OUTPUT:],
            log_buffer="\n".join(text.decode() for text in re.findall(rb"[\t -~]{6,}", result.memory)),
            backtrace=[_describe(address, layout) for address in frames],
            addresses=frames,
            suspects=evidence.boot_suspects(layout, lead_up, frames, never_run, ran),
            coverage=ran,
            functions=list(dict.fromkeys(found[0] for found in map(layout.function_at, likeliest) if found)),
            blocks=blocks,
            slow=slow,
        )


def _frames(sign: Sign, pcs: Sequence[int], layout: Layout) -> list[int]:
    """Innermost first. For a hang, one address in each function where the CPU was seen, most often first."""
    if pcs:
        by_function = {(layout.function_at(pc) or ("", 0))[0]: pc for pc in pcs}
        seen = Counter((layout.function_at(pc) or ("", 0))[0] for pc in pcs)
        return [by_function[name] for name, _ in seen.most_common()]
    addresses = (
        frame if isinstance(frame, int) else (layout.symbol(frame) or (0,))[0] for frame in sign.frames
    )
    return list(dict.fromkeys(address for address in addresses if address in layout.image))


def _name(sign: Sign, frames: Sequence[int], layout: Layout, stage: str) -> tuple[str, str]:
    """The signature and the title."""
    function = layout.function_at(frames[0]) if frames else None
    place = f" in {function[0].partition('.')[0]}" if function else ""
    if sign.kind == "hang":
        # Where a sample catches the CPU varies from boot to boot, so the signature leaves it out.
        when = f"after check {stage}" if stage else "during boot"
        return f"hang {when}", f"{sign.headline}{place if sign.headline != 'deadlock' else ''} {when}"
    title = sign.headline if sign.headline.startswith("Kernel panic") else sign.headline + place
    return title, title


def _describe(address: int, layout: Layout) -> str:
    function = layout.function_at(address)
    name = f"{function[0]}+{function[1]:#x}" if function else "outside the kernel's code"
    return f"{address:#x}  {name}  {layout.unit_at(address) or ''}".rstrip()
