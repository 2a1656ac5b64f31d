"""One rank's part of a device. Every public method is a host command, and runs on all ranks together."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from mpiwse.common.errors import Error, InputError
from mpiwse.csl.architecture import EAST, SIDES, WEST
from mpiwse.csl.core.engine import engine
from mpiwse.csl.device import stalls
from mpiwse.csl.device.faults import describe_fault, describe_overlap, describe_overrun
from mpiwse.csl.device.ledger import Ledger, Stopwatch, error_of, error_words
from mpiwse.csl.device.progress import Progress
from mpiwse.csl.device.recorder import RECORDED_BYTES_PER_PE, Interest, Recorder, Recording
from mpiwse.csl.device.regions import HostTransfer, Lanes, Region
from mpiwse.csl.device.snapshot import Restorer, Snapshot, recorded_tables, restore_recorded
from mpiwse.csl.device.stepper import Stepper
from mpiwse.csl.device.symbols import exported_addresses, linked_span
from mpiwse.csl.device.tile import NO_RECORD, Bounds, LoadedTile, Port, bytes_needed
from mpiwse.csl.errors import Fault, Stall
from mpiwse.csl.program import CompiledProgram
from mpiwse.fabric.host import Demand, peak_memory, require_memory
from mpiwse.fabric.tiling import Tiling
from mpiwse.fabric.world import World
from mpiwse.machine import Machine
from mpiwse.runtime.checkpoints import Keeper, Wish, text_table
from mpiwse.store.checkpoint import Checkpoint
from mpiwse.store.pieces import SpreadArray

# How long a fabric that never comes to rest runs before a command goes ahead: about what a host call takes on the
# hardware (488 microseconds), which programs that race with the host rely on.
_PATIENCE_CYCLES = 400_000.0
_TIMED_ACROSS_CALLS = (
    "A PE took one timestamp in one launch and one in another, so the window between them spans host calls. Those take "
    "a few cycles here, and about 400,000 each on the hardware. To quote a time, take both within one launch."
)


@dataclass
class LoadSettings:
    machine: Machine
    is_elastic: bool
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    max_cycles: int | None
    seed: int | None
    interest: Interest | None


class DevicePart:
    """A command that is resumed starts again, and until the saved point, what it asks of the fabric is answered from
    the checkpoint. The state is then restored over whatever it has done. So its course may depend on the fabric only
    through `_run` and `_anywhere`, and it must give the host nothing before the last of these.
    """

    def __init__(self, world: World, program: CompiledProgram, settings: LoadSettings, number: int) -> None:
        """`number` is the device's among those that have checkpoints, or 0."""
        self._world, self._program, self._settings = world, program, settings
        tiling = Tiling.choose((program.width, program.height), world.size)
        bounds = Bounds.of_rank(tiling, world.rank)
        recorded = RECORDED_BYTES_PER_PE * bounds.width * bounds.height * bool(settings.interest)
        demands = world.gather_all(Demand.here(bytes_needed(program, bounds) + recorded))
        with world.together():
            require_memory(demands, f"A program of {program.width}x{program.height} PEs")
            ranks_here = sum(demand.host == demands[world.rank].host for demand in demands)
            self._tile = LoadedTile(program, bounds, settings.machine, settings.is_elastic, ranks_here)
        self._tile.state["seed"] = 0 if settings.seed is None else settings.seed % (1 << 62) + 1
        self._tile.open_ports(settings.inputs, "from_host")
        self._tile.open_ports(settings.outputs, "to_host")
        self._stepper, self._transfer = (
            Stepper(world, tiling, self._tile, settings.is_elastic),
            HostTransfer(world, tiling),
        )
        self._recorder = settings.interest and Recorder(self._tile, settings.interest)
        self._everyone = np.arange(self._tile.count)
        self._ledger, self._stopwatch, self._number = Ledger(), Stopwatch(), number
        # In a command that is being resumed: the answers that it has yet to be given, last first.
        self._answers_due: list[bool] | None = None
        self._check_faults()
        if keeper := self._keeper:
            keeper.adopt(number, self, bytes_needed(program, Bounds(0, 0, program.width, program.height)))

    @property
    def _keeper(self) -> Keeper | None:
        return Keeper.current if self._number else None

    def _fail(self, error: Error) -> NoReturn:
        error.on_all_ranks, self._ledger.failure = True, error_words(error)
        raise error

    def _warn(self, text: str) -> None:
        self._ledger.warnings[text] = None

    def _check_faults(self) -> None:
        trouble, pe, site, *_ = first_fault = self._tile.state["first_fault"].tolist()
        caller = stalls.caller_of(self._tile, pe, site) if trouble and self._tile.holds(pe) else ""
        fault = (pe, describe_fault(self._program, first_fault, caller)) if trouble else None
        news = self._world.gather_all((fault, float(self._tile.state["latest"])))
        self._ledger.now = max(self._ledger.now, *(latest for _, latest in news))
        if faults := [fault for fault, _ in news if fault]:
            self._fail(Fault(min(faults)[1]))

    def _stall(self, headline: str, has_stopped: bool = True) -> NoReturn:
        lines = stalls.report(self._world, self._tile) or ["  Every PE is idle, and no wavelet is on its way."]
        if has_stopped and not self._settings.is_elastic and any("room" in line for line in lines):
            lines.append(
                "The queues have the hardware's depths. If the program ends with --queues elastic, they are the cause."
            )
        self._fail(Stall("\n".join([headline, *lines])))

    def _run(self) -> bool:
        """For as long as the host is patient. True if the fabric has come to rest."""
        if self._ledger.failure:
            raise error_of(self._ledger.failure)
        if self._answers_due:
            return self._answers_due.pop()
        limit, self._ledger.deadline = self._settings.max_cycles, self._ledger.now + _PATIENCE_CYCLES
        self._catch_up()
        deadline = min(self._ledger.deadline, limit or np.inf)
        is_quiet = self._stepper.run(deadline, self._keeper.wish if self._keeper else lambda: 0, self._grant)
        self._check_faults()
        if not is_quiet and limit and deadline >= limit:
            self._stall(
                f"the program is still running after {limit:,} cycles, the limit that --max-cycles sets:", False
            )
        if not is_quiet:
            self._ledger.now = max(self._ledger.now, deadline)
        self._ledger.answers.append(is_quiet)
        return is_quiet

    def _anywhere(self, holds: Any) -> bool:
        if self._answers_due:
            return self._answers_due.pop()
        self._ledger.answers.append(self._world.any(bool(holds)))
        return self._ledger.answers[-1]

    def _catch_up(self) -> bool:
        """At a point where a checkpoint may have been saved. True if it is the one that is being resumed."""
        keeper = self._keeper
        if self._answers_due is None or not keeper:
            return False
        self._answers_due = None
        with self._stopwatch.running(False):
            keeper.restore()
        return True

    def _grant(self, wish: int) -> None:
        assert self._keeper
        with self._stopwatch.running(False):
            self._keeper.grant(wish)

    def _wait(self, is_done: Callable[[], Any], purpose: str | None) -> bool:
        """Until a condition holds on every rank. With no purpose, a fabric at rest will do. True if it is at rest."""
        held_before = False
        while True:
            is_quiet, holds = self._run(), not self._anywhere(not is_done())
            if (holds and (is_quiet or held_before)) or (is_quiet and purpose is None):
                return is_quiet
            if is_quiet:
                self._stall(
                    f"the program has stalled at cycle {int(self._ledger.now):,}, while the host waits {purpose}:"
                )
            held_before = holds

    def _take_command(self, lanes: Lanes, purpose: str, between_tasks: bool = False) -> None:
        """Waits until these PEs have unblocked the command stream; and for a copy, until they run no task."""
        cores, state = self._tile.cores, self._tile.state
        purpose += f", after launching '{self._ledger.launched}'" * bool(self._ledger.launched)
        while not self._wait(lambda: not cores["in_command"][lanes].any(), purpose) and between_tasks:
            self._warn("The program was still running when the host copied data, so the copy raced with it.")
            state["holding"] = 1
            self._run()
            state["holding"] = 0
            self._rouse(self._everyone)
            if not self._anywhere(cores["pc"][lanes].any()):
                return
        if between_tasks and self._anywhere(cores["pc"][lanes].any()):
            cycle = int(self._ledger.now)
            self._stall(f"the program has stalled at cycle {cycle:,} inside a task, while the host waits {purpose}:")

    def _rouse(self, lanes: Lanes) -> None:
        engine().rouse(self._tile.address, lanes.ctypes.data, len(lanes), self._ledger.now)

    def _spend(self, wavelets: int) -> None:
        """A command crosses the rectangle, and its data comes through the channels."""
        program, machine = self._program, self._settings.machine
        crossing = (program.width + program.height) * machine.hop_cycles + machine.task_switch_cycles
        self._ledger.now += crossing + wavelets * machine.wavelet_cycles / max(program.options.channels, 1)

    def obey(self, command: str, activity: str, *arguments: Any, say: Any = None, **data: Any) -> Any:
        """One of the commands below, of which `say` is told if it takes long."""
        keeper, self._stepper.progress, self._ledger.answers = self._keeper, Progress(say, activity), []
        if keeper and keeper.pending:
            self._answers_due = keeper.pending.result["states"][str(self._number)]["ledger"]["answers"][::-1]
        with self._stopwatch.running():
            return getattr(self, command)(*arguments, **data)

    def start(self) -> None:
        self._rouse(self._everyone)
        self._run()

    def launch(self, function: str, words: Sequence[int]) -> None:
        cores, state = self._tile.cores, self._tile.state
        self._take_command(self._everyone, f"to launch '{function}'")
        self._ledger.now += self._settings.machine.task_switch_cycles
        self._ledger.launched, state["argument_count"], state["arguments"][: len(words)] = function, len(words), words
        self._tile.variants["launch"] = [image.launches.get(function, 0) for image in self._program.images]
        engine().launch(self._tile.address, self._ledger.now)
        self._ledger.launch_began = self._stopwatch.seconds
        self._wait(lambda: not cores["in_command"].any(), None)
        engine().review_timestamps(self._tile.address)
        ends, spans_calls = zip(
            *self._world.gather_all(state[["unblocked_at", "times_across_calls"]].item()), strict=True
        )
        tally = self._ledger.launches.setdefault(function, {"calls": 0, "cycles": 0, "seconds": 0.0})
        tally["seconds"] += self._stopwatch.seconds - self._ledger.launch_began
        tally["calls"] += 1
        tally["cycles"] += round(max(ends) - float(state["launched_at"]))
        if any(spans_calls):
            self._warn(_TIMED_ACROSS_CALLS)

    def copy(self, symbol: str, region: Region, count: int, size: int, inwards: bool, data: Any = None) -> None:
        tile, lanes = self._tile, region.lanes(self._tile.bounds)
        self._take_command(lanes, f"to copy {'to' if inwards else 'from'} '{symbol}'", between_tasks=True)
        with self._world.together():
            addresses, overruns = exported_addresses(tile, lanes, symbol, count, size, not inwards)
        if self._world.any(overruns):
            self._warn(f"The host read {count:,} elements of '{symbol}', which has fewer. The last are other data.")
        transfer = engine().copy_in if inwards else engine().copy_out

        def move(some: Lanes, piece: NDArray[np.uint32]) -> None:
            where = addresses[some]
            transfer(tile.address, some.ctypes.data, len(some), where.ctypes.data, piece.ctypes.data, count, size)

        (self._transfer.scatter if inwards else self._transfer.gather)(region, data, count, np.uint32, move)
        self._spend(region.width * region.height * count)
        if inwards:
            self._rouse(lanes[tile.cores["spinning"][lanes] > 0])

    def _stream(self, color: int, lanes: Lanes, side: int, field: str) -> Any:
        """The colour's routes, once it is known to be a stream on these PEs."""
        colors, cores = self._program.colors, self._tile.cores
        with self._world.together():
            if color not in colors:
                wrong = lanes
            else:
                wrong = lanes[self._tile.setups(lanes, colors.index(color))[field] >> side & 1 == 0]
            if len(wrong):
                way = "MEMCPYH2D" if field == "from_host" else "MEMCPYD2H"
                raise InputError(
                    f"Colour {color} is not a stream {field.replace('_', ' the ')} on PE ({cores['x'][wrong[0]]}, "
                    f"{cores['y'][wrong[0]]}). Give it to <memcpy/get_params> as .{way}_1 (to _4), "
                    "or pass streaming=False."
                )
        return self._tile.routes[:, colors.index(color)]

    def _feed(self, color: int, region: Region, side: int, count: int, data: Any) -> None:
        def feed(some: Lanes, piece: NDArray[np.uint32]) -> None:
            engine().feed(
                self._tile.address, some.ctypes.data, len(some), color, side, piece.ctypes.data, count, self._ledger.now
            )

        self._transfer.scatter(region, data, count, np.uint32, feed)
        self._rouse(region.lanes(self._tile.bounds))

    def _drain(self, color: int, region: Region, side: int, count: int, data: Any) -> None:
        lanes, waiting = (
            region.lanes(self._tile.bounds),
            self._tile.routes[:, self._program.colors.index(color)]["waiting"],
        )
        self._rouse(lanes)
        self._wait(
            lambda: (waiting["count"][lanes, side] >= count).all(),
            f"for {count:,} wavelets from each PE on colour {color}",
        )

        def drain(some: Lanes, piece: NDArray[np.uint32]) -> None:
            engine().drain(self._tile.address, some.ctypes.data, len(some), color, side, piece.ctypes.data, count)

        self._transfer.gather(region, data, count, np.uint32, drain)

    def stream_in(self, color: int, region: Region, count: int, data: Any = None) -> None:
        lanes = region.lanes(self._tile.bounds)
        waiting, room = self._stream(color, lanes, WEST, "from_host")["waiting"], self._tile.state["router_room"]
        self._take_command(lanes, f"to stream on colour {color}")
        self._spend(0)
        self._feed(color, region, WEST, count, data)
        self._wait(
            lambda: (waiting["count"][lanes, WEST] <= room).all(), f"for the PEs to take its stream on colour {color}"
        )

    def stream_out(self, color: int, region: Region, count: int, data: Any = None) -> None:
        lanes = region.lanes(self._tile.bounds)
        routes = self._stream(color, lanes, EAST, "to_host")
        self._take_command(lanes, f"for a stream on colour {color}")
        self._spend(0)
        wanted = self._tile.extras["wanted"][:, self._program.colors.index(color)]
        wanted[lanes], routes["clock"][lanes] = count, np.maximum(routes["clock"][lanes], self._ledger.now)
        self._drain(color, region, EAST, count, data)
        wanted[lanes] = 0

    def send(self, port: Port, count: int, data: Any = None) -> None:
        self._feed(port.color, Region(port.x, port.y, 1, 1), SIDES.index(port.side), count, data)

    def receive(self, port: Port, count: int, data: Any = None) -> None:
        self._drain(port.color, Region(port.x, port.y, 1, 1), SIDES.index(port.side), count, data)

    def _at_port(self, port: Port) -> int:
        lanes, slot = Region(port.x, port.y, 1, 1).lanes(self._tile.bounds), self._program.colors.index(port.color)
        return int(self._tile.routes["waiting"]["count"][lanes, slot, SIDES.index(port.side)].sum())

    def waiting_at(self, port: Port) -> int:
        return sum(self._world.gather_all(self._at_port(port)))

    def wait_for_entry(self, port: Port, most: int) -> None:
        purpose = f"for PE ({port.x}, {port.y}) to take its stream on colour {port.color}"
        self._wait(lambda: self._at_port(port) <= most, purpose)

    def advance(self) -> bool:
        return self._run()

    def copy_symbol(self, name: str, region: Region, size: int | None, data: Any = None) -> Any:
        """Writes `size` bytes of a global, or with None, reads it all."""
        tile = self._tile
        window = self._program.image_of[region.y :: region.y_step, region.x :: region.x_step][
            : region.height, : region.width
        ]
        with self._world.together():
            addresses, whole = linked_span(tile, np.unique(window), name)
            if size is not None and size > whole:
                raise InputError(f"'{name}' has {whole:,} bytes on a PE, but the host gives it {size:,}.")

        def move(some: Lanes, piece: NDArray[np.uint8]) -> None:
            for number, places in tile.by_image(some):
                part = tile.row_of[some[places]], slice(addresses[number], addresses[number] + piece.shape[1])
                if size is None:
                    piece[places] = tile.memories[number][part]
                else:
                    tile.memories[number][part] = piece[places]

        if size is not None:
            return self._transfer.scatter(region, data, size, np.uint8, move)
        out = np.empty((region.height, region.width, whole), np.uint8) if self._world.rank == 0 else None
        self._transfer.gather(region, out, whole, np.uint8, move)
        return out

    def stop(self) -> list[str]:
        if self._ledger.failure:
            return []
        self._take_command(self._everyone, "to stop")
        if not self._catch_up() and self._keeper:
            self._grant(Wish.SAVE)
        if strays := stalls.report(self._world, self._tile, only_strays=True):
            self._warn("\n".join(["The program ended with wavelets that no route takes:", *strays]))
        for own, describe in ((self._tile.overruns, describe_overrun), (self._tile.overlaps, describe_overlap)):
            records = np.min(self._world.gather_all(own), axis=0)
            for site in np.flatnonzero(records != NO_RECORD).tolist():
                self._warn(describe(self._program, site, int(records[site])))
        return list(self._ledger.warnings)

    def print_lines(self, log: Callable[[str], None] = print) -> None:
        printer = self._stepper.printer
        lines, printer.lines = [line for lines in self._world.gather_all(printer.lines) for line in lines], []
        if self._world.rank == 0:
            printer.write(lines, log)

    def recording(self) -> Recording | None:
        return self._recorder.collect(self._world) if self._recorder else None

    def counters(self) -> dict[str, Any]:
        state = self._tile.state
        rows = np.array(self._world.gather_all([int(state["wavelets"]), int(state["tasks"]), peak_memory()]))
        return {
            "cycles": int(self._ledger.now),
            "wavelets": int(rows[:, 0].sum()),
            "tasks": int(rows[:, 1].sum()),
            "rounds": int(state["round"]),
            "launches": self._ledger.launches,
            "peak_bytes": int(rows[:, 2].max()),
            "seconds": self._stopwatch.seconds,
        }

    def snapshot(self) -> tuple[dict[str, SpreadArray], dict[str, Any]]:
        world, program, snapshot = self._world, self._program, Snapshot(self._world, self._tile)
        images = [{"file": image.file, "symbols": image.symbols} for image in program.images] * (world.rank == 0)
        texts = {"images": text_table(world, images), "printed": text_table(world, self._stepper.printer.saved())}
        recorded = recorded_tables(world, self._tile, self._recorder.arrays) if self._recorder else {}
        state = {"tile": snapshot.scalars, "ledger": asdict(self._ledger), "seconds": self._stopwatch.seconds}
        return snapshot.tables | texts | recorded, state

    def restore(self, checkpoint: Checkpoint, prefix: str, state: dict[str, Any]) -> None:
        is_first = self._world.rank == 0
        Restorer(self._tile, checkpoint, prefix).restore(state["tile"], is_first)
        self._stepper.printer.restore(checkpoint.read_lines(prefix + "printed"))
        if self._recorder:
            restore_recorded(self._tile, checkpoint, prefix, self._recorder.arrays, is_first)
        self._ledger, self._stopwatch.banked = Ledger(**state["ledger"]), state["seconds"]
