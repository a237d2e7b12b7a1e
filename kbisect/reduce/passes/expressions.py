"""Holds the passes that make expressions smaller."""

from collections.abc import Iterator

from tree_sitter import Node

from kbisect.reduce.tokens import Edit, Splice
from kbisect.reduce.tree import Tree, has_effects, without_parentheses

_ATOMS = ("identifier", "number_literal", "char_literal", "string_literal", "parenthesized_expression")
_POSTFIX = ("call_expression", "field_expression", "subscript_expression")
_UNARY = ("unary_expression", "pointer_expression", "cast_expression", "sizeof_expression")
_TAKE_ANY = ("argument_list", "return_statement", "expression_statement", "init_declarator")
_OPERANDS = {
    "binary_expression": ("left", "right"),
    "comma_expression": ("right", "left"),
    "conditional_expression": ("alternative", "consequence", "condition"),
    "assignment_expression": ("right",),
    "cast_expression": ("value",),
    "unary_expression": ("argument",),
    "update_expression": ("argument",),
}
LONG_TEXT = 12


def drop_plain_parentheses(tree: Tree) -> Iterator[list[Edit]]:
    """Drop the parentheses that precedence makes needless."""
    edits: list[Edit] = []
    for node in tree.all("parenthesized_expression"):
        inner, owner = node.named_children[0], node.parent
        assert owner
        is_a_condition = owner.type.endswith("_statement") and owner.type not in _TAKE_ANY
        if inner.type in ("compound_statement", "comma_expression") or is_a_condition:
            continue
        # Without the typedefs, the grammar can take a cast for a name in parentheses.
        is_a_type = any(one.type == "type_definition" for one in tree.declarations_of(tree[inner]))
        is_assigned = owner.type == "assignment_expression" and owner.children[-1] == node
        is_free = owner.type in _TAKE_ANY or is_assigned or owner.child_by_field_name("index") == node
        binds_enough = inner.type in _UNARY and owner.type not in (*_POSTFIX, "update_expression")
        if not is_a_type and (is_free or binds_enough or inner.type in _ATOMS + _POSTFIX):
            edits.append(
                (Splice(node.start_byte, node.start_byte + 1), Splice(node.end_byte - 1, node.end_byte))
            )
    yield edits


def drop_addresses(tree: Tree) -> Iterator[list[Edit]]:
    """Turn `(&a)->b` into `a.b`, and `*&a` into `a`. Macros leave many of these."""
    edits: list[Edit] = []
    for node in tree.all("field_expression", "pointer_expression"):
        operator, inner = node.child_by_field_name("operator"), without_parentheses(node.named_children[0])
        is_an_address = inner.type == "pointer_expression" and tree[inner.children[0]] == "&"
        if operator and tree[operator] in ("->", "*") and is_an_address:
            dot = Splice(operator.start_byte, operator.end_byte, "." * (tree[operator] == "->"))
            edits.append((Splice(inner.start_byte, inner.start_byte + 1), dot))
    yield edits


def simplify(tree: Tree) -> Iterator[list[Edit]]:
    """Put a part or a constant in the place of each expression. The largest go first."""
    kinds = (*_OPERANDS, *_POSTFIX, *_UNARY, "generic_expression", "concatenated_string", *_ATOMS[3:])
    for node in sorted(tree.all(*kinds), key=lambda node: node.start_byte - node.end_byte):
        assert node.parent
        is_stored_to = node.parent.type == "assignment_expression" and node.parent.children[0] == node
        for constant in () if is_stored_to else _constants(tree, node):
            yield [tree.replacing(node, constant)]
        is_a_statement = node.parent.type == "expression_statement"
        for part in (part for part in _parts(node) if has_effects(part) or not is_a_statement):
            yield [tree.keeping(node, part)]


def _constants(tree: Tree, node: Node) -> tuple[str, ...]:
    assert node.parent
    if node.type in ("string_literal", "concatenated_string"):
        is_whole = node.parent.type != "concatenated_string"
        return ('"text"',) if is_whole and len(tree[node]) > LONG_TEXT else ()
    if node.type == "sizeof_expression":
        return "8", "1"
    is_a_block = node.named_children[0].type == "compound_statement"
    if node.parent.type == "expression_statement" or (
        node.type == "parenthesized_expression" and not is_a_block
    ):
        return ()
    is_dereferenced = (
        node.parent.type in (*_POSTFIX, "pointer_expression") and node.parent.named_children[0] == node
    )
    return () if is_dereferenced else ("0",)


def _parts(node: Node) -> list[Node]:
    """Give the parts of an expression that may stand in its place."""
    if node.type == "call_expression":
        return [one for one in node.named_children[-1].named_children[:3] if one.type != "number_literal"]
    if node.type == "generic_expression":
        return node.named_children[::-2]
    if node.type == "pointer_expression":  # as in *(volatile int *)&x, which becomes x
        inner = without_parentheses(node.named_children[0])
        while inner.type == "cast_expression":
            inner = without_parentheses(inner.named_children[-1])
        return inner.named_children if inner.type == "pointer_expression" else []
    parts = filter(None, map(node.child_by_field_name, _OPERANDS.get(node.type, ())))
    return [part for part in parts if part.type != "number_literal" or node.type != "binary_expression"]
