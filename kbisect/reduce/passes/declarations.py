"""Holds the passes that drop declarations and their parts."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from kbisect.reduce.tokens import ASSEMBLY, TOKEN, Edit, Splice
from kbisect.reduce.tree import ATTRIBUTES, Item, Tree

_QUALIFIERS = ("const", "volatile", "restrict", "inline", "register", "extension", "_Noreturn", "seg_gs")
_IS_SIGNED_ANYWAY = re.compile(r" (short|int|long)\b")


def drop_attributes(tree: Tree) -> Iterator[list[Edit]]:
    """Drop the assembly, and then the attributes."""
    for keywords in (ASSEMBLY, ATTRIBUTES):
        yield [(Splice(start, end),) for keyword, start, end in tree.hidden if keyword in keywords]


def drop_qualifiers(tree: Tree) -> Iterator[list[Edit]]:
    """Drop `const`, `inline` and their like: each word everywhere at once, and then what is left singly."""
    found: dict[str, list[Splice]] = {}
    for token in TOKEN.finditer(tree.text):
        word = token[0].removeprefix("__").removesuffix("__")
        if word in _QUALIFIERS or (word == "signed" and _IS_SIGNED_ANYWAY.match(tree.text, token.end())):
            found.setdefault(word, []).append(Splice(*token.span()))
    yield [tuple(splices) for splices in found.values()]
    yield [(splice,) for splices in found.values() for splice in splices]
    specifiers = (child for node in tree.prototypes.values() for child in node.children)
    yield [tree.replacing(one) for one in specifiers if one.type == "storage_class_specifier"]


def drop_elements(tree: Tree) -> Iterator[list[Edit]]:
    """Drop unused enumerators, the elements of initializers, and the arguments that `...` takes."""
    for node in tree.all("enumerator_list"):
        elements = node.named_children
        unused = [one for one in elements if tree.counts[tree[one.child_by_field_name("name")]] == 1]
        yield [_with_comma(tree, one) for one in unused[len(unused) == len(elements) :]]
    for node in tree.all("initializer_list"):
        elements = node.named_children
        if tree[node] == "{\n0 }" and node.parent and node.parent.type == "init_declarator":
            yield [tree.replacing(node, "0")]
        values = (one for one in elements if one.named_children and one.type != "initializer_pair")
        yield [tree.replacing(one, "0") for one in values if len(elements) > 1]
        yield [_with_comma(tree, one) for one in elements[1:]]
    for name, node in tree.prototypes.items():
        for call in tree.calls_of(name):
            extras = call.named_children[-1].named_children[len(tree.parameters(node)) :]
            yield [(Splice(one.prev_sibling.start_byte, one.end_byte),) for one in extras if one.prev_sibling]


def _with_comma(tree: Tree, node: Node) -> Edit:
    """Drop an element of a list that may end with a comma."""
    after = node.next_sibling
    return (Splice(tree.start(node), after.end_byte if after and after.type == "," else node.end_byte),)


def drop_items(tree: Tree) -> Iterator[list[Edit]]:
    """Drop what stands at file scope, unless it is plain that something else uses it."""
    droppable = [
        item
        for item in tree.items
        if item.node.type != "comment" and not (item.is_function and tree.function in item.names)
        if all(" " in name or _is_spare(tree, item, name) for name in item.names)
    ]
    repeated = [item for item in droppable if not item.node.child_by_field_name("body")]
    yield [(Splice(item.start, item.end),) for item in repeated]
    for item in (item for item in droppable if item not in repeated):
        yield [(Splice(item.start, item.end),)]


def _is_spare(tree: Tree, item: Item, name: str) -> bool:
    return tree.counts[name] == 1 or (not item.is_function and len(tree.declarations_of(name)) > 1)
