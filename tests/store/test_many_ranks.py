"""Outputs and checkpoints that many ranks write at once. The ranks are threads."""

import errno
import mmap
import os
import random
import threading
from collections import defaultdict
from math import prod
from pathlib import Path

import h5py
import numpy as np
import pytest

import mpiwse as mw
from mpiwse.common.box import Box
from mpiwse.fabric.memory import Layout, TileArray
from mpiwse.fabric.tiling import Tiling
from mpiwse.runtime.checkpoints import listed
from mpiwse.store import chunks, part_writing, parts, saving
from mpiwse.store.checkpoint import FORMAT, Checkpoint
from mpiwse.store.fields import FieldFile
from mpiwse.store.folder import CheckpointFolder
from mpiwse.store.pieces import Damaged
from mpiwse.store.saving import MOST_PIECES
from tests.fabric.counting import assert_no_growth
from tests.fabric.threads import run_ranks

RECORD = {"step": 1, "problem": {}, "counters": {}, "result": {}}
SAVED = Path("ck/checkpoint-0000000000001")
# Of a size that divides no page.
ITEM = np.dtype([("number", "<i4"), ("marks", "u1", (3,))])


def whole(layout):
    numbers = np.arange(1, prod(layout.shape) + 1).reshape(layout.shape)
    return numbers % 3 == 0 if layout.dtype == bool else numbers.astype(layout.dtype)


def tiled(world, layouts, filled=True):
    arrays = {name: TileArray(layout, world.rank) for name, layout in layouts.items()}
    for array in arrays.values():
        if filled and not array.owned.empty:
            where, cells = array.as_user_array(array.owned)
            cells[...] = whole(array.layout)[where]
    return arrays


def layout_of(tiling, box, axes, dtype="f4"):
    return Layout(tiling, np.dtype(dtype), box.folded({0, 1, 2} - set(axes)), axes, halo=(1, 1))


def random_layouts(seed, tiles):
    """Any axes in any order, on uneven tiles, some of which have no cells. The fields do not depend on `tiles`."""
    rng = random.Random(seed)
    tiling, layouts = Tiling((rng.randint(9, 23), rng.randint(9, 23)), tiles), {}
    for number, count in enumerate((3, 3, 2, 1, 0)):
        box = Box.of_spans((rng.randint(0, 3), size - rng.randint(0, 3)) for size in (*tiling.extent, 30))
        layouts[f"f{number}"] = layout_of(tiling, box, tuple(rng.sample(range(3), count)), rng.choice("fd?i"))
    return layouts


def fixed_tiles(side, tile=(24, 32)):
    tiling = Tiling((tile[0] * side, tile[1] * side), (side, side))
    grid = Box.of_shape((*tiling.extent, 4))
    # The last is narrower than the grid, so its chunks cross the tiles' edges.
    inner = Box((1, 1, 0), (grid.hi[0] - 1, grid.hi[1] - 1, 4))
    shapes = {"u": (grid, (0, 1, 2)), "turned": (grid, (2, 1, 0)), "line": (grid, (1,)), "inner": (inner, (0, 1, 2))}
    return {name: layout_of(tiling, box, axes) for name, (box, axes) in shapes.items()}


def write_output(world, layouts):
    with FieldFile(world, Path("out.h5")) as output:
        output.write(tiled(world, layouts))
        output.publish({})
    return world.counts.copy()


def save(world, arrays):
    with CheckpointFolder(world, Path("ck")) as folder:
        world.counts.clear()
        folder.save(FORMAT, arrays, RECORD)
        return world.counts.copy()


def restore(world, layouts):
    arrays = tiled(world, layouts, filled=False)
    world.counts.clear()
    CheckpointFolder(world, Path("ck")).restore_newest(lambda _: arrays, pytest.fail)
    for array in arrays.values():
        if not array.owned.empty:
            where, cells = array.as_user_array(array.owned)
            np.testing.assert_array_equal(cells, whole(array.layout)[where])
    return world.counts.copy()


@pytest.fixture
def writers(folder, monkeypatch):
    """The ranks that wrote to each page of each file. Writes are cut short, as a system may cut them."""
    found, real_pwrite = defaultdict(set), os.pwrite

    def pwrite(descriptor, data, offset):
        count = real_pwrite(descriptor, data[:5000], offset)
        for page in range(offset // mmap.PAGESIZE, (offset + count - 1) // mmap.PAGESIZE + 1):
            found[os.fstat(descriptor).st_ino, page].add(threading.current_thread())
        return count

    monkeypatch.setattr(os, "pwrite", pwrite)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    return found


@pytest.mark.parametrize(("seed", "tiles"), list(enumerate([(1, 1), (2, 1), (1, 3), (3, 4), (5, 2), (4, 4)])))
def test_an_output_has_every_cell_and_no_page_has_two_writers(writers, monkeypatch, seed, tiles):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", (200, 3000, 10**6)[seed % 3])
    monkeypatch.setattr(chunks, "_MOST_SMALL", 5 if seed > 3 else 10**6)
    layouts = random_layouts(seed, tiles)
    layouts["pairs[:,0,:,:]"] = layouts["pairs[:,2,:,:]"] = layouts["f0"]
    run_ranks(prod(tiles) + seed % 2, lambda world: write_output(world, layouts), seed=seed)
    with h5py.File("out.h5") as file:
        pairs = file["fields/pairs"][...]
        for name in ("f0", "f1", "f2", "f3", "f4"):
            np.testing.assert_array_equal(file["fields"][name][...], whole(layouts[name]), strict=True)
    first = whole(layouts["f0"])
    np.testing.assert_array_equal(pairs, np.stack([first, 0 * first, first], axis=1))
    assert {len(ranks) for ranks in writers.values()} == {1}


def test_an_output_costs_a_rank_no_more_among_more_ranks(writers):
    def counts(side):
        return run_ranks(side**2, lambda world: write_output(world, fixed_tiles(side)))

    assert_no_growth(counts(3), counts(6))
    assert len(set.union(*writers.values())) == 9 + 36


def test_a_checkpoint_costs_a_rank_no_more_among_more_ranks(writers):
    def counts(side):
        saves = run_ranks(side**2, lambda world: save(world, tiled(world, fixed_tiles(side))))
        assert len(os.listdir(SAVED)) == 1 + MOST_PIECES
        restoring = run_ranks(side**2, lambda world: restore(world, fixed_tiles(side)))
        Path("ck").rename(f"on {side}")
        # Rank 0 gets each rank's rows of the index, and the numbers in the manifest gain digits.
        del saves[0]["bytes_received"]
        for each in restoring:
            each["bytes_sent"] //= 1000
            each["bytes_received"] //= 1000
        return saves, restoring

    for few, many in zip(counts(3), counts(6), strict=True):
        assert_no_growth(few, many)


@pytest.mark.parametrize("call", ["pwrite", "fsync"])
@pytest.mark.parametrize("write", [write_output, lambda world, layouts: save(world, tiled(world, layouts))])
def test_one_rank_over_its_quota_fails_all_and_leaves_nothing(writers, monkeypatch, call, write):
    unlucky, real = [], getattr(os, call)

    def failing(*arguments):
        if threading.current_thread() in unlucky:
            raise OSError(errno.EDQUOT, "")
        return real(*arguments)

    def on_rank(world):
        if world.rank == 4:
            unlucky.append(threading.current_thread())
        with pytest.raises(mw.InputError, match=os.strerror(errno.EDQUOT)):
            write(world, fixed_tiles(3, (4, 4)))

    monkeypatch.setattr(os, call, failing)
    run_ranks(9, on_rank)
    assert [path for path in Path().rglob("*") if path != Path("ck")] == []


def items(rank):
    made = np.zeros(rank * 7 % 5 * 100, ITEM)
    made["number"], made["marks"] = np.arange(len(made)), rank
    return made


@pytest.mark.parametrize(("seed", "tiles"), list(enumerate([(1, 2), (3, 4), (7, 3)])))
def test_a_checkpoint_is_read_on_any_tiling_and_no_page_has_two_writers(writers, monkeypatch, seed, tiles):
    monkeypatch.setattr("mpiwse.fabric.tiling._BAND_HEIGHT", 2)
    monkeypatch.setattr(parts, "_FAN", 3)
    monkeypatch.setattr(part_writing, "_BLOCK_CELLS", 100)
    monkeypatch.setattr(part_writing, "_TABLE_BLOCK_BYTES", 1000)
    layouts, ranks = random_layouts(seed, tiles), prod(tiles) + seed

    def on_rank(world):
        own = items(world.rank)
        lists = {"items": listed(world, ITEM, len(own), [own]), "none": listed(world, "u2", 0, [])}
        save(world, tiled(world, layouts) | lists)

    run_ranks(ranks, on_rank, seed=seed)
    assert {len(ranks) for ranks in writers.values()} == {1}
    run_ranks(6, lambda world: restore(world, random_layouts(seed, (2, 3))))
    expected = {name: whole(layout) for name, layout in layouts.items()}
    expected |= {"items": np.concatenate([items(rank) for rank in range(ranks)]), "none": np.zeros(0, "u2")}
    checkpoint = Checkpoint.open(SAVED / "index.h5")
    with h5py.File(SAVED / "index.h5") as file:
        for name, values in expected.items():
            np.testing.assert_array_equal(file[name][...], values, strict=True)
            np.testing.assert_array_equal(checkpoint.read(name), values, strict=True)
    shares = [part for rank in range(5) for part in checkpoint.parts.share("items", rank, 5)]
    assert [part.cells.size for part in shares] == [size for rank in range(ranks) if (size := len(items(rank)))]


def test_an_array_of_very_many_parts_is_absent_from_plain_hdf5_rather_than_wrong(writers, monkeypatch):
    monkeypatch.setattr(saving, "_MOST_JOINED", 8)
    run_ranks(9, lambda world: save(world, tiled(world, fixed_tiles(3))))
    with h5py.File(SAVED / "index.h5") as file:
        assert ("line" in file, "u" in file) == (True, False)
    run_ranks(
        1,
        lambda world: restore(world, {"u": layout_of(Tiling((72, 96), (1, 1)), Box.of_shape((72, 96, 4)), (0, 1, 2))}),
    )


def test_no_byte_of_a_shared_piece_or_of_the_table_is_unguarded(writers):
    run_ranks(12, lambda world: save(world, {"items": listed(world, ITEM, 400, [items(2)])}))
    opened = Checkpoint.open(SAVED / "index.h5")
    table = range(opened.parts.offset, opened.parts.offset + 12 * parts.ROW.itemsize, 97)
    for name, places in (("piece-00000.h5", range(0, opened.pieces[0]["size"], 199)), ("index.h5", table)):
        with (SAVED / name).open("r+b", buffering=0) as file:
            for at in places:
                # The index was whole when rank 0 looked.
                checkpoint, byte = Checkpoint.open(SAVED / "index.h5"), os.pread(file.fileno(), 1, at)
                os.pwrite(file.fileno(), bytes([byte[0] ^ 4]), at)
                with pytest.raises(Damaged, match=name):
                    checkpoint.require_whole()
                os.pwrite(file.fileno(), byte, at)


def test_a_rank_finds_its_part_among_16384_in_three_reads(folder, monkeypatch):
    rows, sizes, real_pread = np.zeros(128 * 128, parts.ROW), [], os.pread
    rows["shape"], rows["start"][:, :2] = (6, 8, 1), np.argwhere(np.ones((128, 128))) * (6, 8)
    rows["offset"] = np.arange(len(rows))
    table, tree = parts.tree_over(rows, 0)
    table.tofile("table")
    monkeypatch.setattr(os, "pread", lambda *arguments: sizes.append(arguments[1]) or real_pread(*arguments))
    found = parts.PartTable(Path("table"), 0, {"u": tree}).overlapping("u", Box((600, 80, 0), (606, 89, 1)))
    assert [part.offset for part in found] == [100 * 128 + 10, 100 * 128 + 11]
    assert sizes == [count * parts.ROW.itemsize for count in (4, 64, 64)]
