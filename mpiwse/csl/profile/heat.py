"""Heat maps of activity, link load and memory."""

from typing import Any

import matplotlib
import numpy as np
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from numpy.typing import NDArray

from mpiwse.csl.architecture import RAMP, SIDES
from mpiwse.csl.device.recorder import Recording
from mpiwse.csl.profile.figures import Picture, canvas, map_inches, show_cells, to_png
from mpiwse.csl.profile.scope import Scope, describe_pes
from mpiwse.csl.program import CompiledProgram

_INCHES = 4.8
_INCHES_PER_DIGIT = 0.075


def activity(recording: Recording, scope: Scope) -> Picture:
    work = recording.work[scope.pes.window]
    subtitle = scope.describe().rpartition(";")[0]
    return _heat_map("activity.png", "PE activity", subtitle, "Cycles of work, without waits", work, work.max(), scope)


def memory(program: CompiledProgram, scope: Scope) -> Picture:
    sizes = np.array([len(image.memory) for image in program.images])[program.image_of[scope.pes.window]]
    subtitle = f"{describe_pes(scope.pes)}; no code or stack"
    room = program.target.memory_bytes
    unit = f"Bytes of data, up to {sizes.max() / room:.1%} of a PE's {room:,}"
    return _heat_map("memory.png", "Memory use", subtitle, unit, sizes, sizes.max(), scope)


def links(recording: Recording, scope: Scope) -> list[Picture]:
    """All on one scale."""
    counts, pictures = recording.links[scope.pes.window], []
    for side, name in enumerate(map(str.lower, SIDES)):
        title = "Link load, down the ramp" if side == RAMP else f"Link load, to the {name}"
        unit, values = "Wavelets that the router sent", counts[..., side]
        pictures.append(_heat_map(f"links-{name}.png", title, scope.describe(), unit, values, counts.max(), scope))
    return pictures


def _heat_map(file: str, title: str, subtitle: str, unit: str, values: NDArray[Any], top: Any, scope: Scope) -> Picture:
    box, title, top = scope.pes, f"{title} (modelled)", max(float(top), 1.0)
    width, height = map_inches(box, _INCHES)
    figure, axes = canvas(box, (width, height), title, subtitle)
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="#e9ecef")
    cells = show_cells(axes, box, np.ma.masked_equal(values, 0), cmap=colours, vmin=0, vmax=top)
    bar_axes = figure.add_axes((0, -0.72 / height, _INCHES / width, 0.13 / height))
    bar = figure.colorbar(cells, bar_axes, orientation="horizontal", ticks=MaxNLocator(5, integer=True))
    bar.formatter = StrMethodFormatter("{x:,.0f}")
    bar.set_label(
        f"{unit} (grey: none)\nleast {values.min():,.0f}, mean {values.mean():,.1f}, most {values.max():,.0f}"
    )
    if width / box.width >= _INCHES_PER_DIGIT * (len(f"{values.max():,.0f}") + 1) and height / box.height >= 0.16:
        for (y, x), value in np.ndenumerate(values):
            ink = "white" if 0 < value < 0.6 * top else "black"
            axes.text(box.x + x, box.y + y, f"{value:,.0f}", ha="center", va="center", color=ink, size=7.5)
    return Picture(file, title, to_png(figure))
