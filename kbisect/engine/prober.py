"""Gives the verdict for each probe, from the cache where it can, and counts the probes."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from kbisect.base.errors import Undecided
from kbisect.base.files import digest, load, store
from kbisect.base.pool import Pool
from kbisect.engine.probe import FULL, OWN_BUILD, Probe, Runner
from kbisect.model.protocols import Effort
from kbisect.model.verdict import Verdict


class Prober:
    """Runs probes in parallel, and caches and counts their verdicts.

    `repeats` is how often a judge that can be flaky is asked, where a result rests on its answer.
    """

    def __init__(
        self, runner: Runner, pool: Pool, *, repeats: int, use_cache: bool, log: Callable[[str], None]
    ) -> None:
        self._runner, self._pool = runner, pool
        self.uses_cache, self._log = use_cache, log
        self.key = runner.key
        self.builders = list(runner.references)
        self.efforts = runner.judge.efforts
        self.is_deterministic = runner.judge.is_deterministic
        self.repeats = 1 if self.is_deterministic else repeats
        checks = [set(reference.passed) for reference in runner.references.values()]
        self.checks = set().union(*checks)  # those that count, as the baseline passes them
        self.stages = max((reference.stages for reference in runner.references.values()), key=len)  # in order
        # A faster builder may leave out something that a check needs.
        self.own_build_checks_more = not checks[-1] <= checks[0]
        self.prefers_one_probe = any(reference.prefers_one_probe for reference in runner.references.values())
        self.counts: Counter[str] = Counter()  # "probes", "extra_probes" and "cached_probes"
        self._this_run: dict[str, Verdict] = {}
        self._refusals: set[str] = set()  # signatures of refusals that a second try and a control confirmed
        self._lock = threading.Lock()

    def builder_for(self, probe: Probe) -> str:
        return self._runner.builder_for(probe).name

    def verdict(self, probe: Probe, *, extra: bool = False) -> Verdict:
        return self.verdicts([probe], extra=extra)[0]

    def verdicts(self, probes: Sequence[Probe], *, extra: bool = False) -> list[Verdict]:
        """Give each probe's verdict, running the uncached ones in parallel.

        `extra` counts them as probes that the search did not ask for.
        """
        known = {index: verdict for index, probe in enumerate(probes) if (verdict := self._recall(probe))}
        missing = [index for index in range(len(probes)) if index not in known]
        with self._lock:
            self.counts.update(
                {"extra_probes" if extra else "probes": len(missing), "cached_probes": len(known)}
            )
        for place, verdict in self._pool.each(self._runner.run, [probes[index] for index in missing]):
            probe = probes[missing[place]]
            known[missing[place]] = verdict = self._recheck_refusal(probe, verdict)
            self._remember(probe, verdict)
            builder = self.builder_for(probe)
            way = f" through {builder}" if builder != self.builders[0] else ""
            way += f", only {probe.stage}" if probe.stage else "" if probe.judged else ", only the link"
            units = " ".join(probe.mix) if len(probe.mix) <= 4 else f"{len(probe.mix)} units"
            self._log(f"probe{way}: {units}: {verdict.kind} {verdict.title}")
        return [known[index] for index in range(len(probes))]

    def _recheck_refusal(self, probe: Probe, verdict: Verdict) -> Verdict:
        """Give the verdict, or that of a second try if a tool refused the mix with a new error.

        A tool may refuse a mix because of the machine, with a message that kbisect does not recognize.
        """
        if not verdict.refused or verdict.signature in self._refusals:
            return verdict
        again = self._uncached(self._runner.rerun, probe, counts_as=2)  # the control and the second try
        if again.refused:
            if again.signature != verdict.signature and "link" in (again.kind, verdict.kind):
                raise Undecided(
                    f"one mix gave two errors ({verdict.title}; {again.title}); check the machine"
                )
            self._refusals.add(again.signature)
        return again

    def require_control(self, probe: Probe) -> None:
        """Raise unless the oracle's objects still pass. A failure counts only if they do.

        A test can start to fail for good, as when a crash leaves its lock file. A deterministic judge, such
        as a boot, keeps no state and needs no control.
        """
        if not self.is_deterministic:
            self._uncached(self._runner.control, probe)

    def changed_output(self, probe: Probe) -> str:
        """Say how a passing mix's output differs, if it does so twice and the oracle's then does not."""
        change = self.verdict(probe, extra=True).program.changed_output
        is_real = (
            change
            and self._uncached(self._runner.run, probe).program.changed_output
            and not self._uncached(self._runner.control, probe).program.changed_output
        )
        return change if is_real else ""

    def _uncached(self, run: Callable[[Probe], Verdict], probe: Probe, *, counts_as: int = 1) -> Verdict:
        with self._lock:
            self.counts["extra_probes"] += counts_as
        return self._pool.map(run, [probe])[0]

    def place(self, builder: str) -> int:
        """Give the index of the builder with this name. An unknown name means the subject's own build."""
        return self.builders.index(builder) if builder in self.builders else OWN_BUILD

    def _key(self, probe: Probe, effort: Effort) -> str:
        how = (probe.judged, probe.stage, effort, probe.trials, probe.count)
        return digest(self.key, probe.mix, self.builder_for(probe), how)

    def _cache_path(self, key: str, effort: Effort) -> Path:
        # Running out of a lesser effort is no verdict. It is kept apart, only to steer a resumed search.
        return self._runner.cache.path("verdicts" if effort == self.efforts[FULL] else "notes", key)

    def _recall(self, probe: Probe) -> Verdict | None:
        """Give a cached verdict, preferring one at full effort to one at the probe's own effort."""
        for effort in dict.fromkeys((self.efforts[FULL], self.efforts[probe.effort])):
            key = self._key(probe, effort)
            verdict = self._this_run.get(key)
            if not verdict and self.uses_cache and self.is_deterministic:
                verdict = load(self._cache_path(key, effort), Verdict)
            if verdict:
                return verdict
        return None

    def _remember(self, probe: Probe, verdict: Verdict) -> None:
        """Cache a verdict. Only a hang depends on the effort, so any other is kept as at full effort."""
        effort = self.efforts[probe.effort if verdict.kind == "hang" else FULL]
        key = self._key(probe, effort)
        self._this_run[key] = verdict
        if self.is_deterministic:
            store(self._cache_path(key, effort), verdict)
