"""Runs the stencil and checks it against numpy. The host holds one copy of the field, and reads back in slabs."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from cerebras.sdk.runtime.sdkruntimepybind import (  # type: ignore[import-not-found]
    MemcpyDataType,
    MemcpyOrder,
    SdkRuntime,
)
from numpy.typing import NDArray

# Indexed [y, x, z], as memcpy wants it.
Field = NDArray[np.float32]

COPY = {"streaming": False, "order": MemcpyOrder.ROW_MAJOR, "data_type": MemcpyDataType.MEMCPY_32BIT, "nonblock": False}
SLAB_BYTES = 1 << 26
CREATOR = "mpiwse's run.py"


def slabs(u: Field) -> Iterator[tuple[int, Field]]:
    rows = max(SLAB_BYTES // u[0].nbytes, 1)
    for top in range(0, len(u), rows):
        yield top, u[top : top + rows]


def jacobi(u: Field) -> None:
    """One step in place, adding in the order of pe.csl."""
    north = u[0]
    for y in range(1, len(u) - 1):
        row = u[y].copy()
        total = row[:-2, 1:-1] + row[2:, 1:-1]
        for term in (north[1:-1, 1:-1], u[y + 1, 1:-1, 1:-1], row[1:-1, :-2], row[1:-1, 2:]):
            total += term
        u[y, 1:-1, 1:-1], north = total * np.float32(1 / 6), row


def add_west(u: Field) -> None:
    for row in u:
        row[1:] = row[1:] + row[:-1]


def load_field(path: str, u: Field) -> None:
    import h5py

    with h5py.File(path) as file:
        stored, grid = file["fields/u"], u.swapaxes(0, 1).shape
        if stored.is_virtual or {"scale_factor", "add_offset", "_FillValue", "missing_value"} & set(stored.attrs):
            sys.exit(f"{path} has a virtual, packed or masked field. Save a plain array.")
        if stored.shape != grid:
            sys.exit(f"{path} has a field of {stored.shape}, but the program was compiled for {grid}.")
        for top, slab in slabs(u):
            slab[:] = stored[:, top : top + len(slab)].swapaxes(0, 1)


def may_replace(path: Path) -> bool:
    """Only an empty file, or an earlier output."""
    import h5py

    if not path.exists() or not path.stat().st_size:
        return True
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        return bool(file.attrs.get("creator") == CREATOR)


def save_field(path: str, u: Field) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file.attrs["creator"] = CREATOR
        stored = file.create_dataset("fields/u", u.swapaxes(0, 1).shape, np.float32)
        for top, slab in slabs(u):
            stored[:, top : top + len(slab)] = slab.swapaxes(0, 1)


def main() -> None:
    functions = {"jacobi": jacobi, "add_west": add_west}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", default="out", help="cslc's output folder")
    parser.add_argument("--cmaddr", help="a CS system's address")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--function", choices=functions, default="jacobi")
    parser.add_argument(
        "--input", help="an HDF5 file with /fields/u, indexed [x, y, z]; by default the field is random"
    )
    parser.add_argument("--output", help="likewise, for the result")
    parser.add_argument("--no-check", action="store_true", help="skip numpy's steps")
    options = parser.parse_args()
    if options.steps < 0:
        parser.error("--steps cannot be negative")
    if options.input and not Path(options.input).is_file():
        parser.error(f"--input {options.input}: there is no such file")
    if options.output and not may_replace(Path(options.output)):
        parser.error(f"--output {options.output}: it would replace a file that this script did not write")
    params = json.loads(Path(options.name, "out.json").read_text())["params"]
    width, height, z = (int(params[name]) for name in ("width", "height", "z"))

    u = np.empty((height, width, z), np.float32)
    if options.input:
        load_field(options.input, u)
    else:
        np.random.default_rng(0).random(dtype=np.float32, out=u)

    runner = SdkRuntime(options.name, cmaddr=options.cmaddr)
    symbol = runner.get_id("u")
    runner.load()
    runner.run()
    for top, slab in slabs(u):
        runner.memcpy_h2d(symbol, slab.ravel(), 0, top, width, len(slab), z, **COPY)
    runner.launch(options.function, np.uint32(options.steps), nonblock=False)
    for _ in range(0 if options.no_check else options.steps):
        functions[options.function](u)
    for top, slab in slabs(u):
        result = np.empty_like(slab)
        runner.memcpy_d2h(result.ravel(), symbol, 0, top, width, len(slab), z, **COPY)
        if not options.no_check and not np.array_equal(result, slab, equal_nan=True):
            np.testing.assert_array_equal(result, slab, f"in the slab that starts at y = {top}")
        slab[:] = result
    runner.stop()

    if options.output:
        save_field(options.output, u)
    verdict = "not checked" if options.no_check else "equal to numpy's"
    print(f"{options.steps} steps of {options.function} on {width}x{height}x{z}: {verdict}")


if __name__ == "__main__":
    main()
