"""An effect over two numbers, as filled contours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pexreduce.errors import require
from pexreduce.plots.canvas import describe, finish, groups, literal, panels

_MOST_CURVES = 8


def surface_axes(frame: pd.DataFrame, columns: Sequence[str]) -> list[str]:
    """Return the first two of these columns that take too many values for one curve each, or none."""
    numbers = [name for name in columns if frame[name].dtype.kind == "f"]
    fine = [name for name in numbers if frame[name].nunique() > _MOST_CURVES]
    return fine[:2] if len(fine) > 1 else []


def plot_surface(frame: pd.DataFrame, columns: Sequence[str], ratio: bool, label: str, ax: Any) -> Any:
    """Draw a panel for each value of the other columns, on one scale of colours. Dots mark where 'no effect' fits."""
    x, y = surface_axes(frame, columns)
    names = ["transition", *(name for name in columns if name not in (x, y) and frame[name].nunique() > 1)]
    parts = groups(frame, names)
    axes, none = panels(ax, len(parts)), float(ratio)
    scaled = np.log if ratio else np.asarray
    reach = np.abs(np.ma.masked_invalid(scaled(frame["estimate"]))).max() or 1.0
    levels = require("matplotlib.ticker", "plot").MaxNLocator(14, symmetric=True).tick_values(-reach, reach)
    for panel, (title, part) in zip(axes, parts, strict=True):
        grid = part.pivot(index=y, columns=x)
        heights = grid["estimate"]
        filled = panel.contourf(heights.columns, heights.index, scaled(heights), levels, cmap="RdBu_r")
        if "lower" in part:
            margin = np.maximum(grid["lower"] - none, none - grid["upper"])
            panel.contourf(heights.columns, heights.index, margin, [-np.inf, 0], colors="none", hatches=[".."])
        panel.set_title(describe(names, title), fontsize="medium")
    bar = axes[0].figure.colorbar(filled, ax=list(axes), label=literal(label))
    if ratio:
        bar.ax.yaxis.set_major_formatter(lambda value, _: f"{np.exp(value):.3g}")
    return finish(axes, {}, x, y)
