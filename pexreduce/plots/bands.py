"""Confidence limits in a panel: how much room they get, and the line of no effect."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np
import pandas as pd

from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError, require

ContrastName = Literal["difference", "ratio"]
NO_EFFECT = {"difference": 0, "ratio": 1}


def read_contrast(frame: pd.DataFrame, contrast: ContrastName | None) -> ContrastName | None:
    """Return the user's word or else, for a frame with p-values, the scale on which its limits are symmetric."""
    if contrast not in (*NO_EFFECT, None):
        raise DataError(f"contrast={contrast!r} is unknown. Use 'difference' or 'ratio'.")
    if contrast or not {"p_value", "lower", "upper"} <= set(frame):
        return contrast
    estimate, lower, upper = (frame[name] for name in ("estimate", "lower", "upper"))
    by_ratio, by_difference = abs(estimate - abs(lower * upper) ** 0.5), abs(estimate - (lower + upper) / 2)
    is_ratio = (by_ratio < by_difference).sum() > (by_ratio > by_difference).sum()
    return "ratio" if is_ratio and not (lower < 0).any() else "difference"


def mark_no_effect(panel: Any, contrast: str, axis: str = "y") -> None:
    """Draw the line at 0 or, on a log scale, at 1."""
    (panel.axhline if axis == "y" else panel.axvline)(NO_EFFECT[contrast], color="grey", linewidth=0.8, zorder=0)
    if contrast == "ratio":
        getattr(panel, f"set_{axis}scale")("log", base=2)
        ticks = getattr(panel, f"{axis}axis")
        ticks.set_major_formatter("{x:g}")
        low, high = getattr(panel, f"get_{axis}lim")()
        ticker = require("matplotlib.ticker", "plot")
        if high < 2.2 * low:  # too narrow for powers of 2
            ticks.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        elif high < 8 * low:
            ticks.set_major_locator(ticker.FixedLocator([0.15, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 7]))


def view_of(frame: pd.DataFrame, contrast: str | None = None) -> FloatArray:
    """Return the span to show: all the estimates, and their limits unless these are wide enough to flatten them."""
    values = frame.reindex(columns=["estimate", "lower", "upper"]).to_numpy(dtype=float).T
    with np.errstate(divide="ignore", invalid="ignore"):
        estimate, lower, upper = np.log(values) if contrast == "ratio" else values
        widths = upper - lower
    shown = np.append(estimate[np.isfinite(estimate)], [0] * (contrast is not None))
    if not len(shown):
        return shown
    span, widths = np.ptp(shown), widths[(widths > 0) & (widths < np.inf)]
    room = max(span, 1.5 * np.quantile(widths, 0.25) if len(widths) else 0)
    if contrast is None and shown.any():  # a contrast's size is set by its limits, and any other's by its values
        room = min(room, 4 * np.abs(shown).max())
    limits = np.concatenate([shown, lower, upper]).clip(shown.min() - room, shown.max() + room)
    view = np.array([np.nanmin(limits), np.nanmax(limits)])
    return np.exp(view) if contrast == "ratio" else view


@contextmanager
def showing(panel: Any, view: FloatArray) -> Iterator[None]:
    """Let what is drawn within widen the vertical axis only to this span."""
    before = panel.dataLim.intervaly.copy()
    yield
    panel.dataLim.intervaly = view.min(initial=before[0]), view.max(initial=before[1])
    panel.autoscale(axis="y", enable=None)
