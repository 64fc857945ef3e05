"""The picture of observed against expected prevalence."""

from typing import Any

import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce.plots.canvas import colour, describe, finish, groups, panels


@any_frame
def plot_prevalence(frame: pd.DataFrame, *, ax: Any = None) -> Any:
    """Draw the observed and the expected share of subjects over time, with a panel for each state.

    Parameters
    ----------
    frame : DataFrame
        From `metrics.prevalence`.
    ax : Axes or array of Axes, optional
        Where to draw.

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> frame = pd.DataFrame({"state": "ill", "time": [1, 2], "observed": [0.1, 0.3], "expected": [0.15, 0.25]})
    >>> px.plot_prevalence(frame).get_title()
    'ill'
    """
    parts, legend = groups(frame, ["state"]), {}
    axes = panels(ax, len(parts))
    for panel, (state, part) in zip(axes, parts, strict=True):
        (legend["expected"],) = panel.plot(part["time"], part["expected"], color=colour(0))
        (legend["observed"],) = panel.plot(part["time"], part["observed"], "o", color="0.3", markersize=3)
        panel.set_title(describe(["state"], state), fontsize="medium")
    return finish(axes, legend, "time since the first visit", "prevalence")
