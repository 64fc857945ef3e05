"""The effects of terms, and hazard ratios."""

from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce.errors import DataError
from pexreduce.plots.canvas import describe, finish, groups, literal, panels
from pexreduce.plots.curves import VALUE_COLUMNS, plot


@any_frame
def plot_effect(frame: pd.DataFrame, *, ratio: bool = False, ax: Any = None) -> Any:
    """Draw a term's effect or a hazard ratio, with a panel for each transition and a line at no effect.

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
    if frame[x].dtype.kind == "f":
        result = plot(
            frame, x=x, facet=None if ax is not None and np.size(ax) == 1 else "transition", ax=ax, ylabel=label
        )
    else:
        parts = groups(frame, ["transition"])
        axes = panels(ax, len(parts))
        for panel, (title, part) in zip(axes, parts, strict=True):
            names = [literal(", ".join(map(str, row))) for row in part[columns].to_numpy()]
            panel.errorbar(
                names, part["estimate"], [part["estimate"] - part["lower"], part["upper"] - part["estimate"]], fmt="o"
            )
            panel.tick_params("x", labelrotation=90 if len(names) > 5 else 0, labelbottom=len(names) <= 40)
            panel.set_title(describe(["transition"], title), fontsize="medium")
        result = finish(axes, {}, ", ".join(columns), label)
    for panel in np.ravel(result):
        panel.axhline(int(ratio), color="grey", linewidth=0.8, zorder=0)
        if ratio:
            panel.set_yscale("log", base=2)
            panel.yaxis.set_major_formatter("{x:g}")
    return result
