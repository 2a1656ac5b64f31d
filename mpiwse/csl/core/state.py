"""All the state of a tile. Times are in cycles.

Bursts and payloads live in the tile's heap, and are named by their block number; 0 is none.
"""

from enum import IntEnum, auto
from math import inf
from typing import Annotated

from mpiwse.csl.architecture import COLORS, MICROTHREADS, QUEUES, TASK_IDS
from mpiwse.csl.isa import Bindings, Fifo, Instruction, Op, Setup, Shape, VectorOp
from mpiwse.native.primitives import address_of, inline, viewer
from mpiwse.native.records import F32, I16, I32, U8, U16, U32, Array, Record

NEVER = inf
NOBODY = 255
UNLIMITED = 1 << 30
BLOCK_BYTES = 64
WORDS_IN_PLACE = 8
# The slot of a core's threads that its running task uses.
MAIN = 0
GENERATORS = 4


class Cargo(IntEnum):
    """What a burst's wavelets hold."""

    WORDS = 0
    HALVES = auto()
    PAIRS = auto()
    CONTROL = auto()
    # No wavelets: a neighbour has room for `count` more.
    CREDIT = auto()


class Burst(Record):
    """Wavelets in a row, evenly spaced in time. One alone may stand in `word`; the rest lie in a payload."""

    first: float
    last: float
    next: I32
    count: I32
    payload: I32
    offset: I32
    word: U32
    # The PE and the place in the source that sent it.
    origin: I32
    site: I32
    cargo: U8
    color: U8
    # Of the router that it is coming into.
    side: U8
    # The colour, or from the ramp the output queue, that regains room when it leaves.
    owes: U8
    advances_switch: U8
    # The low half of the first wavelet has been read.
    half_read: U8
    # The receiver's x or y, while it crosses a tile's edge.
    along: I32
    _unused: int


class Payload(Record):
    """Words that bursts share: here, in a block of their own, or on loan from the sender's memory."""

    address: int
    references: I32
    count: I32
    block: I32
    next_loan: I32
    words: Annotated[Array[U32], WORDS_IN_PLACE]
    _unused: int


class Queue(Record):
    head: I32
    tail: I32
    count: I32


class Route(Record):
    """One colour at one router."""

    # No wavelet may leave before `clock`, or go down the ramp before `room_at`.
    clock: float
    room_at: float
    setup: Setup
    # By the side that they came from; or, at a side with no neighbour, the side that they left by.
    waiting: Annotated[Array[Queue], 5]
    arrived: Queue
    # By side: wavelets that the neighbour has not yet passed on.
    unanswered: Annotated[Array[I16], 4]
    # How many wavelets the host is asking for.
    wanted: I32
    input_queue: U8
    has_filter: U8


class Phase(IntEnum):
    RUNNING = 0
    # It met a control wavelet, or a FIFO that was empty or full.
    CUT_BY_CONTROL = auto()
    CUT_SHORT = auto()


class Thread(Record):
    """A DSD operation under way. Fabric operands have their true colour, and one more than their queue or 0."""

    clock: float
    operands: Annotated[Array[int], 3]
    settings: int
    multiplier: U32
    done: I32
    total: I32
    site: I32
    # For each operand, one more than the static register that gets its last address.
    saves: Annotated[Array[U16], 3]
    microthread: U8
    phase: U8


class Variant(Record):
    code: Array[Instruction]
    constants: Array[int]
    # Each function's first instruction.
    functions: Array[I32]
    function_count: int
    shapes: Array[Shape]
    shape_count: int
    bindings: Bindings
    initial_memory: int
    data_bytes: int
    memory_bytes: int
    statics: int
    registers: int
    # The first static register of the scratch words, or -1.
    scratch: int
    boot: int


class Core(Record):
    clock: float
    memory: int
    registers: Array[int]
    routes: Array[Route]
    variant: Array[Variant]
    x: I16
    y: I16
    # The next instruction, or 0 between tasks; where the running function's registers and memory start.
    pc: I32
    frame: I32
    stack: I32
    task: I16
    # A bit for each thread slot in use; and the slot that the task wants for itself, if any.
    busy: U16
    waits_for: U8
    dead: U8
    # A launch that has not begun, and one that has not unblocked the command stream.
    launch: I32
    in_command: U8
    active: U32
    urgent: U32
    blocked: int
    # A bit for each colour with wavelets in the router, and down the ramp.
    routing: U32
    arrivals: U32
    # The payloads that lie in this PE's memory, and the bytes that they span.
    loans: I32
    lent_from: I32
    lent_to: I32
    # To find a loop that changes nothing: see `tasks._look_for_spinning`.
    effort: I32
    digest: int
    checks: I32
    switched_task: U8
    spinning: U8
    carry: U8
    control_mask: U8
    torn_down: U32
    flush_wanted: U16
    flushed: U16
    main_priority: U16
    timer_control: U16
    # When the counter read zero, or while it is stopped, its count. Then the last count that was read.
    timer_origin: float
    timestamp: int
    generator: U8
    random: Annotated[Array[U32], GENERATORS]
    input_color: Annotated[Array[U8], QUEUES]
    output_color: Annotated[Array[U8], QUEUES]
    output_count: Annotated[Array[I32], QUEUES]
    output_room_at: Annotated[Array[float], QUEUES]
    rotations: Annotated[Array[U16], QUEUES]
    link_free_at: Annotated[Array[float], 5]
    threads: Annotated[Array[Thread], MICROTHREADS + 1]
    ready_at: Annotated[Array[float], TASK_IDS]


class Trouble(IntEnum):
    """Why a PE stopped. `device.faults` has the words, and what the details mean."""

    NONE = 0
    OUTSIDE_MEMORY = auto()
    ASSERTION = auto()
    DIVISION_BY_ZERO = auto()
    STACK_OVERFLOW = auto()
    BAD_FUNCTION = auto()
    BAD_REGISTER = auto()
    BAD_ID = auto()
    BAD_COLOR = auto()
    BAD_OPERAND = auto()
    UNBOUND_QUEUE = auto()
    UNBOUND_TASK = auto()
    UNBOUND_CONTROL_TASK = auto()
    MICROTHREAD_CLASH = auto()
    QUEUE_NOT_EMPTY = auto()
    FIFO_FAULT = auto()
    HEAP_FULL = auto()


class Mishap(Record):
    trouble: int
    pe: int
    site: int
    first: int
    second: int


class Tile(Record):
    cores: Array[Core]
    x: int
    y: int
    width: int
    height: int
    whole_width: int
    whole_height: int
    is_wse3: int
    half_format: int
    # By colour: its place among a core's routes, or NOBODY.
    slots: Annotated[Array[U8], COLORS]
    slot_count: int

    # The wavelets that a queue holds, counting those on the ramp. The last of each is for a DSD that names none.
    input_room: Annotated[Array[int], QUEUES + 1]
    output_room: Annotated[Array[int], QUEUES + 1]
    router_room: int
    host_room: int

    hop_cycles: float
    ramp_cycles: float
    wavelet_cycles: float
    startup_cycles: float
    switch_cycles: float
    instruction_cycles: Annotated[Array[F32], len(Op)]
    element_cycles: Annotated[Array[float], len(VectorOp)]
    # Three for each operation: the bytes in an element of each operand.
    element_bytes: Annotated[Array[U8], 3 * len(VectorOp)]

    heap: int
    heap_blocks: int
    heap_top: int
    # The first free run of 2**n blocks.
    free: Annotated[Array[I32], 32]

    round: int
    # Nothing starts after the horizon in this round. Nothing is pending before `earliest`, or happened after `latest`.
    horizon: float
    earliest: float
    latest: float
    # No task starts on a PE that could take a host command.
    holding: int
    # The cores with something to do in this round and in the next, and the last round for which each was listed.
    agenda: Array[I32]
    agenda_count: int
    upcoming: Array[I32]
    upcoming_count: int
    listed: Array[int]
    wake_at: Array[float]
    # Two for each core: what was sent to it in even rounds and in odd ones.
    mail: Array[Queue]
    # By side: what is bound for the next tile.
    outgoing: Annotated[Array[Queue], 4]
    outgoing_bytes: Annotated[Array[int], 4]
    arguments: Annotated[Array[int], 16]
    argument_count: int
    # The task that a core would start next.
    choice: int

    # Where each operand's next run of elements starts, and the bytes between them.
    run_address: Annotated[Array[int], 3]
    run_stride: Annotated[Array[int], 3]

    mishap: Mishap
    # By site: the lowest PE whose index was out of range there, and the index, as `pe << 32 | index`.
    overruns: Array[int]
    # Bursts that stand for what was printed.
    printed: Queue
    work: int
    wavelets: int
    tasks: int


bursts_at = viewer(Burst)
payloads_at = viewer(Payload)
fifos_at = viewer(Fifo)


@inline
def burst_of(tile: Tile, handle: int) -> Burst:
    return bursts_at(tile.heap)[handle]


@inline
def payload_of(tile: Tile, handle: int) -> Payload:
    return payloads_at(tile.heap)[handle]


@inline
def route_of(tile: Tile, core: Core, color: int) -> Route:
    return core.routes[tile.slots[color]]


@inline
def fifo_of(core: Core, register: int) -> Fifo:
    return fifos_at(address_of(core.registers[register]))[0]


@inline
def has_color(tile: Tile, color: int) -> bool:
    return 0 <= color < COLORS and tile.slots[color] != NOBODY


@inline
def number_of(tile: Tile, core: Core) -> int:
    """The PE's place in the whole rectangle, row by row."""
    return core.y * tile.whole_width + core.x


def stop(tile: Tile, core: Core, trouble: int, site: int, first: int, second: int) -> None:
    """Of the PEs that fail in one round, the lowest is reported, so that the tiling does not show."""
    mishap, pe = tile.mishap, number_of(tile, core)
    if not core.dead and (not mishap.trouble or pe < mishap.pe):
        mishap.trouble, mishap.pe, mishap.site, mishap.first, mishap.second = trouble, pe, site, first, second
    core.dead = 1


@inline
def stir(core: Core, time: float) -> None:
    """Something has happened that a loop may have been waiting for."""
    core.checks = 0
    if core.spinning:
        core.spinning, core.clock = 0, max(core.clock, time)


def activate(core: Core, task: int, time: float) -> None:
    if not core.active >> task & 1:
        core.active |= 1 << task
        core.ready_at[task] = max(core.ready_at[task], time)


def unblock(core: Core, task: int, time: float) -> None:
    if core.blocked >> task & 1:
        core.blocked &= ~(1 << task)
        if task < TASK_IDS:
            core.ready_at[task] = max(core.ready_at[task], time)
        else:
            for slot in range(1, MICROTHREADS + 1):
                thread = core.threads[slot]
                if thread.microthread == task - TASK_IDS:
                    thread.clock = max(thread.clock, time)
