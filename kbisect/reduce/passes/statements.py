"""Holds the passes that drop and flatten statements."""

from collections import Counter
from collections.abc import Iterator

from tree_sitter import Node

from kbisect.reduce.tokens import ASSEMBLY, Edit, Splice, names_in
from kbisect.reduce.tree import (
    Tree,
    descendants,
    has_effects,
    name_of,
    statements_of,
    without_parentheses,
)

_BLOCKS = ("compound_statement", "case_statement")
_CONTROLS = ("if_statement", "for_statement", "while_statement", "do_statement", "switch_statement")
FEW_CASES = 5
LONG_FUNCTION = 300  # lines


def _largest_first(nodes: Iterator[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.start_byte - node.end_byte)


def _is_a_value(block: Node) -> bool:
    """Say whether a block is a statement expression whose value is used."""
    owner = block.parent
    if not owner or owner.type != "parenthesized_expression":
        return False
    return bool(owner.parent and owner.parent.type != "expression_statement")


def _parts(node: Node) -> list[Node]:
    """Give the statements that a control statement chooses between."""
    parts = filter(None, map(node.child_by_field_name, ("consequence", "body", "alternative")))
    return [part.named_children[-1] if part.type == "else_clause" else part for part in parts]


def _unconditional(tree: Tree, node: Node) -> Iterator[Edit]:
    """Yield the edits that keep one way through a control statement."""
    if node.type != "switch_statement":
        yield from (tree.keeping(node, part) for part in _parts(node))
    if node.type in ("while_statement", "do_statement"):
        condition = node.child_by_field_name("condition")
        assert condition
        if has_effects(condition):
            yield (
                Splice(tree.start(node), condition.start_byte),
                Splice(condition.end_byte, node.end_byte, ";"),
            )
    cases = statements_of(node.named_children[-1]) if node.type == "switch_statement" else []
    for case in cases if len(cases) <= FEW_CASES else ():
        if kept := [one for one in statements_of(case) if one.type != "break_statement"]:
            yield (
                Splice(tree.start(node), tree.start(kept[0]), "{"),
                Splice(kept[-1].end_byte, node.end_byte, "}"),
            )


def drop_unreached(tree: Tree, lines_that_ran: frozenset[int]) -> Iterator[list[Edit]]:
    """Drop the statements of which no line ran, in long functions. Lines count from 1.

    Optimized code lacks some lines that ran, so in a short function this costs more tests than it saves.
    """

    def unreached(node: Node) -> Iterator[Edit]:
        for child in node.named_children:
            lines = range(child.start_point.row + 1, child.end_point.row + 2)
            is_a_statement = child.type.endswith("_statement") and node.type != "parenthesized_expression"
            has_code = len(lines) > 2 or has_effects(child)  # a jump may have no instruction of its own
            has_label = any(descendants(child, "labeled_statement", "case_statement"))
            is_last = node.type == "compound_statement" and not child.next_named_sibling and _is_a_value(node)
            if (
                is_a_statement
                and has_code
                and not (has_label or is_last)
                and lines_that_ran.isdisjoint(lines)
            ):
                yield from [tree.replacing(child, ";")] * (node.type != "function_definition")
            else:
                yield from unreached(child)

    long = (one for one in tree.definitions.values() if tree[one].count("\n") > LONG_FUNCTION)
    yield [edit for function in long for edit in unreached(function)] if lines_that_ran else []


def drop_own(tree: Tree) -> Iterator[list[Edit]]:
    """Drop statements of the function itself. Each may take many others with it, which nothing else calls."""
    return drop(tree, tree.definitions[tree.function]) if tree.function in tree.definitions else iter(())


def drop(tree: Tree, within: Node | None = None) -> Iterator[list[Edit]]:
    """Drop statements, or put a branch in the place of its `if`. The largest go first."""
    for node in _largest_first(descendants(within or tree.root, *_BLOCKS, *_CONTROLS)):
        if node.type in _CONTROLS:
            yield from ([edit] for edit in _unconditional(tree, node))
            for part in filter(None, [node.child_by_field_name("alternative")]):
                yield [tree.replacing(part)]
            continue
        children = statements_of(node)
        is_body = node.parent is not None and node.parent.type == "function_definition"
        if children and (_is_a_value(node) or (is_body and children[-1].type == "return_statement")):
            children.pop()
        yield [
            tree.replacing(child.named_children[-1], ";")
            if child.type == "labeled_statement"
            else tree.replacing(child)
            for child in children
            if child.type != "declaration"
        ]


def drop_unused(tree: Tree) -> Iterator[list[Edit]]:
    """Drop the variables and labels that nothing uses, empty statements, and braces that change nothing."""
    edits: list[Edit] = []
    for function in tree.definitions.values():
        uses = Counter(names_in(tree[function]))
        for node in descendants(function, "declaration", "labeled_statement", *_BLOCKS, "do_statement"):
            is_in_a_block = node.parent is not None and node.parent.type in _BLOCKS
            if node.type == "declaration" and is_in_a_block:
                declarators = node.children_by_field_name("declarator")
                unused = [one for one in declarators if not _is_used(tree, tree[name_of(one)], node, uses)]
                whole = len(unused) == len(declarators)
                edits += [tree.replacing(node)] if whole else map(tree.removing_element, unused)
            elif node.type == "labeled_statement" and uses[tree[node.named_children[0]]] == 1:
                edits.append(tree.keeping(node, node.named_children[-1]))
            elif node.type == "do_statement" and tree[node.child_by_field_name("condition")] == "( 0 )":
                edits.append(tree.keeping(node, node.named_children[0]))
            elif node.type in _BLOCKS:
                children = statements_of(node)
                done = children[:-1] if _is_a_value(node) else children
                edits += [tree.replacing(one) for one in done if _does_nothing(tree, one)]
                has_declarations = any(one.type == "declaration" for one in children)
                if node.type == "compound_statement" and is_in_a_block and not has_declarations:
                    edits.append(_without_ends(node))
    yield edits


def _does_nothing(tree: Tree, node: Node) -> bool:
    is_plain = node.type == "expression_statement" and not has_effects(node)
    return is_plain and set(ASSEMBLY).isdisjoint(tree.whole(node).split())


def _is_used(tree: Tree, name: str, declaration: Node, uses: Counter[str]) -> bool:
    """Say whether a local name is mentioned again. Macros reuse names, so only its own block counts."""
    assert declaration.parent
    scope = declaration.parent if declaration.parent.type == "compound_statement" else None
    if not scope or uses[name] == 1:
        return uses[name] > 1
    return sum(one == name for one in names_in(tree.text[declaration.start_byte : scope.end_byte])) > 1


def _without_ends(node: Node) -> Edit:
    return Splice(node.start_byte, node.start_byte + 1), Splice(node.end_byte - 1, node.end_byte)


def unwrap(tree: Tree) -> Iterator[list[Edit]]:
    """Move the statements of a statement expression out before it, and drop braces."""
    lifted, braces = [], []
    for block in tree.all("compound_statement"):
        owner, children = block.parent, statements_of(block)
        assert owner
        is_one_statement = len(children) == 1 and children[0].type not in ("declaration", "if_statement")
        if owner.type == "parenthesized_expression" and children:
            statement = owner
            while statement.parent and statement.parent.type not in _BLOCKS:
                statement = statement.parent
            last, at = children[-1], tree.start(statement)
            if not _is_a_value(block) and owner.parent:
                lifted.append(tree.keeping(owner.parent, block))
            elif last.type == "expression_statement":
                moved = tree.text[block.start_byte + 1 : tree.start(last)]
                cuts = Splice(block.start_byte, tree.start(last)), Splice(last.end_byte - 1, block.end_byte)
                lifted.append((Splice(at, at, moved), *cuts))
        elif owner.type in _BLOCKS or (owner.type in (*_CONTROLS[:3], "else_clause") and is_one_statement):
            braces.append(_without_ends(block))
    yield lifted
    yield braces


def substitute_variables(tree: Tree) -> Iterator[list[Edit]]:
    """Join an assignment to the declaration before it, and put a variable's value where it is read."""
    for block in tree.all("compound_statement"):
        children = statements_of(block)
        for node in children:
            declarators = node.children_by_field_name("declarator") if node.type == "declaration" else []
            if len(declarators) != 1:
                continue
            name, value = tree[name_of(node)], declarators[0].child_by_field_name("value")
            later = [one for one in children if one.start_byte > node.start_byte]
            uses = [use for one in later for use in descendants(one, "identifier") if tree[use] == name]
            first = uses[0].parent if uses else None
            if first and first.type == "assignment_expression" and first.children[0] == uses[0]:
                declared = tree.text[tree.start(node) : value.start_byte if value else node.end_byte - 1]
                head = Splice(uses[0].start_byte, uses[0].end_byte, declared.rstrip("= "))
                is_plain = first.parent in later and tree[first.children[1]] == "="
                yield [(*tree.replacing(node), head)] * is_plain
            elif value and uses and (len(uses) == 1 or not without_parentheses(value).named_children):
                splices = (Splice(use.start_byte, use.end_byte, f"( {tree[value]} )") for use in uses)
                yield [(*tree.replacing(node), *splices)]
