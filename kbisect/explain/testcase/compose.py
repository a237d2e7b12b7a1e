"""Puts a reduced file together with its `main` and its stubs, into one file or into two."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tree_sitter import Node

from kbisect.emulate.builds import Function
from kbisect.emulate.machine import Trace
from kbisect.emulate.trace import Mismatch
from kbisect.explain.testcase.scene import Scene, Stub, unexpected
from kbisect.reduce.passes.functions import STORAGE
from kbisect.reduce.tokens import ASSEMBLY, Splice, names_in, renamed, spliced, unused_name
from kbisect.reduce.tree import ATTRIBUTES, Tree, name_of

APART = "KBISECT_APART"  # stands where an attribute is to keep a function from being inlined
_PRINTING = {"printf": "int printf(const char *, ...);", "exit": "void exit(int);"}


@dataclass(frozen=True)
class Draft:
    """The unformatted C of a test case, in each of its forms."""

    whole: str  # one file, which has APART
    code: str  # the function under test, for the candidate
    main: str  # the rest, for the oracle


def compose(
    text: str,
    function: Function,
    leader: Trace,
    mismatch: Mismatch,
    provided: Collection[str],
    libc: Collection[str],
) -> Draft:
    """Write the test case for one mismatch of the function in `text`. Raise NoTestCase if C cannot.

    The C library is to supply the functions in `provided`. Any other name that it has, in `libc`, is changed.
    """
    tree = Tree(text)
    callees = {
        name: node
        for name, node in tree.prototypes.items()
        if name not in provided and not name.startswith("__builtin_")
    }
    heads = {name: _head(tree, node) for name, node in callees.items()}
    parameters = {name: names for name, (_, names) in heads.items()}
    own = {name for item in tree.items for name in item.names}
    scene = Scene(function, leader, mismatch, parameters, own)
    stubs = (_stub(name, stub.head or heads[name][0], stub) for name, stub in scene.stubs.items())
    ahead = [
        f"{stub.head};" for stub in scene.stubs.values() if stub.head and len(scene.memory.functions) > 1
    ]
    rest = [*_variables(tree, scene), *scene.memory.declarations(), *ahead, *stubs]
    rest.append(f"int main(void) {{ {' '.join(scene.main)} }}")
    defined = {*callees, *tree.definitions, *(name for name, _, _ in tree.declared_variables)}
    changes = {name: unused_name(f"my_{name}", own) for name in defined if name in libc or name == "main"}
    # `main` and what it prints with must keep their names, so they are hidden while the others are changed.
    added = "\n".join(rest).replace("int main(void) {", "int KBISECT_main(void) {")
    added = re.sub(r"(?<=[;{}] )(printf|exit)\(", r"KBISECT_\1(", added)
    header = "\n".join(line for name, line in _PRINTING.items() if f"KBISECT_{name}" in added)
    added = renamed(added, changes).replace("KBISECT_main", "main")
    added = re.sub("KBISECT_(printf|exit)", r"\1", added)
    start = tree.start(tree.definitions[function.name])
    whole, declarations = spliced(text, [Splice(start, start, APART)]), _declarations(tree)
    return Draft(
        f"{header}\n{renamed(whole, changes)}\n{added}",
        renamed(text, changes),
        Tree(f"{header}\n{renamed(declarations, changes)}\n{added.replace(APART, '')}").needed_by(
            ["main", *(changes.get(name, name) for name in defined - {*tree.definitions})]
        ),
    )


def _head(tree: Tree, prototype: Node) -> tuple[str, list[str]]:
    """Give what starts the definition of a function that is only declared, and its parameters' names."""
    start, end = tree.start(prototype), prototype.end_byte - 1
    splices = [
        Splice(first - start, last - start)
        for keyword, first, last in tree.hidden
        if start <= first < end and keyword in (*ATTRIBUTES, *ASSEMBLY)
    ]
    names = []
    for number, parameter in enumerate(tree.parameters(prototype), 1):
        names.append(tree[name_of(parameter.child_by_field_name("declarator"))] or f"a{number}")
        if not name_of(parameter.child_by_field_name("declarator")):
            is_plain = not set("([") & set(tree[parameter])
            if not is_plain:
                splices.append(
                    Splice(tree.start(parameter) - start, tree.start(parameter) - start, "__typeof__(")
                )
            splices.append(
                Splice(
                    parameter.end_byte - start, parameter.end_byte - start, ") " * (not is_plain) + names[-1]
                )
            )
    return STORAGE.sub("", spliced(tree.text[start:end], splices)), names


def _stub(name: str, head: str, stub: Stub) -> str:
    *earlier, last = [" ".join(statements) for statements in stub.calls or [unexpected(name)]]
    while earlier and earlier[-1] == last:
        earlier.pop()
    cases = [f"if (calls == {number}) {{ {body} }}" for number, body in enumerate(earlier, 1)]
    counting = ["static int calls;", "calls++;"] * bool(cases)
    return f"{APART} {head} {{ {' '.join([*counting, *cases, last.removesuffix('return;')])} }}"


def _is_extern(tree: Tree, node: Node) -> bool:
    return any(tree[child] == "extern" for child in node.children)


def _variables(tree: Tree, scene: Scene) -> Iterator[str]:
    """Yield a definition of each variable that the source only declares."""
    defined = {name for name, node, _ in tree.declared_variables if not _is_extern(tree, node)}
    complete = {name for item in tree.items if "{" in tree[item.node] for name in item.names}
    for name, node, declarator in tree.declared_variables:
        if name not in defined:
            defined.add(name)
            first = node.children_by_field_name("declarator")[0]
            text = f"{STORAGE.sub('', tree.type_before(first, node))} {tree[declarator]};"
            if "{" in text:  # its declaration defines its type too, which may be done only once
                text = f"__typeof__({name}) {name};"
            for tag in {one for one in names_in(text) if " " in one and "*" not in text} - complete:
                complete.add(tag)
                yield f"{tag} {{ int unused; }};"
            yield re.sub(r"\[\s*\]", f"[{scene.memory.elements_of(name)}]", text)


def _declarations(tree: Tree) -> str:
    """Give what another file needs to use this one: its types, prototypes and extern variables."""
    splices = []
    for node in tree.definitions.values():
        body = node.named_children[-1]
        splices.append(Splice(body.start_byte, body.end_byte, ";"))
    for node in (node for node in tree.variables if not _is_extern(tree, node)):
        splices.append(Splice(tree.start(node), tree.start(node), "extern"))
        initialized = (
            one for one in node.children_by_field_name("declarator") if one.type == "init_declarator"
        )
        splices += [Splice(one.children[1].start_byte, one.end_byte) for one in initialized]
    return spliced(tree.text, splices)
