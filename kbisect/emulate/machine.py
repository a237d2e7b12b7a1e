"""Holds the builds of one unit in an emulated machine, and runs their functions."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from ctypes import Array, addressof, byref, c_uint32, c_uint64, c_void_p, memmove, memset, sizeof, string_at
from typing import NamedTuple

from kbisect.base.cache import Cache
from kbisect.binary.objfile import FUNC, Symbol
from kbisect.emulate import layout, structs
from kbisect.emulate.glue import Prototype
from kbisect.emulate.image import Image, Linker
from kbisect.emulate.layout import End
from kbisect.emulate.native import describe_cpu, load_core
from kbisect.emulate.runtime import Runtime
from kbisect.emulate.structs import CELL, COMPARISON, ITEM, ORIGIN, RANGE, STEP, Cell

CANDIDATE, LEADER = 0, 1  # slots
LEADER_BLOCKS = 2500
LEADER_EVENTS = 40
# A follower that needs more blocks than this many times the leader's, and a few more, does not finish.
FOLLOWER_SLOWDOWN, FOLLOWER_BLOCKS = 20, 10_000
MOST_SIGNATURES = 1 << 14
CAPTURED_SEED = 1 << 63  # that of an input from a real run, which no search draws


class Input(NamedTuple):
    """All that a run depends on. The seed makes up whatever the cells lack."""

    seed: int
    packed_cells: bytes = b""

    @property
    def cells(self) -> list[Cell]:
        return [*map(Cell._make, CELL.iter_unpack(self.packed_cells))]

    def with_value(self, index: int, value: int) -> "Input":
        """Give a copy in which one cell has another value."""
        start, packed = index * CELL.size + 8, self.packed_cells
        return Input(self.seed, packed[:start] + (value % 2**64).to_bytes(8, "little") + packed[start + 8 :])


class Trace(NamedTuple):
    """What one run did."""

    input: Input  # for the leader, with exactly the cells that it used
    items: bytes
    origins: bytes
    events: int
    end: int
    end_address: int
    blocks: int
    junk: int  # the byte that its stack and its registers started with
    new_edges: int
    focus: int  # how many cells had been read at the last new edge


class Step(NamedTuple):
    """One executed instruction, with the registers before it."""

    pc: int
    loaded: int
    stored: int
    size: int
    registers: tuple[int, ...]


class Machine:
    """One Unicorn machine. Methods that read more of a run than its Trace apply to the latest one."""

    def __init__(self, runtime: Runtime, linker: Linker, cache: Cache, pattern: int) -> None:
        self._runtime, self._linker, self._core = runtime, linker, load_core(cache)
        cpu, settings = describe_cpu(runtime.arch)
        address = self._core.machine_open(
            byref(cpu), (c_uint64 * len(settings))(*settings), len(settings) // 2
        )
        self._handle, self._state = c_void_p(address), structs.State.from_address(address)
        self._run = self._state.run
        self._mailbox = structs.Mailbox.from_address(self._state.mailbox)
        self._signatures = (structs.Signature * MOST_SIGNATURES)()
        self._signature_of_symbol = (c_uint32 * layout.MOST_SYMBOLS)()
        self._state.signatures = addressof(self._signatures)
        self._state.signature_of_symbol = addressof(self._signature_of_symbol)
        self._state.host, self._run.pattern = runtime.host, pattern
        self._items, self._cells = addressof(self._state.items), addressof(self._state.cells)
        self._origins = addressof(self._state.origins)
        self._keys: list[structs.StaticKey] = []
        self._glue_loaded = 0
        self.prototypes: dict[int, Prototype] = {}  # by the number of the signature
        self.names: list[str] = []  # by the number in a token

    def close(self) -> None:
        self._core.machine_close(self._handle)

    def load(self, image: Image) -> None:
        sections, table = image.sections, self._runtime.arch.emulator
        for name in (".library", ".code", ".constants"):
            if section := sections.get(name):
                memmove(
                    self._state.code + section.address - layout.CODE, bytes(section.data), len(section.data)
                )
        constants, variables = sections[".constants"], sections[".variables"]
        self._state.images[image.slot] = structs.LoadedImage(
            sections[".library"].address,
            sections.get(".code", constants).address,
            constants.address,
            constants.address + constants.size,
            variables.address,
            len(variables.data),
            bytes(variables.data),
        )
        for site in image.static_keys(table.word, table.has_relative_jump_table):
            self._keys.append(structs.StaticKey(site[0], site[1] | self._mode_at(image, site[0]), site[2]))
            self._core.machine_watch_key(self._handle, byref(self._keys[-1]))
        self._name_ranges()

    def _mode_at(self, image: Image, address: int) -> int:
        """Give the bits that choose the instruction set at an address."""
        bits = self._runtime.arch.mode_bits
        around = (one for one in image.functions.values() if 0 <= address - (one.value & ~bits) < one.size)
        return next((one.value & bits for one in around), 0) if bits else 0

    def _name_ranges(self) -> None:
        """Tell the core where the shared variables are, and what the first two builds both have by name."""
        images = self._linker.images
        common = set.intersection(*({one.name for one in image.symbols} for image in images[: LEADER + 1]))
        self.names = sorted(name for name in common if "." not in name)
        numbers = {name: number for number, name in enumerate(self.names)}
        ranges = {}
        for image in images:
            for one in sorted(image.symbols, key=lambda one: one.name):  # of aliases, the last name wins
                if one.name in numbers:
                    ranges[one.value] = (self._extent(one), numbers[one.name], False)
        ranges |= {one.value: (one.value + one.size, 0, True) for one in self._linker.shared.values()}
        self._state.ranges = b"".join(RANGE.pack(start, *ranges[start]) for start in sorted(ranges))
        self._state.range_count = len(ranges)

    @staticmethod
    def _extent(symbol: Symbol) -> int:
        """Give the end of the addresses that stand for a symbol. Within a function they differ by build."""
        return symbol.value + (1 if symbol.kind == FUNC else symbol.size)

    def add_signatures(self, prototypes: list[Prototype]) -> list[int]:
        """Build the glue of these prototypes, and give the number of each."""
        first = len(self.prototypes) + 1
        for prototype, place in zip(
            prototypes, self._runtime.places(one.text for one in prototypes), strict=True
        ):
            self.prototypes[number := len(self.prototypes) + 1] = prototype
            self._signatures[number] = structs.Signature(
                place.start,
                place.stop,
                place.start,
                len(prototype.arguments),
                len(prototype.results),
                prototype.has_format,
                prototype.type.never_returns,
                tuple(leaf.field for leaf in (*prototype.arguments, *prototype.results)),
            )
        new = bytes(self._runtime.glue[self._glue_loaded :])
        memmove(self._state.glue + self._glue_loaded, new, len(new))
        self._glue_loaded += len(new)
        return list(range(first, first + len(prototypes)))

    def set_callee(self, symbol: int, signature: int) -> None:
        self._signature_of_symbol[symbol] = signature

    def set_indirect_callee(self, signature: int) -> None:
        """Give the indirect call at which the latest run stopped its signature, or 0 if that is unknown."""
        self._state.sites[self._state.site_count] = (self._run.end_pc, signature)
        self._state.site_count += 1

    def start_function(self, signature: int) -> None:
        """Choose the prototype for the next runs, and forget what earlier ones covered."""
        self._run.signature, self._state.site_count = signature, 0
        memset(self._state.edges, 0, layout.EDGES)
        memset(self._state.successors, 0, sizeof(self._state.successors))
        self.forget_entered()

    def divert(self, size: int) -> Array[structs.Diversion]:
        """Give a table that can divert each instruction in the first `size` bytes of the candidate's slot."""
        self._diversions = (structs.Diversion * size)()
        self._core.machine_divert(self._handle, self._diversions)
        return self._diversions

    def add_diverted_code(self, address: int, code: bytes) -> None:
        self._core.machine_add_diverted_code(self._handle, address, code, len(code))

    def read_zeros(self) -> None:
        """From now on, let memory that the leader did not read hold zeros, as it does in a test case."""
        self._run.reads_zeros = True

    def forget_entered(self) -> None:
        memset(self._state.entered, 0, self._state.images[CANDIDATE].constants - layout.CODE)

    def has_entered(self, function: Symbol) -> bool:
        """Say whether a run has entered one of the candidate's functions."""
        return bool(self._state.entered[(function.value & ~self._runtime.arch.mode_bits) - layout.CODE])

    def lead(self, function: int, given: Input, junk: int, events: int, blocks: int, is_trial: bool) -> Trace:
        """Run the oracle's build for at most so many events and blocks, and make up what it reads.

        What a trial reaches still counts as new afterwards.
        """
        run = self._run
        run.slot, run.leads, run.most_blocks = LEADER, True, blocks
        run.most_events, run.is_trial = events, is_trial
        return self._start(function, given, junk)

    def follow(
        self, slot: int, function: int, leader: Trace, junk: int, detour: tuple[int, int] = (0, 0)
    ) -> Trace:
        """Run a build on the leader's input, for as many events as the leader had.

        While instructions are recorded, `detour` is a step and the address to go to in its place.
        """
        run = self._run
        run.slot, run.leads, run.most_events = slot, False, leader.events
        run.most_blocks = FOLLOWER_SLOWDOWN * leader.blocks + FOLLOWER_BLOCKS
        run.detour_step, run.detour_to = detour
        return self._start(function, leader.input, junk)

    def run_program(self, main: int, events: int, blocks: int, junk: int) -> Trace:
        """Run the only build as a whole program, with nothing made up. This is the machine's last run."""
        run = self._run
        run.slot, run.is_program, run.most_events, run.most_blocks = CANDIDATE, True, events, blocks
        return self._start(main, Input(0), junk)

    def _start(self, function: int, given: Input, junk: int) -> Trace:
        run = self._run
        run.function, run.junk, run.seed, run.given = function, junk, *given
        run.given_count = len(given.packed_cells) // CELL.size
        self._core.machine_run(self._handle)
        return Trace(
            Input(given.seed, string_at(self._cells, run.cells * CELL.size)) if run.leads else given,
            string_at(self._items, run.items * ITEM.size),
            string_at(self._origins, run.items * ORIGIN.size),
            run.events,
            run.end,
            run.end_address,
            run.blocks,
            junk,
            run.new_edges,
            run.focus,
        )

    @property
    def needs_signature(self) -> bool:
        return bool(self._run.end == End.NEEDS_SIGNATURE)

    def comparisons(self) -> Iterator[tuple[int, int, int, int, int]]:
        """Yield what the leader compared: both values, the site, their size, and its cells until then."""
        count = min(self._mailbox.comparisons, layout.MOST_COMPARISONS)
        return COMPARISON.iter_unpack(string_at(self._mailbox.log, count * COMPARISON.size))

    def steps(self) -> list[Step]:
        packed = string_at(self._state.steps, self._run.steps * STEP.size)
        return [Step(*row[:4], row[4:]) for row in STEP.iter_unpack(packed)]  # type: ignore[call-arg]

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record each instruction of the runs in the block."""
        self._core.machine_record(self._handle, True)
        try:
            yield
        finally:
            self._core.machine_record(self._handle, False)

    @contextmanager
    def sparing(self, registers: Collection[str]) -> Iterator[None]:
        """In the block, have each call out of the unit leave these scratch registers as they were."""
        self._run.spared = sum(1 << self._runtime.arch.emulator.scratch.index(name) for name in registers)
        try:
            yield
        finally:
            self._run.spared = 0

    def read_constant(self, address: int, size: int) -> bytes:
        """Read what some build's code, constants or variables start with. Give b"" for any other address."""
        sections = (one for image in self._linker.images for one in image.sections.values())
        found = next((one for one in sections if 0 <= address - one.address < len(one.data)), None)
        return bytes(found.data[address - found.address : address - found.address + size]) if found else b""

    def fresh_pointer(self, cell: Cell) -> int:
        return int(self._core.fresh_pointer(self._runtime.arch.emulator.word, cell.space, cell.address))
