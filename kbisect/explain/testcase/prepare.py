"""Makes a slice ready to be reduced into a test case."""

import re
from collections.abc import Iterator, Sequence

from kbisect.explain.testcase.flags import with_flags
from kbisect.reduce.passes.functions import STORAGE
from kbisect.reduce.tokens import TOKEN, Edit, Splice, spliced
from kbisect.reduce.tree import ATTRIBUTES, Tree, descendants, name_of, parameter_list

_OTHER_PRAGMA = re.compile(r"^[ \t]*#(?!\s*pragma pack).*", re.M)
_IS_AN_ERROR = re.compile(r"\b(__)?error(__)?\s*\(\s*\"")
_NOT_PLAIN = re.compile(r'\\[x1-7]|^"/|[^ -~\t]')
_CHARACTER = re.compile(r"\\x[\da-fA-F]+|\\[0-7]{1,3}|\\.|.")
# A list of names, and then declarations before a body. Matches may overlap.
_OLD_STYLE = re.compile(r"(?=(\([\w\s,]+\))((?:\s*[A-Za-z_][^;{}=]*;){1,32})\s*\{)")
_NUMBERS = ("primitive_type", "sized_type_specifier", "enum_specifier")


def prepared(text: str, function: str, unit_flags: Sequence[str]) -> str:
    """Give a slice with its flags, changed so that another file can call the function and set variables."""
    text = _with_prototypes(_OTHER_PRAGMA.sub("", text))
    tree = Tree(Tree(_without_build_checks(Tree(text))).needed_by([function]))
    splices: list[Splice] = []
    for node in tree.declarations_of(function):
        name = name_of(node)
        assert name
        head = range(tree.start(node), name.start_byte)
        splices += [Splice(*found.span()) for found in STORAGE.finditer(tree.text, head.start, head.stop)]
        splices += [
            Splice(start, end)
            for keyword, start, end in tree.hidden
            if start in head and keyword in ATTRIBUTES and "inline" in tree.text[start:end]
        ]
    for node in tree.variables:
        splices += [Splice(one.start_byte, one.end_byte) for one in node.children if tree[one] == "static"]
        for declarator in node.children_by_field_name("declarator"):
            is_needed = "const" in tree.text[tree.start(node) : declarator.end_byte].partition("=")[0].split()
            if declarator.type == "init_declarator" and not is_needed and "[ ]" not in tree[declarator]:
                splices.append(Splice(declarator.children[1].start_byte, declarator.end_byte))
    return with_flags(Tree(spliced(tree.text, splices)).needed_by([function]), unit_flags)


def _with_prototypes(text: str) -> str:
    """Move the types of each old-style definition into its list of parameters.

    The grammar cannot read all such definitions, and no pass knows them.
    """
    splices = []
    for found in _OLD_STYLE.finditer(text):
        names, tree = re.findall(r"\w+", found[1]), Tree(found[2])
        typed = {
            name: f"{tree.type_before(node.children_by_field_name('declarator')[0], node)} {tree[declarator]}"
            for name, node, declarator in tree.declared_variables
        }
        if typed and len(tree.variables) == len(tree.items) and typed.keys() <= {*names}:
            listed = ", ".join(typed.get(name, f"int {name}") for name in names)
            splices.append(Splice(found.start(1), found.end(2), f"({listed})"))
    return spliced(text, splices)


def _without_build_checks(tree: Tree) -> str:
    """Drop the calls that an optimizer must remove, and declarations such as `extern typeof(f) f`.

    A reference that optimizes less could not be built with the first, and the second look like variables.
    """
    functions = tree.definitions | tree.prototypes
    splices = [tree.replacing(node)[0] for name, node, _ in tree.declared_variables if name in functions]
    declarations = (node for node in tree.all("declaration") if parameter_list(node))
    for name in {tree[name_of(node)] for node in declarations if _IS_AN_ERROR.search(tree.whole(node))}:
        splices += [tree.replacing(call, "0")[0] for call in tree.calls_of(name)]
    return spliced(tree.text, splices)


def plain_strings(tree: Tree) -> Iterator[list[Edit]]:
    """Propose letters in the place of each path and each string of bytes. This is a pass.

    A test case with such a string may not be stored, and a path names a folder of this machine.
    """
    strings = (one for one in TOKEN.finditer(tree.text) if one[0][0] == '"' and _NOT_PLAIN.search(one[0]))
    yield [(Splice(*one.span(), f'"{_CHARACTER.sub("x", one[0][1:-1])}"'),) for one in strings]


def initialize_locals(tree: Tree) -> Iterator[list[Edit]]:
    """Propose a first value for each local variable, so that no edit leaves it unset. This is a pass."""
    edits: list[Edit] = []
    for function in tree.definitions.values():
        for node in descendants(function, "declaration"):
            specifier = node.child_by_field_name("type")
            if not specifier or {"extern", "static", "__label__"} & {*map(tree.__getitem__, node.children)}:
                continue
            for one in node.children_by_field_name("declarator"):
                is_a_number = specifier.type in _NUMBERS and "typeof" not in tree.whole(specifier)
                is_scalar = one.type == "pointer_declarator" or is_a_number
                if one.type != "init_declarator" and one.next_sibling and "(" not in tree[one]:
                    value = "0" if is_scalar and "[" not in tree[one] else "{ 0 }"
                    edits.append(
                        (Splice(one.next_sibling.start_byte, one.next_sibling.start_byte, f"= {value}"),)
                    )
    yield edits
