"""Describes each architecture, from its file in toolchains/arch/."""

from functools import cache

import msgspec

from kbisect.base.errors import UsageError
from kbisect.base.files import data_folder, read_toml


class Call(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A direct call or jump to a function, whose target is in its last four bytes."""

    pattern: str  # of the instruction, as objdump prints it
    relocations: list[int]  # the kinds that a call can have; the first is the one to give it
    address: str = "(?!)"  # the pattern of an instruction that takes a function's address in the same way
    addend: int = 0
    # Where addends are kept in the code: the bits that hold it, and what they hold for the function's start.
    field: int = 0
    in_place: int = 0
    # The calls of the other instruction set (see `mode_bits`): a pattern, a relocation and all four bytes.
    other_mode: list[tuple[str, int, int]] = []


class Emulator(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How to run the arch's functions on Unicorn. Constants and registers have Unicorn's names."""

    arch: str
    mode: str
    model: str
    word: int  # the size of a pointer
    pc: str
    sp: str
    result: str  # holds a function's integer result
    # The registers that a callee may change, less the one with the return address; and those that it may not.
    scratch: list[str]
    preserved: list[str]
    # Registers that hold a pointer at all times, such as that to the current task. They get a made-up one.
    pointers: list[str]
    # The instructions that C code traps with, each as a mask and the masked value of four bytes.
    traps: list[tuple[int, int]]
    # The registers that pass integers, as numbers of words: in the kernel, within GDB's list of registers;
    # in a program, within a signal's `mcontext_t`.
    gdb_arguments: list[int]
    signal_arguments: list[int]
    illegal_exception: int  # the number of the exception for an unknown instruction; any other is a crash
    # These patterns serve to follow a value back through objdump's text.
    sets_no_operand: str
    conditional: str  # a branch
    names: dict[str, str] = {}  # of the registers that objdump calls otherwise; * stands for a number
    floats: list[str] = []  # the floating-point registers to follow
    misrun: str = ""  # a pattern for the instructions that Unicorn runs wrongly, or not the same each time
    stale: tuple[str, int] | None = None  # a register, and the bits of it that a hooked access leaves set
    flags: str = ""  # the register with the condition codes
    sets_flags: str = ""
    uses_flags: str = ""
    destination_is_last: bool = False
    settings: dict[str, int] = {}  # registers to set at the start, as to turn on floating point
    return_address_size: int = 0  # on the stack
    pc_past_exception: int = 0  # Unicorn reports an exception with the PC this far past its instruction
    has_relative_jump_table: bool = True  # how the kernel lists the sites of its static keys
    # Assembly for the routines that code calls in a convention of their own.
    library: str = ""


class Architecture(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """All that kbisect needs to know to build, run and inspect code for one architecture."""

    name: str
    # Other names that --arch accepts.
    aliases: list[str]
    # Kbuild's ARCH, and the config that `defconfig` stands for.
    kbuild_arch: str
    defconfig: str
    # The GNU triple: the prefix of the oracle and of binutils.
    triple: str
    # The bootable image that Kbuild makes, relative to the build folder.
    image: str
    # Shell that turns the short link's ./vmlinux into a bootable ./image. $CROSS is the binutils prefix.
    pack: str
    # The physical address of the image, for code that runs before paging and for reading guest memory.
    load_address: int
    # Whether QEMU can start vmlinux as well as the image. If so, it must accept both files of a mix.
    loads_elf: bool
    qemu: list[str]
    command_line: str
    # For projects: QEMU's user mode, and Debian's package with the C library for cross builds.
    user_qemu: str
    libc: str
    # Finds the program counter in QEMU's `info registers`.
    pc_pattern: str
    # Units that are built into the image, but that no boot under QEMU runs.
    never_runs: list[str]
    # Debian packages, by a program that each provides.
    packages: dict[str, str]
    # For each kind of planted fault, pairs of a pattern for a line of assembly and its replacement.
    faults: dict[str, list[tuple[str, str]]]
    trap: str  # an instruction that stops a kernel
    call: Call
    emulator: Emulator
    # The instructions that end a block.
    branch: str
    # How a prologue takes stack. Each pattern has two groups: pages of 4096 bytes, and bytes.
    frame: list[str]
    # Bits of a function's address that choose an instruction set.
    mode_bits: int = 0
    # A spinning CPU does not give way to the next; see judge/boot/spare_cpu.py.
    needs_spare_cpu: bool = False
    smp: str = "{cpus}"  # QEMU's -smp, for more than one CPU
    smp_command_line: str = ""  # what the kernel's command line gains with more than one CPU

    def tool(self, name: str) -> str:
        """Give the name of a cross tool, such as "aarch64-linux-gnu-nm" for "nm"."""
        return f"{self.triple}-{name}"

    def with_triple(self, triple: str) -> "Architecture":
        """Give a copy that uses another GNU triple, without the packages of the old triple's tools."""
        if triple == self.triple:
            return self
        packages = {name: package for name, package in self.packages.items() if self.triple not in name}
        return msgspec.structs.replace(self, triple=triple, packages=packages)

    def expand(self, text: str) -> str:
        """Fill in {arch} and {triple} in a text."""
        return text.replace("{arch}", self.name).replace("{triple}", self.triple)


def arch_names() -> list[str]:
    return sorted(path.stem for path in (data_folder("toolchains") / "arch").glob("*.toml"))


@cache
def _read(name: str) -> Architecture:
    table = read_toml(data_folder("toolchains") / "arch" / f"{name}.toml")
    return msgspec.convert({"name": name, **table}, Architecture)


def architecture(name: str) -> Architecture:
    """Give the architecture with this name or alias, or raise UsageError."""
    wanted, names = name.strip().lower(), arch_names()
    if wanted in names:
        return _read(wanted)
    for known in names:
        if wanted in _read(known).aliases:
            return _read(known)
    raise UsageError(f"unknown arch {name!r}; use one of {', '.join(names)}")


def is_arch(name: str) -> bool:
    return any(name.strip().lower() in (known, *_read(known).aliases) for known in arch_names())
