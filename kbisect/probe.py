"""Mix -> verdict, cached and counted."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from kbisect.files import digest, load, store
from kbisect.guest.budget import FULL
from kbisect.guest.user_test import UserTest
from kbisect.pool import Pool
from kbisect.rig import Mix, Probe, Rig
from kbisect.verdict import Verdict


class Prober:
    def __init__(self, rig: Rig, pool: Pool, use_cache: bool, log: Callable[[str], None]) -> None:
        self.rig, self.pool, self._use_cache, self._log = rig, pool, use_cache, log
        self.counts: Counter[str] = Counter()  # "probes", "extra_probes" and "cached_probes"
        self._this_run: dict[str, Verdict] = {}
        self._lock = threading.Lock()

    @property
    def is_user_test(self) -> bool:
        return isinstance(self.rig.judge, UserTest)

    def needs_kbuild(self, mix: Mix) -> bool:
        units = self.rig.baseline.units
        return False not in self.rig.references or not all(units[unit].short_link for unit in mix)

    def verdict(self, probe: Probe, *, extra: bool = False) -> Verdict:
        return self.verdicts([probe], extra=extra)[0]

    def verdicts(self, probes: Sequence[Probe], *, extra: bool = False) -> list[Verdict]:
        """In parallel. `extra` probes are those that the search did not ask for."""
        probes = [replace(probe, kbuild=probe.kbuild or self.needs_kbuild(probe.mix)) for probe in probes]
        known = {index: verdict for index, probe in enumerate(probes) if (verdict := self._recall(probe))}
        missing = [index for index in range(len(probes)) if index not in known]
        with self._lock:
            self.counts.update(
                {"extra_probes" if extra else "probes": len(missing), "cached_probes": len(known)}
            )
        for place, verdict in self.pool.each(self.rig.run, [probes[index] for index in missing]):
            probe = probes[missing[place]]
            known[missing[place]] = verdict
            self._remember(probe, verdict)
            units = " ".join(probe.mix) if len(probe.mix) <= 4 else f"{len(probe.mix)} units"
            self._log(f"probe{' through Kbuild' * probe.kbuild}: {units}: {verdict.kind} {verdict.title}")
        return [known[index] for index in range(len(probes))]

    def _key(self, probe: Probe, budget: int) -> str:
        return digest(self.rig.key, probe.mix, probe.kbuild, probe.boot, budget, probe.trials, probe.count)

    def _home(self, key: str, budget: int) -> Path:
        # Running out of a provisional budget is no verdict. It is kept apart, only to steer a resumed search.
        return self.rig.cache.path("verdicts" if budget == FULL else "notes", key)

    def _recall(self, probe: Probe) -> Verdict | None:
        for budget in dict.fromkeys((FULL, probe.budget)):
            key = self._key(probe, budget)
            verdict = self._this_run.get(key)
            if not verdict and self._use_cache and not self.is_user_test:
                verdict = load(self._home(key, budget), Verdict)
            if verdict:
                return verdict
        return None

    def _remember(self, probe: Probe, verdict: Verdict) -> None:
        budget = probe.budget if verdict.kind == "hang" else FULL
        key = self._key(probe, budget)
        self._this_run[key] = verdict
        if not self.is_user_test:
            store(self._home(key, budget), verdict)
