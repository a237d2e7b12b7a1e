"""Compares the functions of one unit, inside a worker."""

import os
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from kbisect.base.text import one_line
from kbisect.binary.splice import CannotSplit
from kbisect.compiler.references import ReferenceBuilder
from kbisect.compiler.twin import standalone_command, standalone_names
from kbisect.emulate.comparison import Comparison
from kbisect.emulate.errors import CannotCompare
from kbisect.emulate.image import read_object
from kbisect.explain.compare.messages import Reply, Request, RuntimeFor
from kbisect.model.difference import Compared


def replies_to(request: Request, runtime_for: RuntimeFor) -> Iterator[Reply]:
    """Yield an empty reply once the unit is loaded, and then one for each function in turn."""
    cache = request.candidate.cache
    path = cache.object_path(request.content)
    with cache.scratch() as scratch:
        try:
            references = references_for(request, scratch)
            standalone = partial(_standalone, request, references) if request.recompiler else None
            runtime = runtime_for(request.candidate, request.command.flags)
            comparison = Comparison(runtime, path, references, standalone, cache)
            comparison.prepare(request.functions)
        except (CannotCompare, CannotSplit) as error:
            yield from (Reply(Compared(name, why_not=one_line(str(error)))) for name in request.functions)
            return
        with closing(comparison):
            yield Reply()
            for name in request.functions:
                compare = comparison.compare_suspect if request.are_suspects else comparison.compare
                yield Reply(_with_source(compare(name, request.plan), request))


def references_for(request: Request, folder: Path) -> ReferenceBuilder:
    """Give the builder of a request's references. `folder` is for scratch."""
    source = read_object(request.candidate.cache.object_path(request.content))
    if source.header[4] * 4 != request.candidate.arch.emulator.word:
        raise CannotCompare("it is built for another mode of the CPU")
    # With the oracle's names too, most candidates get the same references, which are cached.
    oracle = read_object(request.command.oracle_object)
    names = {*request.functions, *standalone_names(source), *standalone_names(oracle)}
    return ReferenceBuilder(request.candidate, request.command, names, folder, request.references_key)


def _standalone(request: Request, references: ReferenceBuilder) -> Path:
    """Have the candidate compile the unit so that its statics may be used from outside."""
    assert request.recompiler
    command = standalone_command(request.command, references.kept_names, references.folder, may_inline=True)
    compiled = request.recompiler.compile(command)
    if not compiled.object:
        raise CannotCompare("the candidate does not compile it with its statics kept whole")
    return request.candidate.cache.object_path(compiled.object)


def _with_source(compared: Compared, request: Request) -> Compared:
    """Add the text of a difference's line, and name its file as the subject does."""
    difference, command = compared.difference, request.command
    if not difference or not difference.line:
        return compared
    path = Path(os.path.normpath(command.folder / difference.file))
    lines = path.read_text(errors="replace").split("\n") if path.is_file() else []
    file = str(path).removeprefix(f"{request.source}/").removeprefix(f"{command.folder}/")
    source = one_line("".join(lines[difference.line - 1 : difference.line]))
    return replace(compared, difference=replace(difference, file=file, source=source))
