"""Rule: the very same code, with the same data, fails in the same way. A header can put it in many units."""

from kbisect.base.files import digest
from kbisect.base.text import some
from kbisect.binary.disassembly import has_code_for_all
from kbisect.explain.evidence.experiment import Experiment
from kbisect.model.finding import Evidence


def find(experiment: Experiment) -> Evidence | None:
    case, narrowing = experiment.case, experiment.narrowing
    assert narrowing
    functions = narrowing.functions
    shapes = {unit: experiment.examiner.shapes(case.mix[unit], names) for unit, names in functions.items()}
    if not has_code_for_all(shapes, functions):
        return None
    key = digest(case.finding.arch, case.seen.symptom, list(shapes.values()))[:16]
    return Evidence(f"code {key}", f"this very code for {some(narrowing.names, 3)} fails, and in this way")
