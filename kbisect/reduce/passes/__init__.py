"""Lists the passes in the order in which they are tried. Each proposes edits, and none needs to be right.

An edit may change what the code means, since the test judges it. But no pass takes the first value from a
local variable: a test cannot always tell that an unset one is read.
"""

from functools import partial

from kbisect.reduce.passes import declarations, expressions, functions, statements, types
from kbisect.reduce.reducer import Pass


def all_passes(triple: str) -> list[Pass]:
    """Give the passes for C that is written for this target."""
    cleaning = (statements.drop_unused, types.drop_unused_members)
    return [
        types.drop_unused_members,
        statements.drop_own,
        functions.drop_bodies,
        partial(types.resolve_typeof, triple=triple),
        *cleaning,
        types.resolve_typedefs,
        statements.drop,
        *cleaning,
        declarations.drop_attributes,
        declarations.drop_qualifiers,
        functions.inline,
        statements.unwrap,
        expressions.drop_addresses,
        expressions.drop_plain_parentheses,
        functions.make_parameters,
        *cleaning,
        expressions.simplify,
        statements.substitute_variables,
        functions.drop_parameters,
        types.unwrap_members,
        declarations.drop_elements,
        declarations.drop_items,
    ]
