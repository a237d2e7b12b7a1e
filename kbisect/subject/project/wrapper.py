"""The compiler that a project's build is given: `wrapper.py SITE ARGUMENTS...`.

For the baseline it runs the oracle and records each unit. After that it compiles nothing that it has
recorded, and hands over the mix's object or the oracle's instead. All else goes to the oracle as it is.

Each object gets a stamp, which the linker carries along, so a program says which objects are in it.

A build calls this hundreds of times, so it imports next to nothing, and reads its plan with marshal.
"""

import marshal
import os
import sys

TYPE_CHECKING = False  # typing is slow to import
if TYPE_CHECKING:
    from typing import Any

    Plan = dict[str, Any]  # as ProjectBuild writes it

STAMP = b"kbisect-stamp:"
ORACLE = "oracle"
TREE = "\0"  # stands for the path of the tree, which differs from one site to the next

_TAKES_A_WORD = frozenset(
    "-o -x -I -D -U -L -l -T -u -z -B -MF -MT -MQ -include -imacros -isystem -iquote -idirafter -isysroot "  # noqa: SIM905
    "-target --sysroot --param -mllvm -Xclang -Xlinker -Xassembler -Xpreprocessor".split()
)
_MAKES_NO_OBJECT = frozenset(("-E", "-S", "-M", "-MM", "-fsyntax-only", "-###", "--version"))


class Call:
    """One source, compiled to one object. Paths are absolute."""

    def __init__(self, flags: list[str], given: str, output: str, depfile: str) -> None:
        self.flags, self.given = flags, given
        self.source, self.output = os.path.abspath(given), os.path.abspath(output)
        self.depfile = depfile and os.path.abspath(depfile)


def expanded(words: list[str]) -> list[str]:
    """With the content of response files."""
    found = []
    for word in words:
        if word.startswith("@") and os.path.isfile(word[1:]):
            import shlex

            found += expanded(shlex.split(os.fsdecode(_read(word[1:]))))
        else:
            found.append(word)
    return found


def parse(words: list[str]) -> tuple[list[Call], str]:
    """The units that a command compiles, and its output."""
    flags: list[str] = []
    inputs, options, rest = [], {}, iter(words)
    for word in rest:
        value = next(rest, "") if word in _TAKES_A_WORD else None
        name = next((name for name in ("-o", "-x", "-MF", "-MT", "-MQ") if word.startswith(name)), "")
        if name:
            options[name] = word.removeprefix(name) if value is None else value
        elif word.startswith(("-Wp,-MD,", "-Wp,-MMD,")):
            options |= {"-MD": "", "-MF": word.split(",")[2]}
        elif word in ("-c", "-MD", "-MMD", "-MP"):
            options[word.replace("MMD", "MD")] = ""
        elif word.startswith("-"):
            flags += [word] if value is None else [word, value]
        else:
            inputs.append(word)
    calls = []
    is_c = options.get("-x", "c") in ("c", "assembler-with-cpp")
    if "-c" in options and is_c and _MAKES_NO_OBJECT.isdisjoint(flags):
        for source in (path for path in inputs if path.endswith((".c", ".S"))):
            output = options.get("-o") or os.path.basename(source)[:-1] + "o"
            depfile = options.get("-MF") or os.path.splitext(output)[0] + ".d"
            calls.append(Call(flags, source, output, depfile if "-MD" in options else ""))
    # Only the oracle knows what to make of the other inputs.
    return calls if len(calls) == len(inputs) else [], options.get("-o", "a.out")


def stamped(elf: bytes, text: bytes) -> bytes:
    """With one more section. Nothing that was there moves, so the linker meets the compiler's own bytes."""
    size = 8 if elf[4] == 2 else 4
    order = "little" if elf[5] == 1 else "big"

    def get(at: int, length: int) -> int:
        return int.from_bytes(elf[at : at + length], order)  # type: ignore[arg-type]

    def put(*fields: tuple[int, int]) -> bytes:
        return b"".join(value.to_bytes(length, order) for value, length in fields)  # type: ignore[arg-type]

    at_table, at_count = 24 + 2 * size, 36 + 3 * size
    table, each, count, names = (
        get(at_table, size),
        get(at_count - 2, 2),
        get(at_count, 2),
        get(at_count + 2, 2),
    )
    if elf[:4] != b"\x7fELF" or not 0 < names < count < 0xFEFF:
        return elf
    at_names = names * each + 8 + 2 * size
    start, length = get(table + at_names, size), get(table + at_names + size, size)
    strings = elf[start : start + length] + b".kbisect\0"
    padding = bytes(-(len(elf) + len(text) + len(strings)) % 8)
    rows = bytearray(elf[table : table + count * each])
    rows[at_names : at_names + 2 * size] = put((len(elf) + len(text), size), (len(strings), size))
    rows += put(
        (length, 4), (1, 4), (0, 2 * size), (len(elf), size), (len(text), size), (0, 8), (1, size), (0, size)
    )
    body = bytearray(elf + text + strings + padding)
    body[at_table : at_table + size] = put((len(body), size))
    body[at_count : at_count + 2] = put((count + 1, 2))
    return bytes(body + rows)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write(path: str, content: bytes, mode: int = 0o666) -> None:
    if os.path.lexists(path):
        os.unlink(path)  # it may be a hard link, as libtool makes
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
        file.write(content)


def _stamp(call: Call, elf: bytes, key: str, content: str) -> None:
    _write(call.output, stamped(elf, STAMP + f"{key}:{content};".encode()))


def _identity(call: Call, tree: str) -> tuple[tuple[str, str], tuple[str, ...]]:
    output, source, *flags = (word.replace(tree, TREE) for word in (call.output, call.source, *call.flags))
    return (output, source), tuple(flags)


def _record(call: Call, site: str, tree: str) -> None:
    from hashlib import sha256

    if not call.output.startswith(f"{tree}/"):
        _append(f"{site}/outside", b"")
    elif os.path.isfile(call.output):
        identity, elf = _identity(call, tree), _read(call.output)
        key = sha256(ascii(identity).encode()).hexdigest()[:16]
        os.makedirs(home := f"{site}/records/{key}", exist_ok=True)
        _write(f"{home}/object", elf)
        _write(f"{home}/source", _read(call.source))  # make may delete one that it generated
        if os.path.isfile(call.depfile):
            _write(f"{home}/depfile", _read(call.depfile).replace(os.fsencode(tree), TREE.encode()))
        _write(f"{home}/call", marshal.dumps((identity, os.getcwd(), call.given), 4))
        _stamp(call, elf, key, ORACLE)


def _serve(call: Call, key: str, plan: "Plan", site: str) -> None:
    records, tree = plan["records"], os.fsencode(f"{site}/tree")
    path, content = plan["mix"].get(key) or (f"{records}/{key}/object", ORACLE)
    elf, first = _read(path), os.fsencode(plan["first_tree"])
    # Where the tree's path is compiled in, a test would otherwise run the baseline's programs.
    _stamp(call, elf.replace(first, tree) if len(first) == len(tree) else elf, key, content)
    if call.depfile and os.path.exists(saved := f"{records}/{key}/depfile"):
        _write(call.depfile, _read(saved).replace(TREE.encode(), tree))
    _append(f"{site}/served", f"{key}\n".encode())


def _append(path: str, content: bytes) -> None:
    with open(path, "ab") as file:
        file.write(content)


def _for_the_baseline(oracle: list[str], calls: list[Call], output: str, site: str) -> int:
    sources = [] if calls else [os.path.abspath(word) for word in oracle if word.endswith(".c")]
    _append(f"{site}/calls", b"".join(os.fsencode(f"{output}\0{source}\n") for source in sources))
    if not calls:
        return os.execvp(oracle[0], oracle)
    status = os.spawnvp(os.P_WAIT, oracle[0], oracle)
    for call in () if status else calls:
        _record(call, site, f"{site}/tree")
    return status


def _compile(oracle: list[str], calls: list[Call], plan: "Plan", site: str) -> int:
    keys = []
    for call in calls:
        place, flags = _identity(call, f"{site}/tree")
        known = plan["keys"].get(place, {})
        # Flags decide only between units that share all else. They may hold the time of day.
        keys.append(known.get(flags) or (min(known.values()) if len(known) == 1 else ""))
    status = 0 if all(keys) else os.spawnvp(os.P_WAIT, oracle[0], oracle)
    for call, key in zip(calls, keys, strict=True):
        if key and not status:
            _serve(call, key, plan, site)
    return status


def _link(oracle: list[str], site: str) -> int:
    """Make echoes each command, so what a failed link says is kept apart too."""
    errors, said = os.dup(2), os.memfd_create("said")
    os.dup2(said, 2)
    status = os.spawnvp(os.P_WAIT, oracle[0], oracle)
    text = os.pread(said, os.fstat(said).st_size, 0)
    os.write(errors, text)
    if status:
        _append(f"{site}/said", text or b"the linker failed without a message\n")
    return status


def main(site: str, words: list[str]) -> int:
    plan = marshal.loads(_read(f"{site}/plan"))
    calls, output = parse(expanded(words))
    oracle, product = [*plan["oracle"], *words], os.path.abspath(output).removeprefix(f"{site}/tree/")
    if "records" not in plan:
        return _for_the_baseline(oracle, calls, product, site)
    if calls:
        return _compile(oracle, calls, plan, site)
    if product in plan["tools"]:
        _write(output, _read(plan["tools"][product]), 0o777)
        return 0
    if product in plan["products"]:
        return _link([*oracle, *plan["link_flags"]], site)
    return os.execvp(oracle[0], oracle)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
