"""Rule: the kernel faults on an instruction that the candidate emitted and the CPU lacks."""

import re

from kbisect.binary.disassembly import Instruction, mnemonics
from kbisect.explain.evidence.experiment import Experiment
from kbisect.model.finding import Evidence

_ILLEGAL = re.compile(r"invalid opcode|(undefined|illegal) instruction", re.I)
_EARLY_FAULT = re.compile(r"early.(fixup.)?exception")
_TRAPS = ("ud0", "ud1", "ud2", "udf", "unimp", "brk", "ebreak", "int3", "(bad)", ".")


def find(experiment: Experiment) -> Evidence | None:
    if not experiment.is_boot_failure:
        return None
    seen = experiment.case.seen
    is_illegal, is_early = _ILLEGAL.search(seen.title), _EARLY_FAULT.search(seen.title)
    if not seen.boot.blocks or not (is_illegal or is_early):
        return None
    path = experiment.examiner.executed_path(experiment.case, most=1)
    steps = [step for function in path.values() for step in function]
    stop = [step for step in steps if [step.address] == seen.boot.addresses[:1] and seen.kind == "crash"]
    is_certain = bool(stop and is_illegal)
    if not is_certain:  # a fault that is too early for a report leaves only its block
        stop = [step for step in steps if is_early and step.block == len(seen.boot.blocks)]
    suspects = [
        step.instruction for step in stop if not step.linked and not step.instruction.text.startswith(_TRAPS)
    ]
    if not suspects:
        return None
    by_flag = _brought_by_a_flag(experiment, suspects, "it faults" if is_certain else "it likely faults")
    return by_flag or (_by_name(experiment, suspects[0]) if is_certain else None)


def _brought_by_a_flag(
    experiment: Experiment, suspects: list[Instruction], it_faults: str
) -> Evidence | None:
    """Give evidence that joins all the instructions which one -m flag in --cc brings."""
    for switch in experiment.examiner.candidate.switches:
        objects = experiment.recompiled(switch) if switch.drop and switch.drop[0].startswith("-m") else []
        left = {name for path in objects for name in mnemonics(experiment.arch, path)}
        for one in (one for one in suspects if left and one.mnemonic not in left):
            flag = " ".join(switch.drop)
            evidence = f"{it_faults} on {one.mnemonic}, which only {flag} makes the candidate emit"
            return Evidence(f"flag {experiment.arch.name} {flag}", evidence, instruction=one.mnemonic)
    return None


def _by_name(experiment: Experiment, one: Instruction) -> Evidence:
    """Give evidence for one instruction. A system register counts as part of it."""
    operands = one.text.partition("<")[0].partition(" ")[2]
    form = " ".join([one.mnemonic, *re.findall(r"\b(?:[a-z]\w*_\w+|[a-z]{4,})\b", operands)])
    evidence = f"it faults on {form}, an instruction that the CPU does not have"
    return Evidence(f"instruction {experiment.arch.name} {form}", evidence, instruction=one.mnemonic)
