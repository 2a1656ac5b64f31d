"""How long an operation takes over each element, and how links and the datapath are shared."""

from enum import IntEnum

from mpiwse.csl.architecture import BANK_CYCLE_BYTES, QUEUES
from mpiwse.csl.core.access import route_of, thread_of
from mpiwse.csl.core.patterns import kind_at, operand_at
from mpiwse.csl.core.room import output_queue
from mpiwse.csl.core.state import DATAPATH, MAIN, NEVER, NOBODY, PLACES, Core, Thread, Tile
from mpiwse.csl.isa import (
    ASYNC,
    COLOR,
    KIND,
    ONE_ELEMENT,
    OPERATION,
    PACKED,
    PRIORITY,
    Kind,
    get,
    is_fabric,
    is_memory_dsd,
)
from mpiwse.csl.vector_ops import NOT_FLOAT
from mpiwse.machine.profile import SHALLOW_DEPTH
from mpiwse.native.primitives import apart, inline

# How often a 32-bit operand that moves through the banks is in any one of them. A 16-bit one is seen not to matter.
_PASSING_SHARE = 0.25


class Placement(IntEnum):
    """Of two sources, which keep their distance among the banks if they step together. One alone has no conflict."""

    OPPOSITE = 0
    NEAR = 1
    SAME = 2


@inline
def _bank(tile: Tile, core: Core, place: int) -> int:
    """As a byte of their cycle, for a run that is set, with its address in the PE."""
    variant, address = core.variant[0], tile.run_address[place]
    return address + variant.bank_shifts[min(max(address, 0), variant.data_bytes) >> 1] & BANK_CYCLE_BYTES - 1


@inline
def placement_of(tile: Tile, core: Core, pattern: int) -> int:
    if not (is_memory_dsd(kind_at(pattern, 1)) and is_memory_dsd(kind_at(pattern, 2))):
        return Placement.OPPOSITE
    if (tile.run_stride[1] - tile.run_stride[2]) & BANK_CYCLE_BYTES - 1:
        return Placement.NEAR
    apart = _bank(tile, core, 1) - _bank(tile, core, 2) & BANK_CYCLE_BYTES - 1
    return Placement.SAME if not apart else Placement.OPPOSITE if 2 * apart == BANK_CYCLE_BYTES else Placement.NEAR


@inline
def _stays_in_bank(tile: Tile, place: int) -> bool:
    """Writes are measured to conflict only at twice the stride that reads do."""
    stride = tile.run_stride[place]
    return stride != 0 and not stride & (BANK_CYCLE_BYTES if place else 2 * BANK_CYCLE_BYTES) - 1


@apart
def _cycles_in_bank(tile: Tile, core: Core, pattern: int, place: int) -> float:
    """An operand stays in one bank. It takes turns with others that do, and with those that pass through."""
    cycles = 0.0
    for other in PLACES:
        if is_memory_dsd(kind_at(pattern, other)):
            if _stays_in_bank(tile, other):
                cycles += 1.0 if _bank(tile, core, other) == _bank(tile, core, place) else 0.0
            elif tile.run_stride[other] & BANK_CYCLE_BYTES - 1 and not tile.run_stride[other] & 3:
                cycles += _PASSING_SHARE
    return cycles


@inline
def _wavelets_per_element(word: int, size: int) -> float:
    return 0.5 if get(word, PACKED) and size == 2 else 1.0


@inline
def element_cycles(tile: Tile, core: Core, thread: Thread, pattern: int, placement: int) -> float:
    """Strides limit the SIMD width as the SDK's language appendix says, and the fabric gives a wavelet at a time."""
    op = get(thread.settings, OPERATION)
    cycles = tile.element_cycles[3 * op + placement]
    for place in PLACES:
        word, size = operand_at(thread, pattern, place), tile.element_bytes[3 * op + place]
        words = max(tile.run_stride[place], -tile.run_stride[place]) >> 1
        if is_fabric(get(word, KIND)):
            cycles = max(cycles, _wavelets_per_element(word, size))
        elif is_memory_dsd(get(word, KIND)) and words > 1:
            cycles = max(cycles, 0.25 * size if words & 7 in (1, 4, 7) else 0.0 if words & 7 else 1.0)
            if _stays_in_bank(tile, place):
                cycles = max(cycles, _cycles_in_bank(tile, core, pattern, place))
        elif place and get(word, KIND) == Kind.POINTER and tile.element_formats[3 * op + place] != NOT_FLOAT:
            # A reduction, each of whose sums waits for the last.
            cycles = max(cycles, tile.float_cycles)
    return cycles


@inline
def queue_pace(tile: Tile, core: Core, thread: Thread, pattern: int) -> float:
    """The least that an element takes, once there are more than a shallow queue holds."""
    pace = 0.0
    for place in PLACES:
        word = operand_at(thread, pattern, place)
        share = _wavelets_per_element(word, tile.element_bytes[3 * get(thread.settings, OPERATION) + place])
        if get(word, KIND) == Kind.FABRIC_OUT:
            pace = max(pace, share * tile.output_pace[output_queue(word)])
        elif get(word, KIND) == Kind.FABRIC_IN:
            queue = route_of(tile, core, get(word, COLOR)).input_queue
            pace = max(pace, share * tile.input_pace[QUEUES if queue == NOBODY else queue])
    return pace if thread.total > SHALLOW_DEPTH and not get(thread.settings, ONE_ELEMENT) else 0.0


@apart
def hidden_cycles(tile: Tile, core: Core, jump: float) -> float:
    """Of a jump that comes straight after an operation, as in `@map`: it is fetched while the elements are worked."""
    thread = thread_of(tile, core, MAIN)
    if get(thread.settings, ASYNC) or get(thread.settings, ONE_ELEMENT):
        return 0.0
    return min(jump, thread.total * tile.element_cycles[3 * get(thread.settings, OPERATION) + Placement.NEAR])


@inline
def turn_at(core: Core, resource: int, time: float) -> float:
    """When a link or the datapath can begin what is ready at this time.

    Elastic queues let a PE run ahead of its neighbours, so what comes now may belong before the latest busy spell.
    """
    free_at = core.free_at[resource]
    return time if time < free_at - core.busy_for[resource] else max(time, free_at)


@inline
def occupy(core: Core, resource: int, start: float, cycles: float) -> float:
    """Gives the time at which the work is done. What does not fit before the latest busy spell follows it."""
    free_at = core.free_at[resource]
    busy_from = free_at - core.busy_for[resource]
    if start > free_at:
        core.free_at[resource], core.busy_for[resource] = start + cycles, cycles
    elif start + cycles <= busy_from:
        return start + cycles
    else:
        core.busy_for[resource] += cycles
        core.free_at[resource] += cycles - max(busy_from - start, 0.0)
    return core.free_at[resource]


def _interrupt(tile: Tile, core: Core, cycles: float) -> None:
    """The thread that has the datapath ends this much later."""
    core.free_at[DATAPATH] += cycles
    core.busy_for[DATAPATH] += cycles
    if core.busy >> core.holder & 1:
        holder = thread_of(tile, core, core.holder)
        holder.clock = max(holder.clock, core.free_at[DATAPATH])
    elif core.holder == MAIN:
        core.clock += cycles


@inline
def use_datapath(tile: Tile, core: Core, slot: int, time: float, cycles: float, gaps: float) -> float:
    """Gives the time at which the work is done. It waits for the work under way, unless it outranks that.

    `gaps` is the share of cycles that it leaves to others, because its wavelets come more slowly.
    """
    priority, free_at = get(thread_of(tile, core, slot).settings, PRIORITY), core.free_at[DATAPATH]
    if priority > core.holder_rank and free_at - core.busy_for[DATAPATH] <= time < free_at and slot != core.holder:
        _interrupt(tile, core, min(cycles, (free_at - time) * (1.0 - gaps) / gaps) if gaps else cycles)
        return time + cycles
    in_gaps = time + cycles / core.gaps if core.gaps and slot != core.holder else NEVER
    done = occupy(core, DATAPATH, turn_at(core, DATAPATH, time), cycles)
    if in_gaps < done:
        return in_gaps
    core.holder, core.holder_rank, core.gaps = slot, priority, gaps if done <= time + cycles else 0.0
    return done
