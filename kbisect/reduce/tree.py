"""Parses preprocessed C with tree-sitter, and answers the questions that several passes ask.

The grammar lacks some of GNU C. Those parts are hidden from it by other text of the same length.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import tree_sitter_c
from tree_sitter import Language, Node, Parser

from kbisect.reduce.tokens import ASSEMBLY, TOKEN, Edit, Splice, calls_of, names_in, respaced

ATTRIBUTES = ("__attribute__", "__attribute", "_Alignas")
TYPEOF = ("typeof", "__typeof", "__typeof__", "typeof_unqual", "__typeof_unqual__")
RECORDS = ("struct_specifier", "union_specifier")
_TAKE_A_TYPE = ("__builtin_va_arg", "__builtin_offsetof", "__builtin_types_compatible_p")
_BLANKED = re.compile(
    r"\b(?:__extension__|__seg_[fg]s|__(?:volatile|const|signed|restrict|inline)(?:__)?)\b|\bgoto(?=\s*\*)"
)
_RANGE = re.compile(r"\.\.\.(?!\s*\))")
_NAMES = ("identifier", "type_identifier", "field_identifier", "primitive_type")
_C = Language(tree_sitter_c.language())


@dataclass(frozen=True)
class Item:
    """One declaration or definition at file scope."""

    node: Node
    start: int
    end: int
    names: frozenset[str]  # that it declares; a tag has its keyword

    @property
    def is_function(self) -> bool:
        return self.node.type == "function_definition"


def name_of(node: Node | None) -> Node | None:
    """Give the name that a declarator, or a declaration's first one, declares. None if it is abstract."""
    while node and node.type not in _NAMES:
        is_wrapped = node.type in ("parenthesized_declarator", "attributed_declarator")
        node = node.named_children[0] if is_wrapped else node.child_by_field_name("declarator")
    return node


def parameter_list(node: Node) -> Node | None:
    """Give the parameters of the function that a node declares. None if it declares something else."""
    name = name_of(node)
    owner = name and name.parent
    while owner and owner.type == "parenthesized_declarator":
        owner = owner.parent
    return owner.child_by_field_name("parameters") if owner else None


def descendants(node: Node, *types: str) -> Iterator[Node]:
    """Yield the node and those below it that have one of these types, or all of them, in the text's order."""
    pending = [node]
    while pending:
        node = pending.pop()
        if not types or node.type in types:
            yield node
        pending += reversed(node.named_children)


def without_parentheses(node: Node) -> Node:
    while node.type == "parenthesized_expression" and node.named_children[0].type != "compound_statement":
        node = node.named_children[0]
    return node


def has_effects(node: Node) -> bool:
    return any(
        descendants(
            node, "call_expression", "assignment_expression", "update_expression", "compound_statement"
        )
    )


def statements_of(block: Node) -> list[Node]:
    """Give the statements and declarations of a block, or of one case of a switch."""
    value = block.child_by_field_name("value")
    return [child for child in block.named_children if child != value and child.type != "comment"]


class Tree:
    """A C file with its syntax tree. `function` names what the file is about, or is "" if nothing is."""

    def __init__(self, text: str, function: str = "") -> None:
        self.text, self.function = text, function
        self.hidden = list(calls_of({*ATTRIBUTES, *ASSEMBLY, *TYPEOF, *_TAKE_A_TYPE}, text))
        shown = _RANGE.sub("  +", _BLANKED.sub(lambda found: " " * len(found[0]), text))
        self._shown = bytearray(shown, "ascii", "replace")
        for keyword, start, end in self.hidden:
            stand_in = b"int" if keyword in TYPEOF else b"0" if keyword in _TAKE_A_TYPE else b""
            self._shown[start:end] = stand_in.rjust(end - start)
        self.root = Parser(_C).parse(bytes(self._shown)).root_node

    def __getitem__(self, node: Node | None) -> str:
        """Give a node's text, or "" for None."""
        return self.text[node.start_byte : node.end_byte] if node else ""

    def start(self, node: Node) -> int:
        """Give where a node starts, with the hidden text that stands before it."""
        at = node.start_byte
        while at and self._shown[at - 1] in b" \n":
            at -= 1
        return at

    def whole(self, node: Node) -> str:
        return self.text[self.start(node) : node.end_byte].strip()

    def type_before(self, name: Node, declaration: Node) -> str:
        """Give the text of a declaration up to a name or a declarator in it."""
        return self.text[self.start(declaration) : name.start_byte]

    def replacing(self, node: Node, new: str = "") -> Edit:
        return (Splice(self.start(node), node.end_byte, new),)

    def keeping(self, node: Node, part: Node, around: str = "  ") -> Edit:
        """Give the edit that puts a part of a node in its place. Other edits may still change the part."""
        return (
            Splice(self.start(node), self.start(part), around[0]),
            Splice(part.end_byte, node.end_byte, around[1]),
        )

    def removing_element(self, node: Node) -> Edit:
        """Give the edit that takes one element out of a list, with its comma."""
        before, after = node.prev_sibling, node.next_sibling
        if after and after.type == ",":
            return (Splice(self.start(node), after.end_byte),)
        if before and before.type == ",":
            return (Splice(before.start_byte, after.start_byte if after else node.end_byte),)
        return self.replacing(node)

    def all(self, *types: str) -> Iterator[Node]:
        return descendants(self.root, *types)

    @cached_property
    def counts(self) -> Counter[str]:
        """How often each token stands in the file."""
        return Counter(TOKEN.findall(self.text))

    def parameters(self, node: Node) -> list[Node]:
        """Give the parameters of a function's declaration or definition, without `void` and `...`."""
        found = parameter_list(node)
        children = found.named_children if found else []
        return [one for one in children if one.type == "parameter_declaration" and self[one] != "void"]

    @cached_property
    def items(self) -> list[Item]:
        found: list[Item] = []
        for node in self.root.children:
            if node.type == ";" and found:
                found[-1] = Item(found[-1].node, found[-1].start, node.end_byte, found[-1].names)
            else:
                found.append(Item(node, self.start(node), node.end_byte, frozenset(self._declared(node))))
        return found

    def _declared(self, node: Node) -> Iterator[str]:
        yield from (self[name_of(one)] for one in node.children_by_field_name("declarator"))
        specifier = node if node.type.endswith("_specifier") else node.child_by_field_name("type")
        if specifier and (specifier == node or specifier.child_by_field_name("body")):
            for part in descendants(specifier, *RECORDS, "enum_specifier", "enumerator"):
                name = self[part.child_by_field_name("name")]
                if part.type == "enumerator":
                    yield name
                elif name and (part == node or part.child_by_field_name("body")):
                    yield f"{part.type.partition('_')[0]} {name}"

    @cached_property
    def definitions(self) -> dict[str, Node]:
        """The functions that have a body, by name."""
        return {self[name_of(item.node)]: item.node for item in self.items if item.is_function}

    @cached_property
    def prototypes(self) -> dict[str, Node]:
        """The functions that are only declared, by name."""
        found = (item.node for item in self.items if item.node.type == "declaration")
        named = {self[name_of(node)]: node for node in found if parameter_list(node)}
        return {name: node for name, node in named.items() if name not in self.definitions}

    @cached_property
    def variables(self) -> list[Node]:
        """The declarations of variables at file scope."""
        found = (item.node for item in self.items if item.node.type == "declaration")
        return [node for node in found if not parameter_list(node)]

    @cached_property
    def declared_variables(self) -> list[tuple[str, Node, Node]]:
        """The name, the declaration and the declarator of each variable at file scope."""
        return [
            (self[name_of(one)], node, one)
            for node in self.variables
            for one in node.children_by_field_name("declarator")
        ]

    def declarations_of(self, name: str) -> list[Node]:
        return [item.node for item in self.items if name in item.names]

    def calls_of(self, name: str) -> list[Node]:
        return self._calls.get(name, [])

    @cached_property
    def _calls(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for call in self.all("call_expression"):
            found.setdefault(self[without_parentheses(call.named_children[0])], []).append(call)
        return found

    def needed_by(self, names: Collection[str]) -> str:
        """Give the file without the declarations that these names do not need."""
        declaring: dict[str, list[Item]] = {}
        for item in self.items:
            for name in item.names:
                declaring.setdefault(name, []).append(item)
        pending = [item for item in self.items if not item.names or not item.names.isdisjoint(names)]
        kept = set(pending)
        while pending:
            item = pending.pop()
            for name in names_in(self.text[item.start : item.end]):
                pending += (new := set(declaring.pop(name, ())) - kept)
                kept |= new
        return respaced("\n".join(self.text[item.start : item.end] for item in self.items if item in kept))
