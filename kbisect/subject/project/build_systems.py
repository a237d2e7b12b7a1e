"""Recognizes a project's build system by its files, and gives its usual commands."""

import re
from pathlib import Path
from typing import NamedTuple

_CROSS_CMAKE = " -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_CROSSCOMPILING_EMULATOR={run}"


class Commands(NamedTuple):
    """How one build system configures, builds and tests. The test is "" if it has no usual one."""

    system: str
    configure: str
    build: str
    test: str
    # Builds the programs that the test would otherwise build itself, from the oracle's objects.
    test_programs: str = ""
    # A program that is named like a test. It is only offered, as it may exit 0 whatever it finds.
    likely_test: str = ""


def usual_commands(source: Path, is_cross: bool) -> Commands:
    """Give the commands for the build system at the top of a source tree. A finished makefile comes first."""
    makefile = next(
        (path for name in ("GNUmakefile", "makefile", "Makefile") if (path := source / name).is_file()), None
    )
    if makefile and not ((source / "configure").is_file() and (source / "Makefile.in").is_file()):
        return _make(makefile.name, makefile.read_text(errors="replace"))
    if (source / "configure").is_file():
        return _autotools(source, "sh ./configure", is_cross)
    if (source / "CMakeLists.txt").is_file():
        test = "ctest --test-dir build --output-on-failure --no-tests=error" * _enables_ctest(source)
        configure = f"cmake -S . -B build{_CROSS_CMAKE * is_cross}"
        likely_test = "" if test else _likely_test(source)
        return Commands("CMake", configure, "cmake --build build", test, likely_test=likely_test)
    if (source / "meson.build").is_file():
        test = "meson test -C build --no-rebuild --print-errorlogs"
        return Commands("Meson", "meson setup build", "ninja -C build all meson-test-prereq", test)
    if (source / "configure.ac").is_file():
        return _autotools(source, "autoreconf --install && ./configure", is_cross)
    return Commands("make", "", "make", "")


def _enables_ctest(source: Path) -> bool:
    files = (path for name in ("CMakeLists.txt", "*.cmake") for path in source.rglob(name) if path.is_file())
    return any(re.search(rb"(?i)enable_testing|add_test|\bCTest\b", path.read_bytes()) for path in files)


def _likely_test(source: Path) -> str:
    """Give the path of the first program that CMake builds and that is named like a test, or ""."""
    for path in sorted(filter(Path.is_file, source.rglob("CMakeLists.txt"))):
        for name in re.findall(
            r"(?im)^\s*add_executable\s*\(\s*([\w-]+)\s", path.read_text(errors="replace")
        ):
            if re.search(r"(?i)(^|[_-]|unit|run|self)test", name):
                return str("build" / path.parent.relative_to(source) / name)
    return ""


def _make(name: str, makefile: str) -> Commands:
    """Give make's commands. A makefile that sets CC ignores the variable, so it gets an argument."""
    own = re.search(r"^CC[ \t]*:?=[ \t]*\S+((?:[ \t]+-[\w=+-]+)*)", makefile, re.M)
    make = f"make 'CC={{cc}}{own[1]}'" if own else "make"
    return Commands("make", "", make, *_test_commands(name, makefile, make))


def _autotools(source: Path, configure: str, is_cross: bool) -> Commands:
    configure += " --host={triple}" * is_cross
    if (source / "Makefile.am").is_file():  # with no tests to run, `check` only builds their programs
        return Commands("autotools", configure, "make && make check TESTS=", "make check")
    template = source / "Makefile.in"
    makefile = template.read_text(errors="replace") if template.is_file() else ""
    return Commands("configure and make", configure, "make", *_test_commands("Makefile", makefile, "make"))


def _test_commands(name: str, makefile: str, make: str) -> tuple[str, str]:
    """Give the command for the target `check` or `test`, and one that makes only what that target needs.

    A target that only builds a program of that name is no test.
    """
    for target in ("check", "test"):
        rules = re.findall(
            rf"^(?:[\w.-]+[ \t]+)*{target}(?:[ \t]+[\w.-]+)*[ \t]*:(?!=)((?:.*\\\n)*.*)((?:\n\t.*)*)",
            makefile,
            re.M,
        )
        needs, recipe = ("".join(rule[part] for rule in rules) for part in (0, 1))
        if rules and not re.search(rf"-o\s*(\$@|{target})(?!\S).*\Z", recipe):
            # Where the target has no recipe, what it needs are the tests themselves.
            has_programs = recipe and needs.strip() and not needs.startswith(":")
            without_recipe = f"echo '{target}: ;' | {make} -f {name} -f - {target}"
            return f"{make} {target}", without_recipe if has_programs else ""
    return "", ""
