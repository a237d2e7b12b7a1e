"""Finds expressions whose value may depend on an order of evaluation that C leaves open.

GCC and Clang often choose the same order, and no sanitizer notices. A third compiler may choose another.
"""

from itertools import permutations

from tree_sitter import Node

from kbisect.reduce.tree import Tree, descendants, without_parentheses

_UNORDERED = ("binary_expression", "assignment_expression", "subscript_expression", "initializer_list")
_PURE = ("__builtin_expect", "__builtin_constant_p", "__builtin_choose_expr")


def open_orders(text: str) -> int:
    """Count the expressions that have a call in one operand, and in another a call or a read of memory."""
    tree = Tree(text)
    addresses = (one for one in tree.all("pointer_expression") if tree[one.children[0]] == "&")
    shared = {name for name, _, _ in tree.declared_variables}
    shared |= {
        tree[name] for one in addresses for name in descendants(one, "identifier") if "->" not in tree[one]
    }

    def calls(node: Node) -> bool:
        return any(tree[one.named_children[0]] not in _PURE for one in descendants(node, "call_expression"))

    def reads(node: Node) -> bool:
        return any(
            one.type == "subscript_expression"
            or (one.type == "identifier" and tree[one] in shared)
            or tree[one.child_by_field_name("operator")]
            == {"pointer_expression": "*", "field_expression": "->"}.get(one.type)
            for one in descendants(node)
        )

    def operands(node: Node) -> list[Node]:
        operator = tree[node.child_by_field_name("operator")]
        if node.type == "call_expression":
            return [node.named_children[0], *node.named_children[-1].named_children]
        if operator == "=":  # the store comes last, and only its address is worked out before
            return [*without_parentheses(node.named_children[0]).named_children, node.named_children[1]]
        return [] if operator in ("&&", "||") else node.named_children

    return sum(
        any(calls(one) and (calls(other) or reads(other)) for one, other in permutations(operands(node), 2))
        for node in tree.all(*_UNORDERED, "call_expression")
        if calls(node)
    )
