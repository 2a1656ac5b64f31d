"""Runs a command's C++ kernels on one rank's cores, in rounds that all the command's ranks take together.

In a round each core goes as far as it can. Then its writes and reads are served, and its letters go to the ranks of
their receivers. Nothing takes effect before the next round, even on the same rank, so the tiling cannot show.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mpiwse.commands.costs import Costs
from mpiwse.commands.cpp_loader import START, LoadedCpp
from mpiwse.commands.device.cores import ARGS_TABLE
from mpiwse.commands.device.cpp_worker import FAULT, GIVE_UP, HAZARD, Died, Order, Reply, Worker, buffer_layouts
from mpiwse.commands.device.grid import STATE_TABLE
from mpiwse.commands.device.lanes import NEVER, Lanes
from mpiwse.commands.device.memory import Memory
from mpiwse.commands.device.pages import move_parts, read_rows, write_rows
from mpiwse.commands.device.server import LETTERS, Request
from mpiwse.commands.device.tasks import Failure
from mpiwse.commands.formats import Array, Paging
from mpiwse.commands.records import PLACES
from mpiwse.commands.sources import ROLES

_EXCLUSIVE, _RESULT = 2, 4
_LEAST_MARGIN, _MARGIN_SHARE = 64, 64
_ALL = slice(None)
_NOTHING = np.zeros(0, np.uint8)
_NO_NUMBERS = np.zeros(0, np.int64)


class _Needs(NamedTuple):
    """What some ranks need after a round. The numbers are those of `Reply`."""

    # Their batches' keys, each with whether it has parts of pages.
    batches: frozenset[tuple[int, int, bool]] = frozenset()
    has_letters: bool = False
    has_failed: bool = False
    unfinished: int = 0
    busy: int = 0
    latest: int = 0
    earliest: int = NEVER
    landing: int = NEVER

    def merged(self, other: "_Needs") -> "_Needs":
        most, least = map(max, self[1:-2], other[1:-2]), map(min, self[-2:], other[-2:])
        return _Needs._make((self.batches | other.batches, *most, *least))


class _Horizon:
    """Where kernels write to each other's L1, none looks at its own much later than another core could still write.

    What it then misses, it sees at its next look. The margin grows while nothing lands, so long waits take few rounds.
    """

    def __init__(self, is_needed: bool) -> None:
        self.time = 0 if is_needed else NEVER
        self._quiet_since = NEVER

    def advance(self, needs: _Needs) -> int:
        if self.time < NEVER:
            self._quiet_since = min(self._quiet_since, needs.earliest)
            margin = max(_LEAST_MARGIN, (needs.earliest - self._quiet_since) // _MARGIN_SHARE)
            self.time = min(needs.earliest + margin, needs.landing + _LEAST_MARGIN)
            if needs.landing < self.time:
                self._quiet_since = needs.landing
        return self.time


class CppKernels:
    """While they are loaded, the truth of a tensor in L1 is in the worker's L1, and its table is a copy."""

    def __init__(self, memory: Memory, costs: Costs, loaded: LoadedCpp) -> None:
        self._memory, self._costs, self._loaded = memory, costs, loaded
        self._cores = memory.tiles.of(memory.world.rank)
        self._worker = Worker(loaded, costs, self._cores) if self._cores else None
        self._knows_tensors = self._has_letters = False
        memory.letters = []
        for address in memory.tensors:
            self.store(address)

    def close(self) -> None:
        for address in self._memory.tensors:
            self.fetch(address)
        if self._worker:
            self._worker.close()

    def store(self, address: int | str, pages: slice = _ALL) -> None:
        """After a tensor has been made, written or freed."""
        self._knows_tensors = False
        if shards := self._shards(address, pages):
            paging, l1, cores, rows = shards
            l1[cores] = paging.in_faces(rows)

    def fetch(self, address: int | str, pages: slice = _ALL) -> None:
        """Before these pages of a table are used."""
        shards, worker = self._shards(address, pages), self._worker
        # If it has died, the next command says so.
        with suppress(Died):
            if worker and worker.is_listening and address == STATE_TABLE:
                states = self._memory.by_core(STATE_TABLE, self._loaded.state_dtype)[:, 0, 0]
                states["counts"][self._cores.start - self._memory.room.start :][: len(self._cores)] = worker.counts()
            # A core outside the command that wrote to it has not run since.
            if worker and worker.is_listening and shards and (self._memory.letters or self._has_letters):
                worker.ask([Order.SETTLE], self._take_letters())
                self._has_letters = False
        if shards:
            paging, l1, cores, rows = shards
            rows[...] = paging.from_faces(l1[cores])

    def _shards(self, address: int | str, pages: slice) -> tuple[Paging, Array, Array, Array] | None:
        if not self._worker or isinstance(address, str) or address not in self._memory.tensors:
            return None
        if not (paging := self._memory.tensors[address].paging).shard_grid:
            return None
        cores, rows = self._memory.shards(address, pages)
        l1 = self._worker.l1[:, address : address + paging.page_bytes]
        return (paging, l1, cores - self._cores.start, rows) if len(cores) else None

    def run(self, lanes: Lanes) -> tuple[int, Failure | None]:
        worker, steps, taking = self._worker, lanes.steps, np.flatnonzero(lanes.clock < NEVER)
        assert worker
        order: tuple[tuple[int, ...], list[Array]] | None = None
        troubles, failure, horizon = [], None, _Horizon(self._loaded.writes_to_cores)
        while True:
            try:
                reply = worker.ask(order[0], *order[1]) if order else self._begin(worker, lanes, horizon.time)
            except Died as death:
                steps.agree(_Needs(has_failed=True), _Needs.merged)
                return 0, Failure(str(death))
            lanes.read_bytes += reply.read_bytes
            lanes.written_bytes += reply.written_bytes
            if len(reply.troubles):
                troubles.append(reply.troubles)
                failure = _report(lanes, reply.troubles)
            batches = frozenset((*key, self._has_parts(key[1], each[0])) for key, each in reply.batches.items())
            own = _Needs(batches, bool(len(reply.envelopes)), bool(failure), *reply[:5])
            needs = steps.agree(own, _Needs.merged)
            if needs.has_failed:
                return 0, failure
            if needs.batches or needs.earliest < NEVER:
                keys = sorted({key[:2] for key in needs.batches})
                pages = [self._serve(lanes, key, (*key, True) in needs.batches, reply) for key in keys]
                if needs.has_letters:
                    self._post(lanes, reply)
                parts = [self._take_letters(), *(each for each in pages if each is not None)]
                order = (Order.GO, horizon.advance(needs)), parts
            elif needs.unfinished:
                order = self._at_rest(needs), []
            else:
                break
        lanes.clock[taking] = reply.ends
        if troubles:
            _give_up(lanes, np.concatenate(troubles))
        return reply.result if lanes.command.result else 0, None

    def _take_letters(self) -> Array:
        letters, self._memory.letters = self._memory.letters, []
        self._has_letters |= bool(letters)
        return np.concatenate(letters) if letters else _NOTHING

    def _begin(self, worker: Worker, lanes: Lanes, horizon: int) -> Reply:
        command, memory, (sequence, slot) = lanes.command, self._memory, lanes.ticket
        if command.handler == START:
            words = _NOTHING
            if ARGS_TABLE in memory.run_shapes:
                words = memory.table(ARGS_TABLE).rows[lanes.in_tile]
            worker.tell([Order.LAYOUT], buffer_layouts(self._loaded, self._costs), words)
        if not self._knows_tensors:
            tensors = sorted(memory.tensors.items())
            rows = [(address, paging.page_bytes, paging.pages) for address, (paging, table) in tensors if table.in_dram]
            worker.tell([Order.TENSORS], np.array(rows, np.int64))
            self._knows_tensors = True
        header = command.handler | (command.exclusive * _EXCLUSIVE | command.result * _RESULT) << 8 | slot << 16
        a = command.args + (0,) * 10
        line = [sequence, header, lanes.group.start | command.cores << 16, a[0]]
        line += [sequence, *a[1:4], sequence, *a[4:7], sequence, *a[7:10]]
        return worker.ask(
            (Order.BEGIN, lanes.held.start, lanes.deadline, self._loaded.is_dynamic(command.handler), horizon),
            self._take_letters(),
            np.array(line, np.int64).astype(np.uint32),
            lanes.clock,
            np.frombuffer(command.block or b"", np.uint8),
        )

    def _at_rest(self, needs: _Needs) -> tuple[int, ...]:
        """Nothing is on its way to any core."""
        if (dynamic := self._loaded.dynamic) and not needs.busy:
            return Order.END_MESSAGES, needs.latest + self._costs.ending_messages(dynamic.idle_cycles)
        return (Order.EXPIRE,)

    def _has_parts(self, address: int, accesses: Array) -> bool:
        return bool(accesses["bytes"].min() < self._memory.tensors[address].paging.page_bytes)

    def _serve(self, lanes: Lanes, key: tuple[int, int], has_parts: bool, reply: Reply) -> Array | None:
        """Gives the bytes, if this rank reads any."""
        (is_read, address), paging = key, self._memory.tensors[key[1]].paging
        if key not in reply.batches:
            lanes.steps.ask({})
            return None
        accesses, data = reply.batches[key]
        pages, cores = accesses["page"], accesses["core"]
        if has_parts:
            spans = np.stack([accesses["offset"], accesses["bytes"]], 1)
            return move_parts(lanes, address, pages, cores, spans, None if is_read else data)
        if is_read:
            return paging.in_faces(read_rows(lanes, address, pages, cores))
        write_rows(lanes, address, pages, cores, paging.from_faces(data.reshape(len(pages), -1)))
        return None

    def _post(self, lanes: Lanes, reply: Reply) -> None:
        requests = {}
        if len(reply.envelopes):
            receivers, starts = reply.envelopes.T
            homes, firsts = np.unique(lanes.steps.circle.tiles.homes(receivers), return_index=True)
            for home, letters in zip(homes.tolist(), np.split(reply.letters, starts[firsts[1:]]), strict=True):
                requests[home] = Request(LETTERS, _NO_NUMBERS, _NO_NUMBERS, letters)
        lanes.steps.ask(requests)
        lanes.steps.begin_epoch()


def _report(lanes: Lanes, troubles: Array) -> Failure | None:
    """Reports the hazards, and gives the first fault."""
    for hazard in troubles[troubles["kind"] == HAZARD]:
        kind, text = hazard["cause"].decode(), hazard["text"].decode()
        lanes.tile.watch.report(lanes.steps.moment, kind, text, order=(int(hazard["core"]),))
    for fault in troubles[troubles["kind"] == FAULT]:
        return Failure(fault["text"].decode(errors="replace"), int(fault["core"]), ROLES[fault["role"]], fault["calls"])
    return None


def _give_up(lanes: Lanes, troubles: Array) -> None:
    by_core: dict[int, list[np.void]] = {}
    for trouble in troubles[troubles["kind"] == GIVE_UP]:
        by_core.setdefault(int(trouble["core"]), []).append(trouble)
    for core, own in by_core.items():
        first = min(own, key=_remoteness)
        cause, place = first["cause"].decode(), first["place"].decode()
        lane = np.array([core - lanes.held.start])
        lanes.give_up(lane, cause, place, first["port"], first["wanted"])
        record = lanes.given_up[-1]
        record["role"] = first["role"]
        for trouble in own:
            for name in ("cause", "place", "port", "wanted", "calls", "text"):
                record["kernels"][name][0, trouble["role"]] = trouble[name]


def _remoteness(trouble: np.void) -> tuple[int, int]:
    """From the cause of a core's silence: its own error, a wait for another core, a wait behind one of those."""
    cause, place = trouble["cause"].decode(), trouble["place"].decode()
    if cause == "stop":
        return 3, trouble["role"]
    if cause not in ("limit", "deadline") or place in ("running", "stall", "message"):
        return 0, trouble["role"]
    return 1 if PLACES[place][1] else 2, trouble["role"]
