"""Functions, passes and briefs: the policy, on the scripted subject."""

from pathlib import Path

import pytest
from scripted import FAST, bug
from scripted_instruments import FUNCTIONS, ScriptedSplit

PASSES = "".join(
    f'[[switches]]\nname = "without {name}"\nadd = ["-fno-{name}"]\nis_pass = true\n'
    for name in ("gvn", "licm")
)


def explained(agent, *options):
    [finding] = agent.json("run", "--all", *options, status=1)["findings"]
    return finding, (agent.bundle(finding) / "brief.md").read_text()


@pytest.mark.parametrize("functions", [["f7"], ["f10", "f2"]])
def test_a_failure_is_narrowed_to_the_functions_that_it_needs(agent, functions):
    finding, brief = explained(agent.plant(one=bug("crash", "a", functions=functions)))
    assert (finding["narrowed"], finding["functions"]) == ("function", functions)
    assert f"`{', '.join(functions)}`" in brief.splitlines()[2]
    assert "Not verified" in brief and (agent.bundle(finding) / "fs-a/slice.c").exists()


def probes_of(agent, **how):
    document = agent.plant(one=bug("crash", "a", functions=["f7"], **how)).json(
        "run", "--all", "--no-cache", status=1
    )
    [finding] = document["findings"]
    return finding, document["extra_probes"]


def test_the_brief_show_and_the_page_lead_with_the_difference(agent):
    finding, _ = probes_of(agent, differs=["f7"])
    assert finding["difference"] == "in `f7`, it shows one (a.c:7)"
    brief = agent("show", finding["id"]).out
    assert brief.splitlines()[2] == "- Difference: `` in `f7`, it shows one (a.c:7) ``"
    assert "    a.c:7: x = y;\n    The candidate's instructions" in brief and ":\n      one\n" in brief
    page = Path(agent.json("report")["html"])
    assert "Difference: in `f7`, it shows one" in (agent.folder / page).read_text()


def test_a_function_that_differs_is_tried_first_and_is_still_proven(agent):
    _, unaided = probes_of(agent)
    _, aided = probes_of(agent, differs=["f7"])
    misled, _ = probes_of(agent, differs=["f1", "f2", "f9"], says="Oops")
    assert aided < unaided and (misled["functions"], misled["difference"]) == (["f7"], "")
    assert "No difference was found: `9 made-up inputs show none`" in agent("show", misled["id"]).out


def test_a_difference_in_a_function_that_no_probe_names_is_a_guess(agent):
    finding, _ = explained(agent.plant(one=bug("crash", "x", functions=["not one of them"], differs=["f2"])))
    assert (finding["narrowed"], finding["difference"]) == ("unit", "a guess: in `f2`, it shows one (a.c:7)")


def test_it_is_data_only_if_the_switching_itself_is_sound(agent):
    finding, brief = explained(agent.plant(one=bug("crash", "a", functions=[])))
    assert (finding["narrowed"], finding["functions"]) == ("data", []) and "- Data:" in brief
    finding, brief = explained(agent.plant(one=bug("crash", "a", functions=[], breaks_the_switching=True)))
    assert finding["narrowed"] == "unit" and "breaks the oracle's own object too" in brief


def test_no_function_is_named_without_its_controls(agent):
    finding, brief = explained(agent.plant(one=bug("crash", "a", functions=["not one of them"])))
    assert (finding["narrowed"], finding["functions"]) == ("unit", [])
    assert "with every function kept, it passes" in brief


def test_without_a_trace_it_is_not_data_if_some_function_may_have_run(agent):
    finding, brief = explained(agent.plant(one=bug("crash", "x", functions=[], without_twin=["f1"])))
    assert finding["narrowed"] == "unit" and "no trace" in brief


def test_the_brief_says_when_the_rest_of_the_file_could_not_be_tested(agent, monkeypatch):
    def split(self, kept):
        if len(kept) == len(FUNCTIONS) - 1:
            return self.reader.keep([bug("link", "a") | {"name": "apart"}])
        return whole(self, kept)

    whole = ScriptedSplit.object
    monkeypatch.setattr(ScriptedSplit, "object", split)
    finding, brief = explained(agent.plant(one=bug("crash", "a", functions=["f7"], differs=["f7"])))
    assert finding["functions"] == ["f7"] and "not seen to pass without these: `` it gives link" in brief


def test_narrowing_keeps_to_the_budget(agent):
    finding, brief = explained(
        agent.plant(one=bug("crash", "a", functions=["f2", "f9"])), "--only", "fs/a.c", "--max-probes", 2
    )
    assert finding["narrowed"] == "unit" and "more than 2 probes" in brief


def test_single_passes_are_tried_only_if_turning_off_all_helps(agent, world):
    (agent.folder / "mine.toml").write_text(PASSES)
    agent.plant({"toolchain": "mine.toml"}, one=bug("crash", "a", cure="-fno-licm"))
    finding, brief = explained(agent)
    assert finding["curing_pass"] == "without licm" and "only `without licm` cures it" in brief

    agent.rebuild(one=bug("crash", "a", says="Oops"), harmless=bug("slow", "a", work=0, cure="-fno-gvn"))
    finding, _ = explained(agent)
    assert (agent.bundle(finding) / "switches.txt").read_text().count("fails without any of the passes") == 2


def test_a_compiler_that_can_stop_after_any_pass_is_bisected(agent, world):
    world.passes = [f"pass{number}" for number in range(200)]
    finding, _ = explained(agent.plant(one=bug("crash", "a", cure="pass137")))
    assert finding["curing_pass"] == "stopping before pass137"


def test_explain_does_what_no_explain_left(agent, world):
    finding, brief = explained(agent.plant(one=bug("crash", "a")), "--no-explain")
    assert finding["narrowed"] == "" and "kbisect explain" in brief and not world.count("slice")
    assert "- Function: `f3`" in agent("explain", "riscv-a").out
    result = agent.json("explain", "riscv-a")
    assert (result["finding"]["functions"], result["bundle"]) == (["f3"], str(agent.bundle(finding)))
    assert result["extra_probes"] == 0 and explained(agent, "--no-explain")[0]["functions"] == ["f3"]
    assert agent.json("list")["findings"][0]["functions"] == ["f3"]
    agent.rebuild()
    agent.refuses("explain", "riscv-a", saying="it passes with this candidate", status=3)


def test_reduce_says_how_to_get_clang_format(agent, monkeypatch):
    finding, brief = explained(agent.plant(one=bug("compile", "a")))
    assert finding["functions"] == ["f3"] and "kbisect reduce" in brief
    monkeypatch.setenv("PATH", "/nowhere")
    agent.refuses("reduce", finding["id"], saying="apt-get install clang-format", status=3)


def test_the_failure_that_is_narrowed_is_the_findings_own(agent):
    real, other = bug("warning", "a", functions=["f2"]), bug("crash", "a", functions=["f1"], builder=FAST)
    finding, _ = explained(agent.plant(other=other, real=real))
    assert (finding["kind"], finding["functions"]) == ("warning", ["f2"])
