"""Results over time."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.frames import column_names
from pexreduce.core.types import STEPPED, ColumnNames
from pexreduce.errors import DataError, listing
from pexreduce.plots.bands import mark_no_effect, read_contrast, showing, view_of
from pexreduce.plots.canvas import colour, describe, finish, groups, literal, panels
from pexreduce.plots.risk_table import write_numbers_at_risk

VALUE_COLUMNS = ("estimate", "se", "lower", "upper", "p_value", "extrapolated")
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
    ylabel: str | None = None,
    reference_label: str = "Aalen-Johansen",
    at_risk: pd.DataFrame | None = None,
    contrast: Literal["difference", "ratio"] | None = None,
    steps: bool | None = None,
) -> Any:
    """Draw any result frame as curves, with bands if it has limits.

    A band that is wide enough to flatten the curves runs off the panel.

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
    at_risk : DataFrame, optional
        From `numbers_at_risk`, to write under the curves. Its times become the ticks.
    contrast : {"difference", "ratio"}, optional
        Draw a line at 0, or at 1 on a log scale. A contrast with limits is recognised without this.
    steps : bool, optional
        Whether to draw steps or lines. By default steps, for results that change only at events or at recorded steps.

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
    contrast, steps = read_contrast(frame, contrast), _is_stepped(frame, x, keys) if steps is None else steps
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
        with showing(panel, view_of(part, contrast)):
            for key, curve in groups(part.sort_values(x), lines):
                label = describe(lines, key)
                legend[label] = _draw_curve(panel, curve, x, steps, colours[label], label)
        if reference is not None:
            _draw_reference(panel, reference, part, x, lines, colours)
        if at_risk is not None:
            write_numbers_at_risk(panel, at_risk, dict(zip(facets, title, strict=True)), colours, ax is None)
        panel.set_title(describe(facets, title), fontsize="medium")
    for panel in axes if contrast else ():
        mark_no_effect(panel, str(contrast))
    legend.pop("", None)
    if reference is not None:
        (legend[literal(reference_label)],) = axes[0].plot([], [], "--", color="grey", linewidth=1)
    return finish(axes, legend, x, (contrast or "estimate") if ylabel is None else ylabel)


def _draw_curve(panel: Any, curve: pd.DataFrame, x: str, steps: bool, colour: Any, label: str) -> Any:
    style = {"drawstyle": "steps-post" if steps else "default", "marker": "o" if len(curve) == 1 else ""}
    (line,) = panel.plot(curve[x], curve["estimate"], color=colour, label=label, **style)
    if "lower" in curve:
        # An infinite limit is drawn as a very large one, where matplotlib would leave a gap.
        far = 1e6 * (np.abs(curve["estimate"]).max() + 1)
        limits = curve[x], curve["lower"].clip(lower=-far), curve["upper"].clip(upper=far)
        if len(curve) == 1:
            panel.vlines(*limits, color=colour)
        else:
            panel.fill_between(*limits, color=colour, alpha=0.18, linewidth=0, step="post" if steps else None)
    return line


def _is_stepped(frame: pd.DataFrame, x: str, keys: list[str]) -> bool:
    """Tell whether a result is marked as a step function, or stands still and then moves again in several places."""
    if frame.attrs.get(STEPPED):
        return True
    if x not in ("time", "horizon"):
        return False
    ordered = frame.sort_values([*keys, x])
    moves, goes_on = (np.diff(ordered[name].to_numpy(dtype=float)) for name in ("estimate", x))
    pauses = (moves[:-1] == 0) & (moves[1:] != 0) & (goes_on[:-1] > 0) & (goes_on[1:] > 0)
    return bool(pauses.sum() > (goes_on < 0).sum() + 1)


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
    axes, step = panels(ax, len(parts)), "post" if _is_stepped(frame, x, keys) else None
    for panel, (title, part) in zip(axes, parts, strict=True):
        floor = 0.0
        for key, curve in groups(part.sort_values(x), ["state"]):
            top = floor + curve["estimate"].to_numpy()
            legend[describe(["state"], key)] = panel.fill_between(
                curve[x], floor, top, color=colour(states.index(key)), alpha=0.75, linewidth=0, step=step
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
