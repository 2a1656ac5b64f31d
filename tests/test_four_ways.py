"""The manual's example, by the manual's own commands."""

import os
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.processes import MPIWSE, ROOT, finish, start


@pytest.mark.long
def test_four_sources_and_the_emitted_csl_give_the_field_that_numpy_does(folder):
    pytest.importorskip("devito")
    pytest.importorskip("psyclone")
    shutil.copytree(ROOT / "docs/examples", folder, dirs_exist_ok=True)
    commands = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/four-ways.md").read_text(), re.DOTALL))
    done = finish(start(["bash", "-ec", commands], env={"PATH": f"{Path(MPIWSE).parent}:{os.environ['PATH']}"}), 300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "runs in Devito" not in done.stderr

    with h5py.File("start.h5") as file:
        u, old, c = (file["fields"][name][...] for name in ("u", "u_prev", "c"))
    inside = np.s_[1:-1, 1:-1, 1:-1]
    for _ in range(30):
        laplacian = sum(np.roll(u, shift, axis) for shift in (-1, 1) for axis in range(3)) - 6 * u
        old[inside] = (2 * u - old + (c / 4) ** 2 * laplacian)[inside]
        u, old = old, u
    for name in ("python", "mlir", "fortran", "devito", "csl"):
        with h5py.File(f"{name}.h5") as file:
            np.testing.assert_allclose(file["fields/u"], u, rtol=0, atol=1e-5 * np.abs(u).max(), err_msg=name)
