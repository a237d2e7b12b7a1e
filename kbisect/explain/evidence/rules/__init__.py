"""Holds the rules that join findings into causes. To add one, write its file here and list it below.

Findings whose evidence has the same key are one cause, and two bugs under one cause would hide one of them.
So a shared symptom or cure is not enough: a rule needs something in the candidate's code that the failure
comes from.
"""

from importlib import import_module

from kbisect.explain.evidence.experiment import Experiment
from kbisect.model.finding import Evidence

# These run before a finding is published, and the first that gives evidence wins. Cheap ones come first.
OBJECT_RULES = [
    "large_frames",
    "illegal_instruction",
    "patch_sites",
    "weak_calls",
    "struct_layout",
]
# These run once a finding has been narrowed to its functions, and all of their evidence counts.
NARROWING_RULES = [
    "same_code",
]
LAYOUT = "layout "  # starts the key of struct_layout's evidence


def is_hidden_from_emulator(evidence: Evidence) -> bool:
    """Say whether an object rule's bug leaves a function right on made-up inputs, as a large frame does."""
    return not evidence.key.startswith(LAYOUT)


def evidence_from_objects(experiment: Experiment) -> Evidence | None:
    return next(filter(None, (_apply(name, experiment) for name in OBJECT_RULES)), None)


def evidence_from_narrowing(experiment: Experiment) -> list[Evidence]:
    is_exact = experiment.narrowing and experiment.narrowing.is_exact
    return list(filter(None, (_apply(name, experiment) for name in NARROWING_RULES if is_exact)))


def _apply(name: str, experiment: Experiment) -> Evidence | None:
    """Call the `find` of a rule's file. The file is imported on first use, as libclang is slow to load."""
    found: Evidence | None = import_module(f"{__name__}.{name}").find(experiment)
    return found
