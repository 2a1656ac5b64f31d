import struct

import h5py
import numpy as np
import pytest

import mpiwse as mw
import mpiwse.commands as km
from tests.commands.helpers import on_cores, zeros


@pytest.fixture
def session():
    with km.Session() as opened:
        yield opened


def test_the_card(session):
    assert (session.grid, session.dram_banks, session.l1()) == ((12, 10), 8, (70656, 1461120))


@pytest.mark.parametrize(
    ("dtype", "tile_bytes"),
    [
        ("float32", 4096),
        ("uint32", 4096),
        ("int32", 4096),
        ("bfloat16", 2048),
        ("float16", 2048),
        ("uint16", 2048),
        ("uint8", 1024),
    ],
)
def test_tiles_are_padded_and_rows_are_not(session, dtype, tile_bytes):
    values = np.random.default_rng(0).integers(0, 200, (3, 40, 40))
    tiled, rows = session.tensor(values, dtype, "tile"), session.tensor(values, dtype)
    assert (tiled.shape, tiled.pages, tiled.page_bytes) == ((3, 64, 64), 12, tile_bytes)
    assert (rows.shape, rows.pages, rows.page_bytes) == ((3, 40, 40), 120, 40 * tile_bytes // 1024)
    np.testing.assert_array_equal(tiled.read(), np.pad(values, ((0, 0), (0, 24), (0, 24))))
    np.testing.assert_array_equal(rows.read(), values)


def test_a_raw_tile_is_four_faces_and_tiles_are_in_row_order(session):
    values = np.arange(64 * 96).reshape(64, 96)
    tensor = session.tensor(values, "uint16", "tile")
    tile = values[32:, 32:64]
    faces = [tile[:16, :16], tile[:16, 16:], tile[16:, :16], tile[16:, 16:]]
    page = session.read(tensor, 4, 1)
    np.testing.assert_array_equal(page.view(np.uint16)[0], np.ravel(faces))
    session.write(tensor, page, first=0)
    np.testing.assert_array_equal(tensor.read()[:32, :32], tile)


def test_bfloat16_rounds_to_nearest_even_and_integers_wrap(session):
    def by_hand(value):
        (bits,) = struct.unpack("<I", struct.pack("<f", value))
        return struct.unpack("<f", struct.pack("<I", (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000))[0]

    values = [1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8, *np.random.default_rng(1).normal(size=500)]
    rounded = session.tensor(values, "bfloat16").read()
    assert rounded.dtype == np.float32
    assert rounded.tolist() == [by_hand(value) for value in values]
    assert rounded[:2].tolist() == [1, 1 + 2**-6]
    assert session.tensor([-1, -1.0], "uint32").read().tolist() == [4294967295] * 2


@pytest.mark.parametrize(("is_wide", "total"), [(True, 1 + 2**-5), (False, 1)])
def test_the_accumulator_narrows_once_only_if_it_is_float32(is_wide, total):
    def kernel(cores, mine):
        mine[:, 0] = cores.sum_tiles(mine)

    rows = np.tile([1] + [2**-9] * 16, (120, 1))
    assert set(on_cores(kernel, rows, "bfloat16", compute={"fp32_dest_acc_en": is_wide})[0][:, 0]) == {total}


@pytest.mark.parametrize(("fidelity", "left", "right"), [("LoFi", 7, 5), ("HiFi2", 7, 10), ("HiFi4", 11, 10)])
def test_a_product_keeps_the_bits_of_its_fidelity(fidelity, left, right):
    def kernel(cores, mine):
        operand = np.full((len(cores), 2, 40), 2 - 2.0**-20)
        mine[:] = cores.matmul(operand, operand.swapaxes(1, 2))[:, 0]

    rows, _ = on_cores(kernel, zeros(2), "float32", compute={"math_fidelity": fidelity, "fp32_dest_acc_en": True})
    np.testing.assert_allclose(rows, 40 * (2 - 2.0 ** (1 - left)) * (2 - 2.0 ** (1 - right)), rtol=1e-7)


def test_a_kernel_reaches_only_its_own_rows_of_a_smaller_shard_grid(session):
    tiles = session.empty((6, 40, 3), "int32", "tile", shard_grid=(3, 2))

    def mark(cores):
        cores.l1(tiles.address)[:, 1, 2, 0] = cores.core

    run = session.load(km.Program("mark", {"mark": mark}))
    run.wait(run.submit("mark", (13, 2)))
    with pytest.raises(km.KernelFailed, match=r"shard_grid \(3, 2\), which lacks some of these cores"):
        run.wait(run.submit("mark", (2, 2)))
    assert tiles.read()[:, 34, 0].tolist() == [0, 0, 0, 0, 13, 14]


def test_buffers_and_tensors_must_fit_l1_together(session):
    held = session.empty((120, 300_000), "int32", shard_grid=session.grid, name="held")
    with pytest.raises(km.L1BudgetError, match="1,461,120 bytes") as refusal:
        session.load(km.Program("big", buffers=[km.Buffer(3, "uint8", 1, 261_121)]))
    assert [size for _, size in refusal.value.table] == [1_200_000, 261_121]
    session.load(km.Program("exact", buffers=[km.Buffer(3, "uint8", 1, 261_120)]))
    with pytest.raises(km.L1BudgetError):
        session.empty((120, 1), "uint8", shard_grid=session.grid)
    held.free()
    assert session.empty((120, 300_000), "float32", shard_grid=session.grid).address == held.address
    with pytest.raises(ValueError, match="has been freed"):
        session.read(held)


def test_only_raw_pages_move_while_a_run_is_loaded(session):
    tensor = session.tensor([[1.5, 2]], "bfloat16")
    run = session.load(km.Program("idle"))
    for call, advice in ((tensor.read, "session.read"), (lambda: tensor.write([[0, 0]]), "session.write")):
        with pytest.raises(km.KomorebiError, match=advice):
            call()
    assert session.read_bf16(tensor)[0].tolist() == [[1.5, 2]]
    with pytest.raises(km.StartError):
        session.load(km.Program("another"))
    run.stop()
    tensor.write([[3, 4]])
    assert tensor.read().tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.tensor([1], "float23"), "Did you mean 'float32'"),
        (lambda s: s.tensor([1], "bfp8_b", "tile"), "block format bfp8_b is not emulated"),
        (lambda s: s.tensor([1], "int32", "tiles"), "Did you mean 'tile'"),
        (lambda s: s.tensor([np.nan], "int32"), "NaN"),
        (lambda s: s.tensor(["1"], "int32"), "real numbers"),
        (lambda s: s.tensor([[1], [1, 2]], "int32"), "real numbers"),
        (lambda s: s.tensor([], "int32"), "each dimension"),
        (lambda s: s.tensor(zeros(1, 119), "int32", shard_grid=s.grid), r"is \[120, words\]"),
        (lambda s: s.empty((13, 1), "int32", shard_grid=(13, 1)), "from 1 to 12"),
        (lambda s: s.empty((2**24, 1024), "int32"), "in each of 8 DRAM banks"),
        (lambda s: s.read(s.empty((4, 4), "int32"), 2, 3), "number of pages"),
        (lambda s: s.write(s.empty((4, 4), "int32"), np.zeros((2, 16), np.uint8), 3), "end of the pages"),
        (lambda s: s.empty((4, 4), "int32").write(zeros(4, 5)), "has the shape"),
        (lambda s: km.Session(machine="wse3", grid=(756, 2)), "from 1 to 755"),
        (lambda s: km.Session(card=1), "one card"),
    ],
)
def test_bad_tensors_are_refused(session, call, message):
    with pytest.raises(ValueError, match=message):
        call(session)


def test_a_wafer_scales_the_cards_limits_and_says_that_it_has_no_dram(capsys):
    def kernel(cores, address):
        mail = cores.messages
        mail.send(mail.count - 1 - cores.rank, cores.rank)
        seen = np.zeros(len(cores), int)
        for packet in mail:
            seen[packet.lane] = packet.words[:, 0]
            packet.consume()
        return cores.all_reduce(seen + cores.read(address, 0)[:, 0], form="tree") + cores.all_reduce(mail.quota, "min")

    with km.Session(machine="wse3", grid=(300, 300)) as session:
        one = session.tensor([[1]], "int32")
        run = session.load(km.Program("wide", {"wide": kernel}).dynamic("wide"))
        event = run.wait(run.submit("wide", (10, 80002), [one.address], result=True))
        assert event.result == sum(range(80000)) + 80000 + 2**26 // 80000
        assert "wse3 has no DRAM" in run.stop()["modelled"]["assumes"][1]
        assert session.l1()[1] < 48 * 1024
    assert "wse3 has no DRAM" in capsys.readouterr().err


def test_a_machine_file_changes_the_costs(tmp_path):
    (path := tmp_path / "mine.toml").write_text('base = "blackhole"\nwidth = 4\n[microseconds]\nissue = 10.7')
    with km.Session(machine=path) as session:
        run = session.load(km.Program("nop"))
        assert (session.grid, run.wait(run.submit("nop", (0, 1))).microseconds) == ((4, 10), pytest.approx(12, abs=0.1))
    with pytest.raises(mw.InputError, match="blackhole runs only command programs"):
        mw.run("jacobian", machine=path)


def test_a_saved_session_is_whole_or_refused(session, tmp_path):
    values = np.arange(3000).reshape(30, 100)
    session.tensor(values, "int32", name="a/b")
    session.save(path := tmp_path / "s.h5")
    with km.Session.restore(path) as restored:
        np.testing.assert_array_equal(restored.tensors["a/b"].read(), values)
        assert restored.empty((8, 1), "int32").address > restored.tensors["a/b"].address
    whole = path.read_bytes()
    for at in range(0, len(whole), 97):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
        try:
            with km.Session.restore(path) as restored:
                np.testing.assert_array_equal(restored.tensors["a/b"].read(), values)
        except mw.InputError:
            continue
    path.write_bytes(whole[:-100])
    with pytest.raises(mw.InputError, match="cut off"):
        km.Session.restore(path)
    path.unlink()
    session.save(path)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(mw.InputError, match="Upgrade mpiwse"):
        km.Session.restore(path)
    with pytest.raises(mw.InputError, match="cannot be written"):
        session.save(tmp_path / "no" / "s.h5")
    assert [each.name for each in tmp_path.iterdir()] == ["s.h5"]


def test_values_are_written_as_they_are_indexed_whatever_their_strides(session):
    values = np.arange(3 * 1024).reshape(3, 32, 32)
    tiles = session.tensor(values, "int32", "tile")

    def transpose(cores):
        cores.write(tiles.address, cores.rank, cores.read(tiles.address, cores.rank).swapaxes(1, 2))

    run = session.load(km.Program("transpose", {"transpose": transpose}))
    run.submit("transpose", (0, 3))
    run.stop()
    np.testing.assert_array_equal(tiles.read(), values.swapaxes(1, 2))
