"""A subject, a judge and a candidate that follow a script, so that policy is tested in milliseconds.

The candidate is a JSON file of bugs. It writes each bug into the objects of the bug's units, the builders
gather the objects, and the judge reads the result. All else is the real kbisect, which never sees a bug.
"""

import json
import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from scripted_instruments import ScriptedChecker, scripted_instruments

from kbisect.base.cache import Cache
from kbisect.base.errors import BaselineFails
from kbisect.base.files import digest, write_atomically
from kbisect.compiler.candidate import Candidate
from kbisect.judge.command import script_digest
from kbisect.model.arch import architecture
from kbisect.model.artifact import Artifact, BuildFailure
from kbisect.model.finding import FLAW
from kbisect.model.sighting import Setup
from kbisect.model.unit import Command, Compiled, Diagnostic, Unit
from kbisect.model.verdict import BootDetails, ProgramDetails, Reference, Verdict
from kbisect.wiring.compilers import get_candidate
from kbisect.wiring.target import SubjectKit, TargetConfig

FAST, OWN = "the fast link", "the own build"
# Only the own build takes boot/, and nothing runs efi/.
UNITS = [*(f"fs/{letter}.o" for letter in "abcdefghijklmnopqrst"), "boot/x.o", "boot/y.o", "efi/z.o"]
_worlds = count()


def bug(kind, *letters, **more):
    """A bug in the units of these one-letter names. It shows when all of them are in the mix.

    kind     a finding's kind; "skip", where the judge cannot tell; "slow"; "oracle", for the oracle's object;
             "flaw", which only an object check sees; "output", where it passes and prints something else
    needs    so many of the units are enough
    says     its message; line: where a compile error is; stage: the step that gives it
    rate     how often a judge that is not deterministic sees it
    luck     how often a compile has it
    work     for "slow": how many times the baseline's
    builder, config    it shows only there
    alone_in   the stage that shows it when run alone, if not the one that it fails in
    unless   it does not show beside this unit
    cure     it is gone with this flag
    functions   it shows when all of these are the candidate's; with none it is in the data
    inline   those have the same code in each unit
    mark     what its objects and its trace show of its cause
    """
    return {"kind": kind, "units": [unit(letter) for letter in letters], **more}


def unit(letter):
    return next(name for name in UNITS if name.endswith(f"/{letter}.o"))


@dataclass
class World:
    """What a test can set and see from outside."""

    key: str = field(default_factory=lambda: f"world {next(_worlds)}")
    calls: list = field(default_factory=list, repr=False)
    chance: random.Random = field(default_factory=lambda: random.Random(0))
    baseline_bugs: list = field(default_factory=list)
    passes: list = field(default_factory=list)  # of a candidate that can stop after any of them
    checks: list = field(default_factory=list)  # that the baseline passes
    unloaded: list = field(default_factory=list)  # units that the test never loads
    has_a_long_test: bool = False
    hook: object = (
        None  # called before each step; it may raise, play another agent, or give what the linker says
    )

    def step(self, *call):
        self.calls.append(call)
        return self.hook(*call) if self.hook else None

    def count(self, *start):
        return sum(call[: len(start)] == start for call in self.calls)

    def once(self, step, action):
        """Does `action` just before the next step of this name."""

        def hook(name, *_):
            if name == step:
                self.hook = None
                action()

        self.hook = hook

    def checker(self, settings, arch):
        cache = Cache.open(Path(settings.cache))
        return ScriptedChecker(self, get_candidate(settings, architecture(arch), ("gcc",), cache))

    def plan(self, settings, only=()):
        cache, config = Cache.open(Path(settings.cache)), "+".join(settings.config) or "tiny"
        real = get_candidate(settings, architecture(settings.arches[0]), ("gcc",), cache)
        candidate = ScriptedCandidate(**vars(real), world=self)
        subject = ScriptedSubject(self, cache, digest(self.key, real.arch.name, config), config)
        judge = ScriptedJudge(self, str(settings.test), is_deterministic=not settings.test)
        workload = f"custom@{settings.test}" if settings.test else "built-in"
        script = script_digest(settings.test or "", Path(settings.folder))
        setup = Setup("scripted", config, workload, " ".join(real.profile.config_off), script)
        parts = SubjectKit(
            subject, judge, scripted_instruments(self, subject, cache, real), dict, lambda: None
        )
        return TargetConfig(settings, cache, setup, candidate, real.profile, lambda: parts)


@dataclass(frozen=True)
class ScriptedCandidate(Candidate):
    world: World = None

    def preprocessed_by_oracle(self, command):
        return f'# 1 "{command.folder}/{command.source}"\n'

    def compile(self, command):
        self.world.step("compile", command.unit)
        script = json.loads(Path(self.words[0]).read_text())
        bugs = [
            {"name": name, **one}
            for name, one in script.items()
            if command.unit in one["units"]
            and self.world.chance.random() < one.get("luck", 1)
            and one.get("cure") not in self.switch.add
            and one.get("config", command.flags[0]) == command.flags[0]
        ]
        for one in sorted(bugs, key=lambda one: one.get("line", 0)):
            if one["kind"] == "compile":
                says = one.get("says", f"no {one['name']}")
                error = Diagnostic(says, says, command.source, one.get("line", 0))
                return Compiled("", [error], one.get("stage", "compile"), f"error: {says}")
        if any(one["kind"] == "oracle" for one in bugs):
            bugs = "the oracle's"
        content = digest(command.unit, bugs)
        write_atomically(self.cache.object_path(content), json.dumps(bugs))
        return Compiled(content)


@dataclass(frozen=True)
class ScriptedBuilder:
    world: World
    cache: Cache
    name: str

    def build(self, mix, scratch):
        if complaint := self.world.step("build", self.name, *mix):
            return BuildFailure(complaint)
        objects = [json.loads(self.cache.object_path(content).read_text()) for content in mix.values()]
        present = [one for bugs in objects if isinstance(bugs, list) for one in bugs if one["kind"] != "flaw"]
        copies = Counter(one["name"] for one in present)
        showing = {
            one["name"]: one
            for one in (*present, *self.world.baseline_bugs)
            if copies[one["name"]] >= one.get("needs", len(one["units"]))
            and one.get("builder", self.name) == self.name
            and not ("unless" in one and unit(one["unless"]) in mix)
        }
        ordered = [showing[name] for name in sorted(showing)]
        if errors := [one for one in ordered if one["kind"] == "link"]:
            lines = (one.get("says", f"undefined reference to `{one['name']}'") for one in errors)
            return BuildFailure("".join(f"ld: {line}\n" for line in lines))
        (scratch / "image").write_text(json.dumps(ordered))
        return Artifact(mix, scratch, scratch / "image")


@dataclass(frozen=True)
class ScriptedSubject:
    world: World
    cache: Cache
    key: str
    config: str
    source: Path = Path("/source")

    @property
    def units(self):
        return _UNITS

    def builders(self, units):
        names = [FAST, OWN] if all(self.units[name].fast for name in units) else [OWN]
        return [ScriptedBuilder(self.world, self.cache, name) for name in names]

    def command(self, name):
        return Command(name, self.source, [self.config], self.units[name].source)

    def oracle_objects(self, units):
        for name in units:
            write_atomically(self.cache.object_path(self.units[name].oracle_digest), '"the oracle\'s"')
        return {name: self.units[name].oracle_digest for name in units}

    def flaws(self, name, content):
        bugs = json.loads(self.cache.object_path(content).read_text())
        messages = [FLAW + one["says"] for one in bugs if isinstance(bugs, list) and one["kind"] == "flaw"]
        return [Diagnostic(message, f"{message}: in {name}") for message in messages]


_UNITS = {
    name: Unit(name, name[:-1] + "c", digest(name, "the oracle's"), name[:4] != "boot", name[:3] != "efi")
    for name in UNITS
}


@dataclass(frozen=True)
class ScriptedJudge:
    world: World
    key: str
    is_deterministic: bool
    efforts: tuple = (3, 30)

    def survey(self, baseline):
        return ""

    def learn(self, baseline, stable_state):
        if self.compare(self.observe(baseline, self.efforts[-1], None), None).kind != "pass":
            raise BaselineFails("the baseline does not pass")
        return Reference(passed=self.world.checks, prefers_one_probe=self.world.has_a_long_test)

    def observe(self, artifact, effort, reference):
        self.world.step("observe", effort, *artifact.units)
        bugs = json.loads(artifact.image.read_text())
        if reference and reference.only_stage:
            self.world.step("glance", *artifact.units)
            bugs = [one for one in bugs if one.get("alone_in", one["name"]) == reference.only_stage]
        return (
            [one for one in bugs if self.world.chance.random() < one.get("rate", 1)],
            effort,
            artifact.units,
        )

    def compare(self, seen, reference):
        bugs, effort, units = seen
        work = sum(one["work"] for one in bugs if one["kind"] == "slow")
        boot = BootDetails(coverage={name: (1, 2) for name in units if _UNITS[name].fast})
        if work > effort:
            return Verdict(kind="hang", signature="hang", title="spins")
        if any(one["kind"] == "skip" for one in bugs):
            return Verdict(kind="skip", title="the judge could not tell")
        for one in bugs:
            if one["kind"] not in ("slow", "output"):
                says = one.get("says", f"trouble with {one['name']}")
                output = f"booting\n{says}"
                stage = one["name"] if self.is_deterministic else ""
                return Verdict(
                    kind=one["kind"],
                    signature=says,
                    title=says,
                    stage=stage,
                    output=output,
                    boot=boot,
                )
        program = ProgramDetails(
            unloaded=[name for name in units if name in self.world.unloaded],
            changed_output=next((one["says"] for one in bugs if one["kind"] == "output"), ""),
        )
        return Verdict(kind="pass", slow=work > self.efforts[0] * 0.7, boot=boot, program=program)
