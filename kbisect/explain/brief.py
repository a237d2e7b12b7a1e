"""The one page that says what a finding is and where to start."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from kbisect.base.text import code_block, code_span, one_line, some
from kbisect.model.finding import Finding

_NATURES = {
    "cumulative": "It takes many units, as stack depth or image size would. No smaller set was seen to fail.",
    "mix-only": "The all-candidate kernel passes, so look for an ABI mismatch with the oracle's objects.",
    "flaky": "It fails in about {rate:.0%} of runs.",
}


@dataclass
class Clues:
    detail: str = ""
    printed: str = ""
    log: list[str] = field(default_factory=list)  # from the guest's memory
    backtrace: list[str] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    switches: list[tuple[str, str]] = field(default_factory=list)
    disassembly: str = ""
    instruction: str = ""
    cure_diff: list[str] = field(default_factory=list)


def render_brief(finding: Finding, clues: Clues, files: Sequence[str]) -> str:
    jointly = " Only together do these fail." if finding.together else ""
    lines = [
        f"# {finding.id}: {finding.kind}: {code_span(finding.title)}",
        "",
        f"Fails when the candidate builds {code_span(some(finding.sources, 6), 500)}.{jointly}",
        *([_NATURES[finding.nature].format(rate=finding.failure_rate)] if finding.nature in _NATURES else []),
        *(
            f"Seen on {code_span(f'{finding.arch}: {sighting.context}', 300)}."
            for sighting in finding.sightings[:3]
        ),
        *([f"It was hidden behind {code_span(finding.follows)}."] if finding.follows else []),
        "The cause may be in the compiler, or in kernel code that only the oracle forgives.",
        f"After a change, run `kbisect recheck {finding.id}`.",
    ]
    tried = (
        f"{some(finding.cures, 8) or 'none'} (of {len(clues.switches)} tried)"
        if clues.switches
        else some(finding.cures, 8)
    )
    # What the console never showed, as when its driver is the culprit.
    unprinted = list(takewhile(lambda line: line not in clues.printed, reversed(clues.log)))[::-1]
    for heading, body in (
        ("What failed", [clues.detail] if finding.kind == "wrong-result" else []),
        ("What it printed", [finding.console]),
        ("The kernel's log goes on", unprinted[-4:]),
        ("Where the CPU was" if finding.kind == "hang" else "Backtrace", clues.backtrace[:6]),
        ("At the instruction", [one_line(clues.instruction)]),
        ("Its functions that ran, likeliest first", [some(clues.functions, 8)]),
        ("How the objects differ", [one_line(line, 160) for line in clues.differences[:5]]),
        ("Switches that cure it", [tried]),
        ("What the first cure changes (cure.diff)", clues.cure_diff[:6]),
        ("In the bundle", [some(files, 30)]),
    ):
        if any(body):
            lines += ["", f"## {heading}", *code_block("\n".join(body))]
    return "\n".join(lines) + "\n"
