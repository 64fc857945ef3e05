"""Axes, facets, colours and literal labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pexreduce.errors import DataError, column_hint, listing, require

MOST_PANELS = 36


def literal(text: Any) -> str:
    """Return text that matplotlib shows as it is, dollar signs included."""
    return str(text).replace("$", r"\$")


def describe(names: Sequence[str], values: Sequence[Any]) -> str:
    """Label a group: text speaks for itself, and a number gets its column's name."""
    parts = (
        value
        if isinstance(value, str) and name != "from_state"
        else f"{'from' if name == 'from_state' else name} {f'{value:g}' if isinstance(value, float) else value}"
        for name, value in zip(names, values, strict=True)
    )
    return literal((" to " if list(names) == ["from_state", "state"] else ", ").join(parts))


def colour(number: int) -> Any:
    """Return a colour of the current cycle."""
    colours = require("matplotlib", "plot").rcParams["axes.prop_cycle"].by_key().get("color", ["black"])
    return colours[number % len(colours)]


def groups(frame: pd.DataFrame, names: Sequence[str]) -> list[tuple[tuple[Any, ...], pd.DataFrame]]:
    """Split a frame by any number of columns."""
    if absent := [name for name in names if name not in frame]:
        raise DataError(f"The frame has no column {listing(absent)}. {column_hint(absent, frame)}")
    return list(frame.groupby(list(names), observed=True, dropna=False)) if len(names) else [((), frame)]


def panels(ax: Any, count: int, share_y: bool = True) -> Any:
    """Return the user's axes as a flat array, or make as many as are needed."""
    if ax is not None:
        if np.size(ax) < count:
            raise DataError(
                f"This plot has {count} panels, and ax= has {np.size(ax)}. Pass more axes, or fewer facets."
            )
        return np.ravel(ax)[:count]
    if count > MOST_PANELS:
        raise DataError(f"This plot would have {count:,} panels. Average with by=, or filter the frame first.")
    columns = count if count <= 3 else 2 if count == 4 else min(int(np.ceil(np.sqrt(count))), 4)
    rows = -(-count // columns)
    size = (6, 4) if count == 1 else (3.7 * columns, 3.1 * rows + 0.3)
    _, axes = require("matplotlib.pyplot", "plot").subplots(
        rows, columns, figsize=size, sharey=share_y, squeeze=False, layout="constrained"
    )
    for spare in axes.ravel()[count:]:
        spare.remove()
    for each in axes.ravel()[:count]:
        each.spines[["top", "right"]].set_visible(False)
    return axes.ravel()[:count]


def finish(axes: Any, legend: dict[str, Any], x: str, y: str, outside: bool = False) -> Any:
    """Label the axes, and return the one or the array."""
    for ax in axes:
        place = ax.get_subplotspec()
        ax.set(xlabel=literal(x), ylabel=literal(y) if place is None or place.is_first_col() else "")
    if 0 < len(legend) <= 20:
        # Labels are set afterwards, since matplotlib hides those that begin with an underscore.
        outside = outside or len(legend) > 6
        where = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if outside else {}
        box = axes[-outside].legend(
            list(legend.values()), [" "] * len(legend), frameon=False, fontsize="small", **where
        )
        for text, label in zip(box.get_texts(), legend, strict=True):
            text.set_text(label)
    return axes[0] if len(axes) == 1 else axes
