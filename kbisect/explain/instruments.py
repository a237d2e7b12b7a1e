"""All of `explain` that runs tools on real objects. The rest is policy, and is tested without them."""

from dataclasses import dataclass

from kbisect.base.cache import Cache
from kbisect.explain.examine import Examiner
from kbisect.explain.exhibits import Exhibits
from kbisect.explain.sanitize import Sanitizer
from kbisect.explain.slicing import Slicer
from kbisect.explain.split import Splitter
from kbisect.model.protocols import Subject
from kbisect.toolchain.candidate import Candidate


@dataclass(frozen=True)
class Instruments:
    exhibits: Exhibits
    examiner: Examiner
    splitter: Splitter
    slicer: Slicer
    sanitizer: Sanitizer | None = None


def instruments(
    subject: Subject, candidate: Candidate, cache: Cache, *, sanitizes: bool = False
) -> Instruments:
    parts, sanitizer = (subject, candidate, cache), Sanitizer(subject, candidate) if sanitizes else None
    return Instruments(Exhibits(*parts), Examiner(*parts), Splitter(*parts), Slicer(*parts), sanitizer)
