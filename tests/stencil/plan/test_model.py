import csv

import numpy as np
import pytest

import mpiwse as mw
from mpiwse.common.resources import shipped


def modelled(workload, **options):
    return mw.run(workload, steps=0, engine="numpy", **options).modelled


def test_jacobian_by_hand():
    """The worked example of docs/model.md."""
    z = 98
    fabric = 8 * z * 1.125 + 8 * (16 + 4.5) + 2 + 2 * 2
    arithmetic = 5 * (16 + z / 2) + (16 + z)
    figures = modelled("jacobian", grid=(10, 12, z + 2))
    assert figures.cycles_per_step == fabric + arithmetic == 1491
    assert figures.gpts_per_s == pytest.approx(8 * 10 * z * 0.85 / 1491)
    assert figures.bytes_per_pe == 2 * 400 + 4 * 4 * z + 2 * 4 * z + 4176
    assert (figures.wavelets_per_link, figures.chunks, figures.assumed_cycles) == (z, 1, 0)
    words = 5 * 3 + 2 + 8
    assert (figures.flops_per_point, figures.memory_bytes_per_point, figures.fabric_bytes_per_point) == (
        6,
        4 * words,
        16,
    )


def test_links_carry_each_column_once_however_many_pes_take_it():
    @mw.stencil(grid=(9, 9, 50))
    def box(u):
        u.next[1:-1, 1:-1] = sum(u[i : 7 + i, j : 7 + j] for i, j in np.ndindex(3, 3))

    assert modelled(box).wavelets_per_link == 3 * 50
    assert modelled("seismic", grid=(9, 9, 58)).wavelets_per_link == 4 * 50


def test_faces_on_different_pes_run_side_by_side():
    def cycles(*faces):
        @mw.stencil(grid=(9, 9, 50))
        def walls(u):
            for face in faces:
                u[face] *= 2

        return modelled(walls).cycles_per_step

    assert cycles(0) == cycles(0, -1) == cycles(0, np.s_[:, 0]) / 2


def test_a_long_column_is_chunked_and_a_longer_one_refused():
    figures = modelled("seismic", grid=(9, 9, 4000))
    assert figures.chunks > 1
    assert figures.bytes_per_pe <= 48 * 1024
    with pytest.raises(mw.InputError, match=r"(?s)does not fit the 48 KiB.*field u +24,000 bytes.*receive buffers"):
        modelled("seismic", grid=(9, 9, 6000))


def test_assumed_costs_and_float64_are_announced():
    def root(u):
        u.next = np.sqrt(u)

    with pytest.warns(UserWarning, match="rest on assumed costs"):
        assert modelled(mw.stencil(grid=(3, 3, 30))(root)).assumed_cycles == 1016
    with pytest.warns(UserWarning, match="float64, a type that the hardware lacks"):
        result = mw.run(mw.stencil(grid=(3,), dtype="float64", init={"u": 2})(root))
    assert (result.modelled, result.fields["u"][0]) == (None, 2**0.5)


def test_the_model_stays_near_a_published_kernel():
    """The comparison of docs/model.md. The model is not fitted to it."""

    @mw.stencil
    def wave(u, velocity):
        inside = np.s_[4:-4, 4:-4, 4:-4]
        u.next[inside] = 2 * u[inside] - u.prev[inside] + velocity[inside] * mw.laplacian(u, order=8)

    with (shipped("data") / "handwritten_seismic.csv").open() as file:
        for row in csv.DictReader(file):
            published = float(row["seconds"]) / int(row["steps"]) * 850e6
            cycles = modelled(wave, grid=(9, 9, int(row["z"]) + 8), machine="wse2").cycles_per_step
            assert 0.85 < cycles / published < 1.0


def test_the_figures_do_not_depend_on_how_the_same_update_is_spelt():
    def direct(u):
        u.next[1:-1] = u[2:] + u[:-2]

    def through_a_copy(u):
        new = u.copy()
        new[1:-1] = u[2:] + u[:-2]
        u.next = new

    def in_strips(u):
        u.next = u
        for y in range(0, 32, 8):
            u.next[1:-1, y : y + 8] = u[2:, y : y + 8] + u[:-2, y : y + 8]

    results = [mw.run(mw.stencil(grid=(32, 32, 64))(f)) for f in (direct, through_a_copy, in_strips)]
    assert {(r.points_per_step, r.modelled.wavelets_per_link) for r in results} == {(30 * 32 * 64, 64)}
    assert len({(r.digest, r.modelled) for r in results}) == 1


def test_cells_that_a_slice_steps_over_are_not_updated_points():
    @mw.stencil(grid=(32, 32, 64))
    def sparse(u):
        u[::4, ::-4, ::4] *= 0.5
        u[::8, 3::4, :4] += 1

    assert mw.run(sparse, axes="zxy").points_per_step == 8 * 8 * 16 + 4 * 8 * 3
