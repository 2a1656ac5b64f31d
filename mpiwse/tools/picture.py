"""A slice of a field as a PNG."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.typing import NDArray

from mpiwse.common.errors import InputError

# Longer than this for its width, a slice is stretched to fill the picture.
_MOST_ASPECT = 3


def save_slice(path: Path, name: str, title: str, cells: NDArray[Any], axis_names: str) -> None:
    if path.suffix.lower() != ".png":
        raise InputError(f"--png {path}: the name must end in .png.")
    figure = Figure(figsize=(7, 5.5), dpi=130, layout="compressed")
    axes = figure.add_subplot()
    values = np.ma.masked_invalid(cells.astype(np.float64))
    if values.count() < values.size:
        title += " (non-finite cells in black)" if cells.ndim == 2 else " (non-finite cells left out)"
    axes.set_title(title, parse_math=False, fontsize="medium")
    axes.set_xlabel(axis_names[0])
    if cells.ndim == 1:
        axes.plot(values)
        axes.set_ylabel(name, parse_math=False)
    else:
        low, high = (values.min(), values.max()) if values.count() else (0, 0)
        signed = low < 0 < high
        if signed:
            low, high = -max(-low, high), max(-low, high)
        colours = colormaps["RdBu_r" if signed else "viridis"].with_extremes(bad="black")
        square = max(cells.shape) <= _MOST_ASPECT * min(cells.shape)
        image = axes.imshow(
            values.T, colours, origin="lower", vmin=low, vmax=high, aspect="equal" if square else "auto"
        )
        axes.set_ylabel(axis_names[1])
        axes.locator_params(axis="y", integer=True)
        figure.colorbar(image).set_label(name, parse_math=False)
    axes.locator_params(axis="x", integer=True)
    try:
        figure.savefig(path, format="png", bbox_inches="tight")
    except OSError as error:
        raise InputError(f"--png {path}: cannot be written: {error.strerror}.") from None
