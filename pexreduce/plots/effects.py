"""The effects of terms, and hazard ratios."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce.errors import DataError
from pexreduce.plots.bands import mark_no_effect, showing, view_of
from pexreduce.plots.canvas import describe, finish, groups, literal, panels
from pexreduce.plots.curves import VALUE_COLUMNS, plot
from pexreduce.plots.surfaces import plot_surface, surface_axes


@any_frame
def plot_effect(frame: pd.DataFrame, *, ratio: bool = False, ax: Any = None) -> Any:
    """Draw a term's effect or a hazard ratio, with a panel for each transition and a line at no effect.

    An effect over two numbers, such as that of ``te()``, is a surface, dotted where its interval includes no effect.

    Parameters
    ----------
    frame : DataFrame
        From `HazardModel.term_effects`, or from `HazardModel.hazard_ratio` with ``ratio=True``.
    ratio : bool, default False
        Whether the values are ratios, to be drawn on a log scale.
    ax : Axes or array of Axes, optional
        Where to draw.

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> px.plot_effect(px.HazardModel(px.GLM("s(age)")).fit(spells).term_effects("s(age)")).get_xlabel()
    'age'
    """
    columns = [name for name in frame if name not in (*VALUE_COLUMNS, "transition")]
    if not columns:
        raise DataError("This effect is one number. Read it in summary().")
    x = max(columns, key=lambda name: (frame[name].dtype.kind == "f", frame[name].nunique()))
    label = "hazard ratio" if ratio else "effect on the log rate"
    if surface_axes(frame, columns):
        return plot_surface(frame, columns, ratio, label, ax)
    contrast: Literal["difference", "ratio"] = "ratio" if ratio else "difference"
    if frame[x].dtype.kind == "f":
        facet = None if ax is not None and np.size(ax) == 1 else "transition"
        return plot(frame, x=x, facet=facet, ax=ax, ylabel=label, contrast=contrast, steps=False)
    parts = groups(frame, ["transition"])
    axes = panels(ax, len(parts))
    for panel, (title, part) in zip(axes, parts, strict=True):
        names = [literal(", ".join(map(str, row))) for row in part[columns].to_numpy()]
        errors = [part["estimate"] - part["lower"], part["upper"] - part["estimate"]]
        with showing(panel, view_of(part, contrast)):
            panel.errorbar(names, part["estimate"], errors, fmt="o")
        panel.tick_params("x", labelrotation=90 if len(names) > 5 else 0, labelbottom=len(names) <= 40)
        panel.set_title(describe(["transition"], title), fontsize="medium")
    for panel in axes:
        mark_no_effect(panel, contrast)
    return finish(axes, {}, ", ".join(columns), label)
