"""Runs the oracle for the baseline, and records each unit with all that its compile read."""

import marshal
import os
import time
from hashlib import sha256

from .arguments import Call
from .files import TREE, append, read, text_digest, write
from .stamps import ORACLE, stamp, stamped


def compile_and_record(oracle: list[str], words: list[str], calls: list[Call], home: str) -> int:
    append(f"{home}/called", b"")
    if not calls:
        return os.execvp(oracle[0], [*oracle, *words])
    started = time.time_ns()
    status = os.spawnvp(os.P_WAIT, oracle[0], [*oracle, *words])
    for call in () if status else calls:
        if not call.output.startswith(f"{home}/tree/"):
            append(f"{home}/outside", b"")
        elif os.path.isfile(call.output):
            _record(call, _inputs(oracle, call, home), started, home)
    return status


def _record(call: Call, inputs: list[str], started: int, home: str) -> None:
    """Keep a unit's object, depfile, command and input texts, and stamp the object that the build gets."""
    tree, texts, outside = f"{home}/tree", {}, {}
    for path in inputs:
        if path.startswith(f"{tree}/"):  # the build may rewrite or delete it
            texts[path.removeprefix(f"{tree}/")] = name = text_digest(content := read(path), tree)
            if not os.path.exists(f"{home}/texts/{name}"):
                write(draft := f"{home}/texts/.{os.getpid()}", content)
                os.rename(draft, f"{home}/texts/{name}")
        else:
            outside[path] = os.stat(path).st_mtime_ns
    identity, elf = call.identity(tree), read(call.output)
    key = sha256(ascii((identity, texts)).encode()).hexdigest()[:16]
    os.makedirs(folder := f"{home}/records/{key}", exist_ok=True)
    write(f"{folder}/object", elf)
    if os.path.isfile(call.depfile):
        write(f"{folder}/depfile", read(call.depfile).replace(os.fsencode(tree), TREE.encode()))
    (output, source), flags = identity
    about = {
        "key": key, "output": output.removeprefix(f"{TREE}/"), "source": source.removeprefix(f"{TREE}/"),
        "folder": os.path.relpath(os.getcwd(), tree), "given": call.given.replace(tree, TREE), "flags": flags,
        "environment": dict(os.environ), "started": started, "texts": texts, "outside": outside,
    }  # fmt: skip
    write(f"{folder}/call", marshal.dumps(about, 4))
    write(call.output, stamped(elf, stamp(key, ORACLE).encode()))


def _inputs(oracle: list[str], call: Call, home: str) -> list[str]:
    """Ask the oracle for the source and headers that it read. The build's own depfile may lack some."""
    listing = f"{home}/texts/.{os.getpid()}.d"
    os.makedirs(os.path.dirname(listing), exist_ok=True)
    argv = [*oracle, *call.flags, "-w", "-M", "-MT", "unit", "-MF", listing, call.given]
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    os.waitpid(os.posix_spawnp(argv[0], argv, os.environ, file_actions=quiet), 0)
    rule = os.fsdecode(read(listing)) if os.path.exists(listing) else ""
    rule = rule.replace("\\\n", " ").replace("\\ ", "\0").replace("\\#", "#").replace("$$", "$")
    names = (word.replace("\0", " ") for word in rule.partition("\n")[0].split(" ")[1:])
    return list(dict.fromkeys(_absolute(name) for name in (call.given, *names) if os.path.isfile(name)))


def _absolute(name: str) -> str:
    """Make a path absolute.

    Its links are kept, as the build may point them elsewhere, unless a ".." goes through one.
    """
    path = os.path.abspath(name)
    return path if os.path.isfile(path) and os.path.samefile(path, name) else os.path.realpath(name)
