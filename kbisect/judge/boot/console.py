"""Reads the console as it arrives, looking for the first sign of failure or the end of the workload."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from kbisect.base.text import printable
from kbisect.judge.boot.trace import Load
from kbisect.model.verdict import Reference

START_MARKER = "kbisect: start"
MAX_LINE = 4096
MAX_REPORT_LINES = 150

_TIMESTAMP = re.compile(r"\[ *\d+\.\d{6}\](?:\[ *[TC]\d+\])? ")
# These patterns match only at the start of a word, so that "DEBUG:" is not taken for "BUG:".
_CRASH = re.compile(
    r"\b(?:Kernel panic - |Unable to handle kernel |Internal error: |Oops[: ]|kernel BUG at |Kernel BUG[ :]"
    r"|BUG: (?:kernel NULL|unable to|(?:\S+ )?stack guard)|general protection fault|invalid opcode: "
    r"|PANIC: |Unhandled fault|Insufficient stack space|Kernel stack overflow|SError Interrupt)"
    # x86's die() names the trap, as in "int3: 0000 [#1]". Since 6.10 that has "Oops: " before it.
    r"|^[a-z][\w #]{2,40}: [0-9a-f]{4} \[#\d+\]|\bdivide error: "
)
# Other lines with WARNING: are advice about the hardware or a deprecated option, or come from user space.
_WARNING = re.compile(
    r"\bWARNING: (?:CPU: |at |\S+:\d+ at |\[.*\] \S+:\d+ at |possible |inconsistent |suspicious RCU"
    r"|bad (?:unlock|contention|lookup)"
    r"|held lock|lock held|[Nn]ested lock|.*/\d+ still has locks|\w+-safe -> |chain_key|kernel stack "
    r"|stack recursion|can't access registers|(?:Bad or missing|Corrupt) \.orc|x1-x3 nonzero)"
    r"|\bBUG: |^BUG \S+ \((?:Not t|T)ainted|\bUBSAN: |\bbad: scheduling"
    r"|\bINFO: (?:task .* (?:blocked|can't die)|rcu_\w+ (?:self-)?detected|trying to register non-static key"
    r"|possible .* detected|inconsistent lock state|suspicious RCU|\w+-safe -> )"
    r"|^VFS: (?:Busy inodes after unmount|Close: file count is 0)|^unregister_netdevice: waiting"
)
_USER_TRAP = re.compile(r"\S\[\d+\]:? (?:segfault|trap|general protection|unhandled)")
_REPORT_END = re.compile(r"---\[ end |Rebooting in ")
_CHECK = re.compile(r"kbisect: (?P<result>ok|FAIL) (?P<name>[\w-]+)(?:: (?P<detail>.*))?$")
_LOADING = re.compile(r"kbisect: loading (\w+) ([0-9a-f]+)$")
_LOADED = re.compile(r"kbisect: section (\S+) 0x([0-9a-f]+)$")
_SUITE = re.compile(r"^    # Subtest: (\S+)")
_KUNIT_CASE = re.compile(r"^    (?P<result>ok|not ok) \d+ (?:- )?(?P<name>[^#]+)")
# The faulting address comes first in each arch's report, then the callers. x86 marks guesses with "?".
# With an empty kallsyms table, a kernel before 6.10 prints an address as an offset from no name.
_FRAME = re.compile(
    r"^(?:epc : | ra : |pc : |lr : |[RE]IP: (?:\w{4}:)?|PC is at |LR is at |\[<| +(?:\? )?(?=0x|\w*\+0x)"
    r"|WARNING: (?:CPU: \d+ PID: \d+ |\S+:\d+ )?at (?:\S+:\d+ )?|Function entered at \[<)"
    r"(?:(?P<symbol>[\w.]+)\+0x|(?:\+?0x)?(?P<address>[0-9a-f]{8,16})\b)"
)
_MODULE_FRAME = re.compile(r"([\w.]+)\+0x([0-9a-f]+)/0x[0-9a-f]+ \[(\w+)")


class ModuleFrame(NamedTuple):
    """A backtrace frame inside a loadable module."""

    module: str
    function: str
    offset: int


@dataclass
class Sign:
    """A sign that a boot failed, such as an oops, a failed check or a hang."""

    kind: str
    headline: str  # the same from one link to the next: no addresses, no counters
    detail: str = ""
    # Addresses, or names where the kernel has kallsyms.
    frames: list[int | str | ModuleFrame] = field(default_factory=list)


def normalize(line: str) -> str:
    """Strip a complaint of the addresses and numbers that vary from one link or boot to the next."""
    line = re.sub(r"CPU: \d+ PID: \d+ |, CPU#\d+: .*|\[#\d+\].*|\[verbose debug.*|Try passing.*", "", line)
    line = re.sub(r"[\w.]*\+0x[0-9a-f]+(/0x[0-9a-f]+)?( \[\w+\])?", "", line)  # the title names the function
    line = re.sub(r"\b(0x[0-9a-f]+|[0-9a-f]{8,})\b|\b\d+\b", "", line)
    line = re.sub(r"\s+", " ", line).strip(" :,.=-/")
    return re.sub(r"(:? at( virtual address)?|,? (for )?address| exitcode)$", "", line).strip(" :,")[:100]


class Console:
    """Parses a guest's console, and keeps its checks, its module loads and its first sign of failure.

    With no `baseline`, this boot is the baseline's: complaints are noted, and only a panic fails.
    """

    def __init__(self, success: str, baseline: Reference | None, command_line: str = "") -> None:
        self._success = re.compile(success)
        self._baseline, self._command_line = baseline, command_line
        self._expected = set(baseline.passed if baseline else ())
        self.complaints: Counter[str] = Counter()
        self.passed: list[str] = []
        self.checks: list[str] = []  # the built-in workload's checks that reported, passed or not
        self.loads: list[Load] = []
        self.has_started = False
        self._lines: list[str] = []
        self._unfinished = b""
        self._interrupted = ""
        self._suite = ""
        self._report_lines = 0
        self.raw = bytearray()
        self.stage = ""  # the last check that reported
        self.sign: Sign | None = None
        self.finished = False

    @property
    def text(self) -> str:
        return "\n".join([*self._lines, printable(self._unfinished.decode(errors="replace"))])

    @property
    def size(self) -> int:
        return len(self.raw)

    def feed(self, chunk: bytes) -> None:
        self.raw += chunk
        *lines, rest = (self._unfinished + chunk).split(b"\n")
        self._unfinished = rest[-MAX_LINE:]
        for raw in lines:
            if not self.finished:
                self._read_line(printable(raw[-MAX_LINE:].decode(errors="replace")))
        # A user's success pattern may be a prompt, which ends no line.
        prompt = self._unfinished.decode(errors="replace")
        if not self.sign and not _TIMESTAMP.search(prompt) and self._is_success(prompt):
            self._finish()

    def _read_line(self, line: str) -> None:
        """Take in one line of the console, and rejoin user-space output that printk interrupted."""
        # printk cuts into whatever user space is writing. Its timestamp shows where.
        stamp = _TIMESTAMP.search(line)
        if stamp:
            self._interrupted = (self._interrupted + line[: stamp.start()])[-MAX_LINE:]
            line = line[stamp.end() :]
        else:
            line, self._interrupted = self._interrupted + line, ""
        self._lines.append(line)
        if not self.sign and not (stamp and line.strip() in self._command_line.split()):  # init's arguments
            self._look_for_signs(line)
        if self.sign and not self.finished:
            self._read_report(line, self.sign)

    def _look_for_signs(self, line: str) -> None:
        self.has_started |= line.rstrip().endswith(START_MARKER)
        if check := _CHECK.search(line):
            self.checks.append(check["name"])
            self._record_check(check["name"], check["result"] == "ok", check["detail"] or "")
        elif load := _LOADING.search(line):
            self.loads.append(Load(load[1], int(load[2], 16)))
        elif self.loads and (section := _LOADED.search(line)):
            self.loads[-1].sections[section[1]] = int(section[2], 16)
        elif suite := _SUITE.match(line):
            self._suite = suite[1]
        elif case := _KUNIT_CASE.match(line):
            self._record_check(f"{self._suite}.{case['name'].strip()}", case["result"] == "ok", "")
        elif (complaint := _CRASH.search(line) or _WARNING.search(line)) and not _USER_TRAP.search(line):
            headline = normalize(line[complaint.start() :])
            key = f"{self.stage}: {headline}"
            self.complaints[key] += 1
            if self._is_unusual(key, headline) or complaint[0].startswith("Kernel panic"):
                self.sign = Sign("crash" if complaint.re is _CRASH else "warning", headline, line)
        elif self._is_success(line):
            self._finish()

    def _is_unusual(self, key: str, headline: str) -> bool:
        """Say whether a complaint goes beyond those that the baseline made."""
        if self._baseline and self._baseline.only_stage:  # with checks left out, it may follow any check
            return not any(known.endswith(f": {headline}") for known in self._baseline.complaints)
        return self._baseline is not None and self.complaints[key] > self._baseline.complaints.get(key, 0)

    def _is_success(self, line: str) -> bool:
        """Say whether a line has the success pattern, and is not the kernel's echo of its command line."""
        is_echo = "command line" in line.lower() or (self._command_line and self._command_line in line)
        return not is_echo and bool(self._success.search(line))

    def _record_check(self, name: str, ok: bool, detail: str) -> None:
        self.stage = name
        if ok:
            self.passed.append(name)
        elif name in self._expected:
            self.sign, self.finished = Sign("wrong-result", f"check {name} failed", detail), True

    def _finish(self) -> None:
        """End the boot at the success line. It fails if a check that the baseline passed never reported."""
        if not self.finished and (missing := self._expected.difference(self.passed)):
            self.sign = Sign("wrong-result", f"check {min(missing)} never reported")
        self.finished = True

    def _read_report(self, line: str, sign: Sign) -> None:
        """Take in one line of a crash or warning report: collect its frame, and notice the report's end."""
        if (frame := _FRAME.match(line)) and (named := _MODULE_FRAME.search(line)):
            sign.frames.append(ModuleFrame(named[3], named[1], int(named[2], 16)))
        elif frame:
            sign.frames.append(frame["symbol"] or int(frame["address"], 16))
        self._report_lines += 1
        # Some warnings are one line long, and must not be given the backtrace of a later crash.
        is_over = _REPORT_END.search(line) or (sign.kind == "warning" and _CRASH.search(line))
        self.finished = bool(is_over) or self._report_lines > MAX_REPORT_LINES
