from functools import reduce

import ml_dtypes
import numpy as np
import pytest

import mpiwse.commands as km
from mpiwse.commands.device import reductions
from tests.commands.helpers import on_cores, silent, zeros

pytestmark = pytest.mark.filterwarnings("error::mpiwse.commands.HazardWarning")
RANDOM = np.random.default_rng(2)
UNEVEN = (RANDOM.normal(size=(120, 3)) * 10.0 ** RANDOM.integers(-3, 4, (120, 3))).astype(np.float32)


def in_pairs(combine, parts):
    half = 1 << (len(parts) - 1).bit_length() - 1 if len(parts) > 1 else 0
    return combine(in_pairs(combine, parts[:half]), in_pairs(combine, parts[half:])) if half else parts[0]


@pytest.mark.parametrize(("form", "fold"), [("owner", reduce), ("tree", in_pairs)])
@pytest.mark.parametrize("combine", [np.add, lambda a, b: a / 2 - b], ids=["add", "custom"])
@pytest.mark.parametrize(
    ("count", "stride", "radix"), [(1, 1, None), (8, 1, None), (113, 1, None), (101, 3, 7), (50, 12, None)]
)
def test_a_reduce_folds_in_the_cards_order(monkeypatch, form, fold, combine, count, stride, radix):
    monkeypatch.setattr(reductions, "_BATCH_BYTES", 500)

    def kernel(cores, mine):
        mine[:, :2] = cores.all_reduce(mine[:, :2], combine, form, stride=stride, radix=radix)
        mine[:, 2] = cores.reduce(mine[:, 2], combine, form, stride=stride, radix=radix)

    rows, _ = on_cores(kernel, UNEVEN, "float32", (7, count))
    for root in (rank for rank in range(count) if rank // stride % (radix or count) == 0):
        members = [7 + rank for rank in range(root, count, stride)][:radix]
        wanted = fold(combine, list(UNEVEN[members]))
        assert rows[members[0], 2] == wanted[2]
        assert (rows[members, :2] == wanted[:2]).all()


def test_parts_travel_in_the_buffers_format():
    def kernel(cores, mine):
        mine[:] = cores.reduce(mine, form="tree", buffer=1)

    rows, _ = on_cores(kernel, UNEVEN, "float32", (0, 8), buffers=[km.Buffer(1, "bfloat16", 6, 3)])
    wanted = in_pairs(lambda a, b: a + b.astype(ml_dtypes.bfloat16).astype(np.float32), list(UNEVEN[:8]))
    assert (rows[0] == wanted).all()


@pytest.mark.parametrize(("form", "slots", "most"), [("owner", 7, 8), ("tree", 3, 8), ("tree", 6, 64)])
def test_too_few_slots_is_a_bad_item(form, slots, most):
    def kernel(cores, mine):
        mine[:, 0] = cores.reduce(cores.rank > 0, form=form, buffer=0)

    buffers = [km.Buffer(0, "int32", 4, slots)]
    assert on_cores(kernel, zeros(), group=(0, most), buffers=buffers)[0][0, 0] == most - 1
    with pytest.raises(km.CommandTimeout, match=f"Buffer 0 has {slots} slots") as timeout:
        on_cores(kernel, zeros(), group=(0, most + 1), buffers=buffers)
    assert set(silent(timeout).values()) == {("bad_item", "emit")}


def test_a_stalled_core_holds_up_only_those_above_it_in_the_tree():
    def kernel(cores, mine):
        cores.stall(cores.rank == 7)
        cores.reduce(1, form="tree")

    with pytest.raises(
        km.CommandTimeout, match=r"core 7 writer .* stall; core 0 reader .* port 2, wanting 1"
    ) as timeout:
        on_cores(kernel, zeros(), group=(0, 8))
    assert [(core["core"], core["port"]) for core in timeout.value.cores] == [(0, 2), (4, 1), (6, 0), (7, None)]


def test_the_wait_limit_bounds_a_wait_for_another_core():
    def kernel(cores):
        cores.spend(1350 * 200, where=cores.rank == 1)
        cores.reduce(1)

    with km.Session() as session:
        run = session.load(km.Program("late", {"late": kernel}), wait=1e-4)
        with pytest.raises(km.CommandTimeout) as timeout:
            run.wait(run.submit("late", (0, 3), exclusive=True))
    assert silent(timeout) == {0: ("limit", "port")}


SLOTS = [km.Buffer(2, "int32", 8, 6)]


def test_emit_fills_a_slot_and_arrive_waits_for_the_count():
    def kernel(cores, mine):
        cores.spend(9000, where=cores.rank == 2)
        cores.emit(cores.core[:, None] + [0, 100, 200], to=50, buffer=2, port=5, slot=cores.rank, where=cores.rank < 3)
        mine[:, :12] = cores.arrive(2, port=5, count=3, where=cores.core == 50).reshape(-1, 12)
        mine[:, 12] = cores.clock

    rows, _ = on_cores(kernel, zeros(13), group=(47, 5), buffers=SLOTS)
    assert rows[50, :12].tolist() == [47, 147, 247, 0, 48, 148, 248, 0, 49, 149, 249, 0]
    assert rows[50, 12] > 9000 > rows[51, 12]


@pytest.mark.parametrize(
    ("port", "slot", "outcome"),
    [(4, 0, {0: ("deadline", "port")}), (5, 6, {0: ("deadline", "port"), 1: ("bad_item", "emit")})],
)
def test_a_wrong_port_or_slot_ends_at_the_deadline(port, slot, outcome):
    def kernel(cores, mine):
        cores.emit(1, 0, 2, port, slot, where=~cores.leader)
        cores.arrive(2, 5, where=cores.leader)

    with pytest.raises(km.CommandTimeout, match="port 5, wanting 1") as timeout:
        on_cores(kernel, zeros(), group=(0, 2), buffers=SLOTS)
    assert silent(timeout) == outcome


def test_a_sender_that_runs_ahead_of_its_receiver_is_reported():
    def kernel(cores, mine):
        for _ in range(2):
            cores.emit(1, 0, 2, where=~cores.leader)
            cores.spend(5000, where=cores.leader)
            cores.arrive(2, where=cores.leader)

    with pytest.warns(km.HazardWarning, match="emits to port 0 of core 0 before that core has taken the previous"):
        on_cores(kernel, zeros(), group=(0, 2), buffers=SLOTS)


@pytest.mark.parametrize(
    "kernel",
    [
        lambda cores, _: cores.reduce(1),
        lambda cores, _: cores.all_reduce(1),
        lambda cores, _: cores.broadcast("row"),
        lambda cores, _: cores.emit(1, cores.core, 2),
    ],
)
def test_a_channel_without_exclusive_is_reported(kernel):
    with pytest.warns(km.HazardWarning, match=r"'one' \(command 1\) calls \w+ without exclusive=True"):
        on_cores(kernel, zeros(), buffers=SLOTS, exclusive=False)


@pytest.mark.parametrize("along", ["row", "column"])
@pytest.mark.parametrize("noc", [0, 1])
@pytest.mark.parametrize(("group", "rectangle"), [((0, 120), None), ((15, 40), None), ((12, 60), (3, 2, 7, 3))])
def test_each_line_gets_its_senders_blocks_and_words(along, noc, group, rectangle):
    def kernel(cores, mine):
        line = cores.broadcast(along, rectangle, window=2, noc=noc)
        for index in range(3):
            mine[:, index], mine[:, 3 + index] = line.cast(1 + cores.core + 1000 * index, cores.core if index else None)

    rows, _ = on_cores(kernel, zeros(6), group=group)
    x0, y0, columns, height = rectangle or (0, 0, 12, 10)
    members = [c for c in range(group[0], sum(group)) if 0 <= c % 12 - x0 < columns and 0 <= c // 12 - y0 < height]
    wanted = zeros(6)
    for core in members:
        line = [other for other in members if (other // 6 == core // 6 if along == "row" else other % 12 == core % 12)]
        sender = line[-noc]
        wanted[core] = [1 + sender, 1001 + sender, 2001 + sender, 0, sender, sender]
    np.testing.assert_array_equal(rows, wanted)


@pytest.mark.parametrize("window", [1, 2, 8])
def test_a_sender_runs_a_window_ahead_of_its_slowest_receiver(window):
    def kernel(cores, mine):
        line = cores.broadcast("row", window=window)
        for index in range(10):
            line.cast(index)
            mine[:, index] = cores.clock // 100_000
            cores.spend(100_000, where=cores.rank == 3)

    rows, _ = on_cores(kernel, zeros(10), group=(0, 6))
    assert rows[0].tolist() == [max(index - window + 1, 0) for index in range(10)]


def test_a_stalled_receiver_stalls_its_own_line():
    def kernel(cores, mine):
        line = cores.broadcast("row")
        cores.stall(cores.rank == 2)
        line.cast(0), line.cast(1)

    with pytest.raises(km.CommandTimeout) as timeout:
        on_cores(kernel, zeros(), group=(3, 6))
    assert {core: where for core, (_, where) in silent(timeout).items()} == {
        3: "broadcastdone",
        4: "broadcastvalid",
        5: "stall",
    }


@pytest.mark.parametrize(
    ("kernel", "note"),
    [
        (lambda cores, _: cores.broadcast("row", window=9), "at most 8"),
        (lambda cores, _: [cores.broadcast("row") for _ in range(3)], "at most 2 broadcasts"),
        (lambda cores, _: cores.broadcast("row", (0, 0, 6, 3)).cast(1), "not inside group"),
        (lambda cores, _: cores.broadcast("row", (8, 0, 6, 1), noc=1).cast(1), "not inside group"),
        (lambda cores, _: cores.broadcast("row", window=0).cast(1), "words alone"),
        (lambda cores, _: cores.broadcast("row", window=2, buffer=2).cast(1), "exactly 2 pages"),
        (lambda cores, _: cores.broadcast("row", window=8).cast(np.zeros((24, 30000))), "L1 has"),
    ],
)
def test_a_bad_broadcast_gives_up(kernel, note):
    with pytest.raises(km.CommandTimeout, match=note) as timeout:
        on_cores(kernel, zeros(), group=(0, 24), buffers=SLOTS)
    assert set(silent(timeout).values()) == {("bad_broadcast", "broadcastbegin")}


def test_a_broadcast_has_at_most_32767_blocks():
    def kernel(cores, mine):
        line = cores.broadcast("row", window=0)
        line.cast(word=1)
        line._blocks = 32766
        mine[:, 0] = line.cast(word=2)[1]
        line.cast(word=3)

    with pytest.raises(km.CommandTimeout, match="at most 32,767 blocks"):
        on_cores(kernel, zeros(), group=(0, 2))
