"""Object checks: on real objects, and what comes of them on the scripted subject."""

import subprocess

import pytest
from agents import PROFILE
from harness import found
from scripted import bug

from kbisect.binary.flaws import UNREADABLE, Table, flaws, learn_tables
from kbisect.model.arch import architecture
from kbisect.model.finding import FLAW

ENTRY = '.pushsection __bug_table, "aw"; .long f - .; .short 1, 0; .popsection\n'
SOUND = f"""
.text; .globl f; .type f, @function; f: call w; ret; .size f, . - f
.weak w; .type w, @function; w: own: ret; .size w, . - w
{ENTRY * 2}
.section .init.data, "aw"; .globl v; .type v, @object; v: .quad 0; .size v, 8
.section __param, "a"; .type p, @object; p: .quad v
"""
TABLE = bug("flaw", *"abcdef", says="the entries of __bug_table are out of shape")


def assembled(path, text, compiler=("gcc",)):
    subprocess.run([*compiler, "-xassembler", "-c", "-o", path, "-"], input=text, text=True, check=True)
    return path


def test_a_table_is_learnt_from_what_every_object_bears_out(tmp_path):
    odd = '.section odd, "a"; .long 0; .quad f\n'
    objects = [
        assembled(tmp_path / "a.o", SOUND + odd),
        assembled(tmp_path / "b.o", ENTRY * 4 + odd + ".long 0"),
    ]
    assert learn_tables(objects) == {"__bug_table": Table(8, [0])}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (ENTRY * 2, ENTRY * 3, None),
        ('__param, "a"', '__param, "aw"', None),
        (".short 1, 0", ".short 1", "the entries of __bug_table are out of shape"),
        (".long f - .", ".long 0", "the entries of __bug_table are out of shape"),
        ('.init.data, "aw"', '.init.data, "ax"', "section .init.data is code"),
        ('.init.data, "aw"', '.init.data, "aw", @nobits', "section .init.data is zeros (@nobits)"),
        ('__param, "a"', '__param, ""', "section __param is not loaded"),
        (".globl v", ".weak v", "a global variable is weak"),
        (".globl v", "", "a global variable is local"),
        (".size v, 8", ".size v, 4", "a global variable has the wrong size"),
        ("call w", "call own", "a call to a weak function has no relocation"),
    ],
)
def test_only_what_no_sound_compiler_does_is_a_flaw(tmp_path, old, new, message):
    oracle, candidate = (
        assembled(tmp_path / "a.o", SOUND),
        assembled(tmp_path / "b.o", SOUND.replace(old, new)),
    )
    seen = flaws(architecture("x86_64"), candidate, oracle, learn_tables([oracle]))
    assert [flaw.message for flaw in seen] == ([f"bad object: {message}"] if message else [])


@pytest.mark.parametrize("order", [1, -1])
def test_gcc_and_clang_differ_in_ways_that_are_no_flaw(tmp_path, order):
    source = """
    struct s { long a; int n; int c[]; } one = {1, 2, {1}}, three = {1, 2, {1, 2, 3}};
    const int late __attribute__((section(".data..ro_after_init"))) = 1;
    """
    for compiler in (paths := {name: tmp_path / name for name in ("gcc", "clang-19")}):
        subprocess.run(
            [compiler, "-xc", "-c", "-o", paths[compiler], "-"], input=source, text=True, check=True
        )
    assert flaws(architecture("x86_64"), *list(paths.values())[::order], {}) == []


@pytest.mark.parametrize("order", [1, -1])
def test_riscv_assemblers_may_or_may_not_relocate_a_length(tmp_path, order):
    source = """
    call f; 1: nop; 2: call f
    .section .alternative, "a"; .4byte 1b - .; .4byte 2b - 1b
    """
    commands = {"gnu": ["riscv64-linux-gnu-gcc"], "llvm": ["clang-19", "--target=riscv64-linux-gnu"]}
    candidate, oracle = [assembled(tmp_path / name, source, command) for name, command in commands.items()][
        ::order
    ]
    assert (tables := learn_tables([oracle])) == {".alternative": Table(8, [0])}
    assert flaws(architecture("riscv"), candidate, oracle, tables) == []


def test_an_object_that_cannot_be_read_is_not_taken_for_sound(tmp_path):
    oracle, candidate = assembled(tmp_path / "a.o", SOUND), tmp_path / "b.o"
    candidate.write_bytes(oracle.read_bytes()[:-100])
    assert [flaw.message for flaw in flaws(architecture("x86_64"), candidate, oracle, {})] == [UNREADABLE]


def test_a_rare_flaw_is_related_to_what_else_fails_in_its_units(agent):
    agent.plant(table=TABLE | {"units": ["fs/b.o"]}, crash=bug("crash", "b"))("run", "--all", status=1)
    assert [agent.json("next", "--agent", name)["reason"] for name in ("one", "two")] == [None, "all-claimed"]


def test_a_flaw_hides_no_other_finding_and_holds_none_back(agent):
    result = agent.plant(table=TABLE, crash=bug("crash", "b")).json("run", "--all", status=1)
    assert found(result) == [("compile", *TABLE["units"]), ("crash", "fs/b.o")]
    assert "fs/a.o" in result["ran"]
    kinds = [agent.json("next", "--agent", name)["finding"]["kind"] for name in ("one", "two")]
    assert kinds == ["crash", "compile"]


def test_a_flaw_is_fixed_only_when_every_object_is_checked_and_sound(agent):
    [finding] = agent.plant(table=TABLE).json("run", "--all", status=1)["findings"]
    assert agent.json("replay", finding["id"], status=1)["fails"]
    for bugs in (
        {"table": TABLE | {"units": ["fs/c.o"]}},
        {"error": bug("compile", "a", stage="objtool")},
        {"worse": bug("flaw", "a", says=UNREADABLE.removeprefix(FLAW))},
    ):
        agent.rebuild(**bugs)
        agent("recheck", status=1)
    agent.rebuild(crash=bug("crash", "a"))
    assert not agent.json("replay", finding["id"])["fails"]
    assert agent.json("recheck")["findings"][0]["state"] == "fixed"


def test_only_a_switch_that_ends_the_flaw_cures_it(agent):
    (agent.folder / "mine.toml").write_text(PROFILE + '[[switches]]\nname = "idle"\n')
    agent.plant({"toolchain": "mine.toml"}, table=TABLE | {"cure": "-fno-gvn"})
    assert agent.json("run", "--all", status=1)["findings"][0]["cures"] == ["without gvn"]


def test_one_wrong_form_in_two_sections_is_one_cause(agent):
    sections = {name: bug("flaw", name, says=f"section .{name} is code") for name in "de"}
    result = agent.plant(table=TABLE, **sections).json("run", "--all", status=1)
    assert (len(result["findings"]), result["causes"]) == (3, 2)
