"""Defines the emulator's address space, its limits and the numbers that Python and C both use."""

from enum import IntEnum

# The address space. Any other address is made-up memory.
NULL_SIZE = 0x1_0000  # on each side of zero
STACK_GUARD, STACK, STACK_END = 0x1A40_0000, 0x1A53_0000, 0x1A55_0000
MAILBOX, MAILBOX_END = 0x1A56_0000, 0x1A57_0000
GLUE, GLUE_END = 0x1A60_0000, 0x1AE0_0000
# Symbols that a unit does not define get addresses downwards from CODE, where a call can reach them.
SYMBOL_SPACING, MOST_SYMBOLS = 0x4000, 4096
# Each build of the unit has a slot for its code, followed by its constants, and a slot for its variables.
CODE, CODE_SLOT = 0x2130_0000, 0x100_0000
VARIABLES, VARIABLES_SLOT = 0x2730_0000, 0x400_0000
SLOTS = 4

# The limits of one run.
MOST_PAGES = 256
MOST_CELLS = 512
MOST_ITEMS = 8192
MOST_STEPS = 1 << 16
MOST_COMPARISONS = 512
MOST_FIELDS = 48  # the scalars in a prototype's arguments and result
MOST_EXTRAS = 16  # the arguments that a format asks for
MOST_REGISTERS = 64
MOST_SITES = 256  # of indirect calls
EDGES = 1 << 16
MOST_HANDED = 256  # the bytes that are compared of a stack object that is handed to a callee
BULK_SIZE = 1 << 16  # memcpy and its like are not run for more bytes than this

RESULT_OFFSET, VALUES_SIZE = 768, 1024  # arguments lie before this offset in the mailbox, the result after it
TOKEN = 0x100  # in an item's mask: the value stands for a pointer that each build has at another address


class Scalar(IntEnum):
    """The type of a made-up value."""

    UNKNOWN = 0
    INTEGER = 1
    POINTER = 2
    BOOL = 3
    FLOAT = 4
    SIGNATURE = 5  # not made up: it tells the other builds the type of an indirect call


class Space(IntEnum):
    """Where a made-up value lies. The answer to a run's nth call lies in the space ANSWERS + n."""

    MEMORY = 0
    ARGUMENTS = 1
    STATIC_KEYS = 2
    ANSWERS = 3


class Part(IntEnum):
    """The kind of an item in a trace. The last three each end an event."""

    WRITE = 0
    ARGUMENT = 1
    HANDED = 2  # an object on the stack that a callee got a pointer to
    BUFFER = 3  # the same, but its size is a guess
    RESULT = 4
    CLOBBERED = 5
    CALL = 6
    RETURN = 7
    TRAP = 8


class End(IntEnum):
    """Why a run ended."""

    RUNNING = 0
    FINISHED = 1  # it returned, trapped, called a function that never returns, or had enough events
    FAULT = 2
    LIMIT = 3
    UNKNOWN_INSTRUCTION = 4
    UNDEFINED_BEHAVIOUR = 5
    NEEDS_SIGNATURE = 6
    OUT_OF_ROOM = 7


class Token(IntEnum):
    """What a token stands for. This is its top byte."""

    STACK = 1
    NAMED = 2  # the rest is the name's number and an offset
    CODE = 3
    TEXT = 4  # the rest is a hash of the text
    SHARED = 5  # the rest is the address, which is in a variable that all builds share
    # These two say too little to differ from any other address in the unit.
    CONSTANT = 6
    PRIVATE = 7


def c_header() -> str:
    """Give all of these numbers as C macros."""
    macros = {name: value for name, value in globals().items() if name.isupper()}
    for kind in (Scalar, Space, Part, End, Token):
        macros |= {f"{kind.__name__.upper()}_{member.name}": member.value for member in kind}
    return "".join(f"#define {name} {value:#x}\n" for name, value in macros.items())
