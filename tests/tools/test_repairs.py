"""Faults of an assembler, put into real objects."""

import subprocess

from kbisect.binary.listing import unsound_differences
from kbisect.binary.objfile import Object
from kbisect.explain.evidence.rules import patch_sites, weak_calls
from kbisect.model.arch import architecture


def assembled(path, arch, text):
    subprocess.run([architecture(arch).tool("as"), "-o", path], input=text, text=True, check=True)
    return path


def relocations(source):
    return [(section.name, one.offset, one.kind, one.addend) for section, one in source.relocations()]


def repaired(repair, arch, tmp_path, template, right, wrong):
    """The mark. The repair must give the right object's relocations, and find nothing to do in that."""
    good, bad = (
        assembled(tmp_path / f"{n}.o", arch, template.format(way)) for n, way in enumerate((right, wrong))
    )
    assert repair(architecture(arch), Object.read(good), good, good) is None
    mended = Object.read(bad)
    mark = repair(architecture(arch), mended, bad, good)
    mended.write(tmp_path / "mended.o")
    assert relocations(Object.read(tmp_path / "mended.o")) == relocations(Object.read(good))
    return mark


def test_a_weak_call_gets_its_relocation_back(tmp_path):
    text = (
        ".type f, %function\nf: bl {}\nret\n.size f, .-f\n"
        ".weak hook\n.type hook, %function\n.Lhook:\nhook: ret\n.size hook, .-hook\n"
    )
    assert (
        "the weak hook" in repaired(weak_calls.repair, "arm64", tmp_path, text, "hook", ".Lhook").description
    )


def test_a_table_entry_is_moved_onto_its_operand(tmp_path):
    text = 'movabs $1, %rax\n1: ret\n.section sites,"a"\n.long 1b - {} - .\n'
    mark = repaired(patch_sites.repair, "x86_64", tmp_path, text, 8, 0)
    assert mark.section == "sites" and "miss the operand of a movabs by 8 bytes" in mark.description


def test_only_what_sound_compilers_agree_on_counts_as_a_difference(tmp_path):
    text = "static int g(int a) { return 2 * a; } int f(int a) { return g(a); } const long sizes[] = {1, N};"

    def compiled(name, *flags):
        subprocess.run([*flags, "-xc", "-", "-c", "-o", tmp_path / name], input=text, text=True, check=True)
        return tmp_path / name

    oracle = compiled("a.o", "gcc", "-O0", "-DN=2")
    assert unsound_differences(oracle, compiled("b.o", "clang-19", "-O2", "-DN=2", "-fdata-sections")) == []
    [line] = unsound_differences(oracle, compiled("c.o", "gcc", "-O2", "-DN=3"))
    assert line.startswith("variable sizes: from byte 8, oracle 02")
