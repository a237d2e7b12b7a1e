"""Decides what to do with one call of the wrapper."""

import marshal
import os

from .arguments import Arguments
from .files import read, write
from .serve import link, serve


def main(home: str, *words: str) -> int:
    """Record or serve a compile, copy a build tool, link a product, or else run the oracle unchanged."""
    plan, arguments = marshal.loads(read(f"{home}/plan")), Arguments([*words])
    oracle, calls = [*plan["oracle"], *words], arguments.calls()
    if "records" not in plan:
        from .record import compile_and_record

        return compile_and_record([*plan["oracle"]], [*words], calls, home)
    if calls:
        return serve(oracle, calls, len(calls) < len(arguments.inputs), plan, home)
    output = arguments.output or "a.out"
    product = os.path.abspath(output).removeprefix(f"{home}/tree/") if arguments.makes_code else ""
    if product in plan["tools"]:
        write(output, read(plan["tools"][product]), 0o777)
        return 0
    if product in plan["products"]:
        return link([*oracle, *plan["link_flags"]], home)
    return os.execvp(oracle[0], oracle)
