"""Rule: one function of a file that is built twice fails in the same way, though its two objects differ."""

from kbisect.base.files import digest
from kbisect.base.text import some
from kbisect.explain.evidence.experiment import Experiment
from kbisect.model.finding import Evidence


def find(experiment: Experiment) -> Evidence | None:
    case, narrowing, units = experiment.case, experiment.narrowing, experiment.examiner.subject.units
    assert narrowing
    places = sorted((units[unit].source, sorted(names)) for unit, names in narrowing.functions.items())
    sources = {source for source, _ in places}
    if sum(unit.source in sources for unit in units.values()) == len(places):
        return None
    key = digest(case.finding.arch, case.seen.symptom, places)[:16]
    where = f"{some(narrowing.names, 3)} of {some(sorted(sources), 2)}"
    return Evidence(f"function {key}", f"{where} fails in this way, and the file is built more than once")
