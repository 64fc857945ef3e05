"""Pictures of how far a result can be trusted."""

from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce.inference.order_effect import OrderEffect
from pexreduce.plots.canvas import colour, describe, finish, groups, literal, panels


@any_frame
def plot_calibration(frame: pd.DataFrame, *, ax: Any = None) -> Any:
    """Draw observed against predicted probabilities, with a panel for each time.

    Parameters
    ----------
    frame : DataFrame
        From `metrics.calibration`.
    ax : Axes or array of Axes, optional
        Where to draw.

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> model = px.HazardModel(px.GLM("s(time) + age")).fit(spells)
    >>> px.plot_calibration(px.metrics.calibration(model, spells, [120])).get_title()
    'time 120'
    """
    key, parts, legend = ["cause" if "cause" in frame else "state"], groups(frame, ["time"]), {}
    axes = panels(ax, len(parts))
    for panel, (title, part) in zip(axes, parts, strict=True):
        panel.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        for number, (state, points) in enumerate(groups(part, key)):
            (legend[describe(key, state)],) = panel.plot(
                points["predicted"], points["observed"], "o-", color=colour(number), markersize=4, linewidth=1
            )
        panel.set_title(describe(["time"], title), fontsize="medium")
    return finish(axes, legend, "predicted", "observed")


def plot_overlap(effect: OrderEffect, *, ax: Any = None) -> Any:
    """Draw how many subjects of each order are at risk in each interval of duration, with their events on top.

    Parameters
    ----------
    effect : OrderEffect
        From `order_effect`.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> spells = px.from_mstate(px.datasets.load_prothr().query("Tstart < Tstop"))
    >>> effect = px.order_effect(spells, px.history.Previous(), (2, 3), contrast=(1, "none"))
    >>> px.plot_overlap(effect).get_ylabel()
    'subjects at risk (events above)'
    """
    axes, legend = panels(ax, 1), {}
    for number, ((group,), part) in enumerate(groups(effect.overlap, ["group"])):
        bars = legend[literal(group)] = axes[0].bar(
            np.arange(len(part)) + 0.4 * number - 0.2, part["subjects"], 0.4, color=colour(number)
        )
        axes[0].bar_label(bars, [f"{each:.0f}" for each in part["events"]], fontsize="x-small")
    axes[0].set_xticks(
        np.arange(len(part)), [f"{each:.4g}" for each in part["duration"]], rotation=45 if len(part) > 8 else 0
    )
    axes[0].set_title(literal(effect.transition), fontsize="medium")
    return finish(axes, legend, "duration (middle of the interval)", "subjects at risk (events above)")
