"""Estimates and their limits, one line each."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from pexreduce._runtime.boundary import any_frame
from pexreduce.errors import DataError, listing
from pexreduce.plots.bands import mark_no_effect, read_contrast, view_of
from pexreduce.plots.canvas import colour, describe, groups, literal, panels
from pexreduce.plots.curves import VALUE_COLUMNS

_MOST_ROWS = 100


@any_frame
def plot_forest(
    frame: pd.DataFrame,
    *,
    contrast: Literal["difference", "ratio"] | None = None,
    xlabel: str | None = None,
    ax: Any = None,
) -> Any:
    """Draw a forest plot: each estimate with its limits, and their values beside it.

    Parameters
    ----------
    frame : DataFrame
        From `HazardModel.summary`, whose hazard ratios are drawn; or a contrast, such as `treatment_effect`, or any
        other result. Of the columns that tell its rows apart, the first makes headings.
    contrast : {"difference", "ratio"}, optional
        As in `plot`.
    xlabel : str, optional
        Text for the axis.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> spells = px.from_competing_risks(px.datasets.load_mgus2(), time="futime", event="death")
    >>> ax = px.plot_forest(px.HazardModel(px.GLM("s(time) + age + sex")).fit(spells).summary())
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['age', 'sex[T.M]']
    """
    if "hazard_ratio" in frame:
        kept = frame.loc[:, :"term"].columns
        frame = frame[[*kept, "hazard_ratio", "lower", "upper"]].rename(columns={"hazard_ratio": "estimate"})
        frame, contrast, xlabel = frame.dropna(subset="estimate"), "ratio", xlabel or "hazard ratio"
    if "estimate" not in frame or not 0 < len(frame) <= _MOST_ROWS:
        raise DataError(
            f"A forest plot needs 1 to {_MOST_ROWS} rows with an 'estimate' or a hazard ratio, and the frame has "
            f"{len(frame):,} with {listing(frame.columns, 30)}. Pass a summary or a result, filtered if need be."
        )
    contrast = read_contrast(frame, contrast)
    labels, rows = _lay_out(frame)
    (panel,) = panels(ax, 1)
    if ax is None:
        panel.figure.set_size_inches(7, 0.8 + 0.26 * max(len(labels), 3))

    estimate, lower, upper = rows.reindex(columns=["estimate", "lower", "upper"]).to_numpy(dtype=float).T
    y, (low, high) = rows.index.to_numpy(), view_of(rows, contrast)
    panel.plot(np.where((estimate >= low) & (estimate <= high), estimate, np.nan), y, "s", color=colour(0), ms=5)
    panel.hlines(y, lower.clip(low, high), upper.clip(low, high), color=colour(0))
    slack = 1e-9 * (high - low)
    for end, runs_off, arrow in ((low, lower < low - slack, "<"), (high, upper > high + slack, ">")):
        if runs_off.any():
            panel.plot(np.full(runs_off.sum(), end), y[runs_off], arrow, color=colour(0), ms=5)
    panel.locator_params("x", nbins=6)
    if contrast:
        mark_no_effect(panel, contrast, "x")
    for place, text in zip(y, _as_text(estimate, lower, upper), strict=True):
        beside = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
        panel.annotate(text, (1, place), (8, 0), va="center", fontsize="small", **beside)

    panel.set_yticks(range(len(labels)), labels)
    for place, label in enumerate(panel.get_yticklabels()):
        label.set_fontweight("normal" if place in y else "bold")
    panel.tick_params("y", length=0)
    panel.spines["left"].set_visible(False)
    panel.set(ylim=(len(labels) - 0.4, -0.6), xlabel=literal(xlabel or contrast or "estimate"))
    return panel


def _lay_out(frame: pd.DataFrame) -> tuple[list[str], pd.DataFrame]:
    """Return the label of each line, headings included, and the rows indexed by their line."""
    keys = [name for name in frame if name not in VALUE_COLUMNS]
    keys = [name for name in keys if name == "term" or frame[name].nunique(dropna=False) > 1] or keys[-1:]
    heading, rest = (keys[:1], keys[1:]) if len(keys) > 1 else ([], keys)
    labels, parts = [], []
    for key, part in groups(frame, heading):
        labels += [describe(heading, key)] * len(heading)
        parts.append(part.set_axis(len(labels) + np.arange(len(part))))
        labels += [describe(rest, row) for row in part[rest].astype(object).to_numpy()]
    return labels, pd.concat(parts)


def _as_text(estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> list[str]:
    """Write each row with the decimals that show the typical interval's width to two digits."""
    sizes = np.abs(estimate) if np.isnan(lower).all() else upper - lower
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    decimals = max(int(np.ceil(1.3 - np.log10(np.median(sizes)))), 0) if len(sizes) else 2

    def number(value: float) -> str:
        return f"{value:{'.3g' if abs(value) >= 1e6 else f'.{decimals}f'}}".replace("-", "\N{MINUS SIGN}")

    return [
        "" if np.isnan(own) else number(own) + ("" if np.isnan(low) else f" ({number(low)} to {number(high)})")
        for own, low, high in zip(estimate, lower, upper, strict=True)
    ]
