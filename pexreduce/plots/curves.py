"""Results over time."""

from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.frames import column_names
from pexreduce.core.types import ColumnNames
from pexreduce.errors import DataError, listing
from pexreduce.plots.canvas import colour, describe, finish, groups, literal, panels

VALUE_COLUMNS = ("estimate", "se", "lower", "upper", "extrapolated")
_OUTCOMES = ("from_state", "state", "cause", "transition")
_MOST_LINES = 500


@any_frame
def plot(
    frame: pd.DataFrame,
    *,
    reference: pd.DataFrame | None = None,
    facet: ColumnNames = None,
    ax: Any = None,
    x: str | None = None,
    ylabel: str = "estimate",
    reference_label: str = "Aalen-Johansen",
) -> Any:
    """Draw any result frame as curves, with bands if it has limits.

    Parameters
    ----------
    frame : DataFrame
        From a query, a forecast, `aalen_johansen`, `nelson_aalen`, `hazard_ratio` or a metric.
    reference : DataFrame, optional
        A frame to draw behind it as dashed steps, such as `aalen_johansen` with the same `by`.
    facet : str or list of str, optional
        The columns that make panels; the others make colours. By default, with several subjects or groups, each
        state, cause or transition has a panel. With one `ax`, everything goes in it.
    ax : Axes or array of Axes, optional
        Where to draw.
    x : str, optional
        By default `time`, or `horizon`.
    ylabel, reference_label : str
        Text for the axis and the legend.

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> data = px.datasets.load_abortion()
    >>> spells = px.from_competing_risks(data, time="exit", event="cause", entry="entry", censored=[])
    >>> [ax.get_title() for ax in px.plot(px.nelson_aalen(spells, range(44), by="group", ci=0.95))]
    ['0->1', '0->2', '0->3']
    """
    x, keys = _keys(frame, x)
    if facet is None:
        outcomes = [name for name in keys if name in _OUTCOMES]
        facet = [] if ax is not None and np.size(ax) == 1 else outcomes if len(outcomes) < len(keys) else outcomes[:-1]
    facets = column_names(facet)
    lines = [name for name in keys if name not in facets]
    if len(order := [key for key, _ in groups(frame, lines)]) > _MOST_LINES:
        raise DataError(
            f"This plot would have {len(order):,} curves in a panel. Average with by=, or filter the frame first."
        )
    colours = {describe(lines, key): colour(number) for number, key in enumerate(order)}
    parts, legend = groups(frame, facets), {}
    axes = panels(ax, len(parts), share_y="transition" not in facets)
    for panel, (title, part) in zip(axes, parts, strict=True):
        for key, curve in groups(part.sort_values(x), lines):
            label = describe(lines, key)
            (legend[label],) = panel.plot(
                curve[x], curve["estimate"], color=colours[label], label=label, marker="o" if len(curve) == 1 else ""
            )
            if "lower" in curve:
                panel.fill_between(
                    curve[x], curve["lower"], curve["upper"], color=colours[label], alpha=0.18, linewidth=0
                )
        if reference is not None:
            _draw_reference(panel, reference, part, x, lines, colours)
        panel.set_title(describe(facets, title), fontsize="medium")
    legend.pop("", None)
    if reference is not None:
        (legend[literal(reference_label)],) = axes[0].plot([], [], "--", color="grey", linewidth=1)
    return finish(axes, legend, x, ylabel)


def _draw_reference(
    panel: Any, reference: pd.DataFrame, part: pd.DataFrame, x: str, lines: list[str], colours: dict[str, Any]
) -> None:
    if "cause" in part and "cause" not in reference:
        reference = reference.rename(columns={"state": "cause"})
    elif "state" in reference and not any(name in part for name in _OUTCOMES):  # survival
        reference = reference[reference["state"].astype(str) == reference["from_state"].astype(str)]
    shared = [name for name in part if name in reference and name not in (x, *VALUE_COLUMNS)]
    for name in shared:
        reference = reference[reference[name].astype(str).isin(part[name].astype(str))]
    for _, curve in groups(reference.sort_values(x), [name for name in reference if name not in (x, *VALUE_COLUMNS)]):
        label = (
            describe(lines, [curve[name].iloc[0] for name in lines])
            if set(lines) <= set(shared) and len(curve)
            else None
        )
        panel.step(curve[x], curve["estimate"], "--", where="post", color=colours.get(label or "", "grey"), linewidth=1)


@any_frame
def plot_occupation(frame: pd.DataFrame, *, ax: Any = None) -> Any:
    """Stack the probabilities of the states over time, with a panel for each subject or group and each `from_state`.

    Parameters
    ----------
    frame : DataFrame
        From `transition_probabilities`, `forecast` or `aalen_johansen`.
    ax : Axes or array of Axes, optional
        Where to draw.

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> data = px.datasets.load_abortion()
    >>> spells = px.from_competing_risks(data, time="exit", event="cause", entry="entry", censored=[])
    >>> px.plot_occupation(px.aalen_johansen(spells, range(44))).get_ylim()
    (np.float64(0.0), np.float64(1.0))
    """
    x, keys = _keys(frame, None)
    facets = [name for name in keys if name != "state"]
    states = [key for key, _ in groups(frame, ["state"])]
    parts, legend = groups(frame, facets), {}
    axes = panels(ax, len(parts))
    for panel, (title, part) in zip(axes, parts, strict=True):
        floor = 0.0
        for key, curve in groups(part.sort_values(x), ["state"]):
            top = floor + curve["estimate"].to_numpy()
            legend[describe(["state"], key)] = panel.fill_between(
                curve[x], floor, top, color=colour(states.index(key)), alpha=0.75, linewidth=0
            )
            floor = top
        panel.set_ylim(0, 1)
        panel.margins(x=0)
        panel.set_title(describe(facets, title), fontsize="medium")
    return finish(axes, dict(reversed(legend.items())), x, "probability", outside=True)


def _keys(frame: pd.DataFrame, x: str | None) -> tuple[str, list[str]]:
    """Return the column for the horizontal axis, and the columns that tell curves apart."""
    x = x or ("horizon" if "horizon" in frame else "time")
    if x not in frame or "estimate" not in frame or frame.empty:
        raise DataError(
            f"A plot needs rows with {x!r} and 'estimate', and the frame has {listing(frame.columns, 30)}. Pass a "
            "query's result."
        )
    return x, [name for name in frame if name not in (x, *VALUE_COLUMNS) and frame[name].nunique(dropna=False) > 1]
