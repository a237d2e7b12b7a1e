"""Holds the passes that change functions and their parameters."""

import re
from collections import Counter
from collections.abc import Iterator

from tree_sitter import Node

from kbisect.reduce.tokens import Edit, Splice, names_in, renamed, unused_name
from kbisect.reduce.tree import Tree, descendants, name_of, parameter_list, statements_of

MOST_PARAMETERS = 8
STORAGE = re.compile(r"\b(?:static|extern|(?:__)?inline(?:__)?)\b")


def _body(function: Node) -> Node:
    return function.named_children[-1]


def drop_bodies(tree: Tree) -> Iterator[list[Edit]]:
    """Turn the other functions into prototypes. One with a single statement is better inlined."""
    edits: list[Edit] = []
    for name, function in tree.definitions.items():
        head = STORAGE.sub("", tree.text[tree.start(function) : _body(function).start_byte])
        earlier = [tree.replacing(one)[0] for one in tree.declarations_of(name) if one != function]
        if name != tree.function and tree[function].count("\n") > 2:
            edits.append((*tree.replacing(function, f"{head} ;"), *earlier))
    yield edits


def inline(tree: Tree) -> Iterator[list[Edit]]:
    """Put a function's body in the place of its call, if it has one statement or one call."""
    edits: list[Edit] = []
    for name, function in reversed(tree.definitions.items()):
        calls, statements = tree.calls_of(name), statements_of(_body(function))
        is_recursive = name in names_in(tree[_body(function)])
        if name != tree.function and not is_recursive and (len(calls) == 1 or len(statements) <= 1):
            edits += [
                (Splice(call.start_byte, call.end_byte, _inlined(tree, function, call)),) for call in calls
            ]
    yield edits


def _inlined(tree: Tree, function: Node, call: Node) -> str:
    """Give an expression that does about what the call does. Arguments are not converted."""
    names = (tree[name_of(one)] for one in tree.parameters(function))
    values = (f"( {tree[one]} )" for one in call.named_children[-1].named_children)
    mentioned = set(names_in(tree[call]))
    own = {tree[name_of(one)] for one in descendants(_body(function), "declaration")}
    changes = {name: unused_name(name, tree.counts) for name in own & mentioned}
    statements = [tree.whole(one) for one in statements_of(_body(function))] or ["0 ;"]
    statements[-1] = re.sub(r"^return\b", "", statements[-1])
    is_expression = len(statements) == 1 and _body(function).named_child_count == 1
    is_expression = is_expression and _body(function).named_children[0].type[:6] in ("return", "expres")
    text = statements[0][:-1] if is_expression else f"{{ {' '.join(statements)} }}"
    return f"( {renamed(text, changes | dict(zip(names, values, strict=False)))} )"


def drop_parameters(tree: Tree) -> Iterator[list[Edit]]:
    """Drop a parameter that its function does not use, with the arguments that go to it."""
    for name, function in (tree.definitions | tree.prototypes).items():
        uses, parameters = Counter(names_in(tree[function])), tree.parameters(function)
        unused = [at for at, one in enumerate(parameters) if uses[tree[name_of(one)]] <= 1]
        lists = [parameter_list(one) for one in tree.declarations_of(name)]
        lists += [call.named_children[-1] for call in tree.calls_of(name)]
        for dropped in dict.fromkeys([tuple(unused), *((at,) for at in unused)] if unused else []):
            yield [tuple(_list_without(tree, one, dropped) for one in lists if one)]


def _list_without(tree: Tree, node: Node, dropped: tuple[int, ...]) -> Splice:
    kept = " , ".join(tree.whole(one) for at, one in enumerate(node.named_children) if at not in dropped)
    return Splice(node.start_byte, node.end_byte, f"( {kept or 'void' * (node.type == 'parameter_list')} )")


def make_parameters(tree: Tree) -> Iterator[list[Edit]]:
    """Turn what the function reads or works out into a parameter: a variable, a member or a call's result."""
    function = tree.definitions.get(tree.function)
    if not function or len(tree.parameters(function)) >= MOST_PARAMETERS or tree.calls_of(tree.function):
        return
    body, taken = _body(function), {*names_in(tree[function]), *tree.definitions, *tree.prototypes}
    for node in descendants(body, "declaration"):
        declarators = node.children_by_field_name("declarator")
        if len(declarators) == 1 and node.parent and node.parent.type == "compound_statement":
            value = declarators[0].child_by_field_name("value")
            if not value or value.named_children or tree[node].startswith("static"):
                parameter = _as_parameter(tree, node, tree[name_of(node)])
                yield [(*tree.replacing(node), *_adding(tree, function, parameter))]
    same: dict[str, list[Node]] = {}
    for node in descendants(body, "field_expression", "call_expression", "identifier"):
        if node.parent and node.parent.type != "expression_statement":
            same.setdefault(tree[node], []).append(node)
    for nodes in sorted(same.values(), key=lambda nodes: nodes[0].start_byte - nodes[0].end_byte):
        for wanted, declaration in _declarations_behind(tree, nodes[0])[:2]:
            taken.add(name := wanted if nodes[0].type == "identifier" else unused_name(wanted, taken))
            uses = (Splice(one.start_byte, one.end_byte, name) for one in nodes if one.type != "identifier")
            parameter = _as_parameter(tree, declaration, name, is_result=nodes[0].type == "call_expression")
            gone = tree.replacing(declaration) if nodes[0].type == "identifier" else ()
            yield [(*uses, *gone, *_adding(tree, function, parameter))]


def _declarations_behind(tree: Tree, node: Node) -> list[tuple[str, Node]]:
    """Give the declarations that may have an expression's type, each with a name for its value."""
    if node.type == "identifier":
        return [(tree[node], one) for one in tree.variables if tree[name_of(one)] == tree[node]]
    if node.type == "call_expression":
        callee = tree[node.named_children[0]]
        return [(f"{callee.lstrip('_')}_result", one) for one in tree.declarations_of(callee)[:1]]
    member = tree[node.named_children[-1]]
    return [
        (member, one)
        for one in tree.all("field_declaration")
        if any(tree[name_of(part)] == member for part in one.children_by_field_name("declarator"))
    ]


def _as_parameter(tree: Tree, declaration: Node, name: str, is_result: bool = False) -> str:
    """Declare a parameter with the type of a variable, of a member, or of a function's result."""
    declarator, old = declaration.child_by_field_name("declarator"), name_of(declaration)
    assert declarator
    if declarator.type == "init_declarator":
        declarator = declarator.named_children[0]
    head = STORAGE.sub("", tree.text[tree.start(declaration) : old.start_byte if old else 0])
    return f"{head} {name} {'' if is_result or not old else tree.text[old.end_byte : declarator.end_byte]}"


def _adding(tree: Tree, function: Node, parameter: str) -> list[Splice]:
    """Give the function one more parameter, and drop its earlier prototypes."""
    parameters, existing = parameter_list(function), tree.parameters(function)
    assert parameters
    stale = [tree.replacing(one)[0] for one in tree.declarations_of(tree.function) if one != function]
    if not existing:
        return [*stale, Splice(parameters.start_byte, parameters.end_byte, f"( {parameter} )")]
    at = tree.start(existing[0])
    return [*stale, Splice(at, at, f"{parameter} ,")]
