"""Explanations and partial dependence."""

from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce.errors import DataError
from pexreduce.explanation import BASELINE
from pexreduce.plots.canvas import colour, describe, finish, groups, literal, panels


@any_frame
def plot_explanation(frame: pd.DataFrame, *, most: int = 12, ax: Any = None) -> Any:
    """Draw the contributions to each log-rate, averaged over time: bars for one subject, and a dot each for several.

    Parameters
    ----------
    frame : DataFrame
        From `HazardModel.explain`.
    most : int, default 12
        The number of covariates to show, largest first.
    ax : Axes or array of Axes, optional
        Where to draw.

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> model = px.HazardModel(px.GLM("age + sex")).fit(spells)
    >>> [label.get_text() for label in px.plot_explanation(model.explain(spells, [60])).get_yticklabels()]
    ['age', 'sex']
    """
    if not {"id", "transition", "feature", "estimate"} <= set(frame) or (frame["feature"] == BASELINE).all():
        raise DataError("Pass the result of model.explain, for a model with covariates.")
    own = frame[(frame["feature"] != BASELINE) & np.isfinite(frame["estimate"])]
    means = own.groupby(["transition", "feature", "id"], observed=True)["estimate"].mean().reset_index()
    sizes = means["estimate"].abs().groupby(means["feature"], observed=True).mean()
    names, parts = list(sizes.nlargest(most).index), groups(means, ["transition"])
    axes, rng = panels(ax, len(parts)), np.random.default_rng(0)
    for panel, (title, part) in zip(axes, parts, strict=True):
        if panel is not axes[0] and ax is None:
            panel.sharex(axes[0])
        for row, name in enumerate(names):
            values = part.loc[part["feature"] == name, "estimate"].to_numpy()
            if len(values) == 1:
                panel.barh(row, values[0], color=colour(3 if values[0] > 0 else 0))
            else:
                heights = row + rng.uniform(-0.3, 0.3, len(values))
                panel.scatter(values, heights, s=7, alpha=0.4, linewidth=0, color=colour(0))
        panel.axvline(0, color="grey", linewidth=0.8, zorder=0)
        panel.set_yticks(range(len(names)), list(map(literal, names)))
        panel.set_ylim(len(names) - 0.5, -0.5)
        panel.set_title(describe(["transition"], title), fontsize="medium")
    return finish(axes, {}, "contribution to the log rate", "")


@any_frame
def plot_partial_dependence(frame: pd.DataFrame, *, ax: Any = None) -> Any:
    """Draw the probability of each state against a covariate, with a colour for each time.

    Parameters
    ----------
    frame : DataFrame
        From `HazardModel.partial_dependence`.
    ax : Axes or array of Axes, optional
        Where to draw.

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> model = px.HazardModel(px.GLM("age + sex")).fit(spells)
    >>> px.plot_partial_dependence(model.partial_dependence(spells, "age", [60, 120]))[1].get_xlabel()
    'age'
    """
    if not {"from_state", "state", "time", "estimate"} <= set(frame.columns[1:]):
        raise DataError("Pass the result of model.partial_dependence.")
    x = frame.columns[frame.columns.get_loc("from_state") - 1]
    facets = ["from_state", "state"] if frame["from_state"].nunique() > 1 else ["state"]
    parts, legend = groups(frame, facets), {}
    axes, is_number = panels(ax, len(parts), share_y=False), frame[x].dtype.kind in "iuf"
    for panel, (title, part) in zip(axes, parts, strict=True):
        lines = [*frame.columns[: frame.columns.get_loc(x)], "time"]
        for number, (key, curve) in enumerate(groups(part.sort_values(x), lines)):
            places = curve[x] if is_number else list(map(literal, curve[x]))
            style = "-" if is_number else "o"
            (legend[describe(lines, key)],) = panel.plot(places, curve["estimate"], style, color=colour(number))
            if "lower" in curve and is_number:
                panel.fill_between(
                    places, curve["lower"], curve["upper"], color=colour(number), alpha=0.18, linewidth=0
                )
            elif "lower" in curve:
                panel.vlines(places, curve["lower"], curve["upper"], color=colour(number))
        panel.tick_params("x", labelrotation=90 if not is_number and part[x].nunique() > 5 else 0)
        panel.set_title(describe(facets, title), fontsize="medium")
    return finish(axes, legend, x, "probability", outside=not is_number)
