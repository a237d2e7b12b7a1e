"""Runs one probe from end to end: builds a mix, judges it, and gives the verdict.

This code runs on cluster workers too.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from kbisect.base.cache import RULES_VERSION, Cache
from kbisect.base.errors import BaselineFails, Undecided
from kbisect.base.files import digest, load, store
from kbisect.base.pool import Pool
from kbisect.base.process import one_slot
from kbisect.base.text import printable
from kbisect.compiler.messages import link_errors
from kbisect.engine.weights import link_suspects
from kbisect.model.artifact import Artifact, BuildFailure
from kbisect.model.protocols import Builder, Judge, Subject
from kbisect.model.unit import Mix
from kbisect.model.verdict import KEPT_OUTPUT, Function, Reference, Verdict

# Indexes into the list of builders, and into the list of efforts.
FASTEST, OWN_BUILD = 0, -1
LEAST, FULL = 0, -1

_LEFT_BEHIND = "remove what a failed test left behind, and have it keep its files in $TMPDIR"


@dataclass(frozen=True)
class Probe:
    """A mix, with how to build it and how to judge it."""

    mix: Mix
    builder: int = FASTEST  # a mix that this one cannot take goes to the next that can
    effort: int = FULL
    judged: bool = True  # if not, being built is a pass
    stage: str = ""  # if set, the judge does only this part of its work, so a pass clears no unit
    # For a judge that can be flaky: how often to ask it, and whether to go on after a failure, to get a rate.
    trials: int = 1
    count: bool = False


@dataclass(frozen=True)
class Runner:
    """Builds and judges probes for one subject. It caches no verdicts; the Prober does that."""

    subject: Subject
    judge: Judge[Any]
    cache: Cache
    references: Mapping[str, Reference]  # for each builder whose baseline passes, fastest first

    @property
    def key(self) -> str:
        """A digest of all that a verdict depends on, besides the probe."""
        return _key(self.subject, self.judge)

    @property
    def functions(self) -> list[Function]:
        """The baseline's functions; empty if no builder gives a link map."""
        return next((found.functions for found in self.references.values() if found.functions), [])

    def builder_for(self, probe: Probe) -> Builder:
        """Give the fastest builder that can take the mix, and is no faster than the probe asks for."""
        allowed = list(self.references)[probe.builder :]
        return next(builder for builder in self.subject.builders(probe.mix) if builder.name in allowed)

    def reference_for(self, probe: Probe) -> Reference:
        return self.references[self.builder_for(probe).name]

    @contextmanager
    def built(self, probe: Probe) -> Iterator[Artifact | BuildFailure]:
        with built_by(self.builder_for(probe), probe.mix, self.cache) as built:
            yield built

    def run(self, probe: Probe) -> Verdict:
        with one_slot(), self.built(probe) as built:
            if isinstance(built, BuildFailure):
                return self._refused(built, probe.mix)
            if not probe.judged:
                return Verdict(kind="pass")
            return self._judged(built, probe, self.reference_for(probe))

    def rerun(self, probe: Probe) -> Verdict:
        """Run a probe again after a tool refused its mix. Its control runs first, and raises if it fails."""
        self.control(probe)
        return self.run(probe)

    def control(self, probe: Probe) -> Verdict:
        """Run the probe with only the oracle's object for one of its units, and raise if that fails too."""
        control = self.subject.oracle_objects(list(probe.mix)[:1])
        builder = list(self.references).index(self.builder_for(probe).name)
        verdict = self.run(replace(probe, mix=control, builder=builder, effort=FULL, trials=1))
        if verdict.failed:
            cure = "run `kbisect doctor`" if verdict.kind == "link" else _LEFT_BEHIND
            raise Undecided(f"the oracle's objects now fail too: {verdict.title}; {cure}")
        return verdict

    def _refused(self, failure: BuildFailure, mix: Mix) -> Verdict:
        """Give the verdict for a mix that did not link."""
        error, *others = link_errors(failure.output)
        return Verdict(
            kind="link",
            signature=error.message,
            title=error.text,
            output=printable(failure.output[:KEPT_OUTPUT]),
            errors={other.message: other.text for other in (*others[::-1], error)},
            refused=True,
            suspects=link_suspects(failure.output, mix, self.functions),
        )

    def _judged(self, artifact: Artifact, probe: Probe, reference: Reference) -> Verdict:
        """Judge a built mix, over several trials if the judge can be flaky."""
        judge, failures = self.judge, []
        if probe.stage:
            reference = reference.for_stage(probe.stage)
        for trials in range(1, probe.trials + 1):
            verdict = judge.compare(
                judge.observe(artifact, judge.efforts[probe.effort], reference), reference
            )
            if judge.is_deterministic or verdict.refused:
                return verdict
            if verdict.kind == "skip":
                return verdict.but(trials=trials)
            if verdict.failed:
                failures.append(verdict)
                if not probe.count:
                    break
        return (failures[-1] if failures else verdict).but(failures=len(failures), trials=trials)


@contextmanager
def built_by(builder: Builder, mix: Mix, cache: Cache) -> Iterator[Artifact | BuildFailure]:
    """Build a mix in a scratch folder, and release the artifact when the block ends."""
    with cache.scratch() as scratch:
        built = builder.build(mix, scratch)
        try:
            yield built
        finally:
            if isinstance(built, Artifact):
                built.release()


def verified_runner(subject: Subject, judge: Judge[Any], cache: Cache, jobs: int) -> Runner:
    """Test the baseline through each builder, and give a Runner that uses those through which it passes.

    Raises BaselineFails if it fails through the subject's own build.
    """
    if not judge.is_deterministic:  # one at a time: two tests that clash would look like a bad baseline
        return Runner(subject, judge, cache, _references(subject, judge, cache, Pool(1)))
    key = _key(subject, judge)
    path = cache.path("verdicts", digest(key, "references"))
    references = load(path, dict[str, Reference])
    if not references:
        with cache.lock(key, "test of the baseline"):
            references = load(path, dict[str, Reference]) or _references(subject, judge, cache, Pool(jobs))
            store(path, references)
    return Runner(subject, judge, cache, references)


def _references(subject: Subject, judge: Judge[Any], cache: Cache, pool: Pool) -> dict[str, Reference]:
    """Give what the judge learns from the baseline, for each builder through which it passes."""
    builders = subject.builders(())
    with built_by(builders[-1], {}, cache) as built:
        state = "" if isinstance(built, BuildFailure) else judge.survey(built)

    def learn(builder: Builder) -> Reference | BaselineFails:
        with built_by(builder, {}, cache) as built:
            if isinstance(built, BuildFailure):
                error = link_errors(built.output)[0]
                return BaselineFails(f"{builder.name} refuses the baseline: {error.text}")
            try:
                return judge.learn(built, state)
            except BaselineFails as failure:
                return failure

    learnt = dict(zip((builder.name for builder in builders), pool.map(learn, builders), strict=True))
    if isinstance(own := learnt[builders[-1].name], BaselineFails):
        raise own
    return {name: found for name, found in learnt.items() if isinstance(found, Reference)}


def _key(subject: Subject, judge: Judge[Any]) -> str:
    return digest(RULES_VERSION, subject.key, judge.key)
