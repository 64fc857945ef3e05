"""Past exposure, summed over windows of lag.

With C(t) a subject's total exposure up to and including time t, and edges 0 = e_0 < e_1 < ... < e_J, window j holds

    W_j(t) = C(t - e_j) - C(t - e_{j+1})

just after t. A last, open window holds all that is older. Like any covariate, W_j(t) acts only after t: an exposure at
s explains an event at t through the window with e_j < t - s <= e_{j+1}.

The windows are plain columns of the spells, and their names carry their edges.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pexreduce.core.times import snap
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError, ensure_fits

_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]\d+)?"
_NAME = re.compile(rf"(.+)_lags_({_NUMBER})_to_({_NUMBER}|inf)")


@dataclass(frozen=True, order=True)
class LagWindow:
    """The lags in (low, high] of one exposure."""

    exposure: str
    low: float
    high: float

    @classmethod
    def named(cls, column: Any) -> "LagWindow | None":
        """Read a column's name, if it is that of a window."""
        match = _NAME.fullmatch(str(column))
        return cls(match[1], float(match[2]), float(match[3])) if match else None

    @property
    def name(self) -> str:
        """The name of its column."""
        return f"{self.exposure}_lags_{self.low:.15g}_to_{self.high:.15g}"

    @property
    def lag(self) -> float:
        """Its midpoint."""
        return (self.low + self.high) / 2


def lag_windows(columns: Iterable[Any]) -> dict[str, list[LagWindow]]:
    """Find the windows of each exposure among some columns, in the order of their lags."""
    found: dict[str, list[LagWindow]] = {}
    for window in sorted(filter(None, map(LagWindow.named, set(columns)))):
        found.setdefault(window.exposure, []).append(window)
    return found


def window_columns(columns: Iterable[Any]) -> list[str]:
    """List the columns that are windows."""
    return [each for each in columns if LagWindow.named(each)]


def closed_windows(exposure: str, columns: Iterable[Any]) -> list[LagWindow]:
    """List an exposure's windows without the open one, and insist that there are some."""
    if windows := [each for each in lag_windows(columns).get(exposure, []) if each.high < np.inf]:
        return windows
    raise DataError(
        f"There are no windows of lag for {exposure!r}. Make them with px.add_covariates(spells, exposures, "
        "lags=[0, 7, 30])."
    )


def read_edges(lags: Any) -> FloatArray:
    """Check the edges of the windows."""
    edges = np.asarray(lags)
    if edges.dtype.kind in "iuf" and edges.ndim == 1:
        edges = edges[edges != np.inf]
        if len(edges) > 1 and edges[0] == 0 and (np.diff(edges) > 0).all():
            return np.append(0.0, edges[1:])
    raise DataError(
        f"lags={lags!r} must be increasing edges that begin with 0, as in [0, 7, 30], in the unit of the spells."
    )


def window_sums(
    subject: IntArray, time: FloatArray, amount: FloatArray, exposure: str, edges: FloatArray
) -> tuple[IntArray, FloatArray, pd.DataFrame]:
    """Return each subject and time at which an exposure enters a window, and the sums from then on."""
    order = np.lexsort((amount, time, subject))
    subject, time = subject[order], time[order]
    totals = np.append(pd.Series(amount[order]).groupby(subject).cumsum(), 0.0)
    repair = "Use fewer windows, or round the times of the exposures to a grid that the edges lie on."
    ensure_fits(60.0 * len(time) * len(edges), f"{len(time):,} exposures in {len(edges):,} windows", repair)

    # One integer orders the entries by subject and then by time.
    moments, rank = np.unique(snap((edges[:, None] + time).ravel())[0], return_inverse=True)
    entries = subject * len(moments) + rank.reshape(len(edges), -1)
    changes = np.unique(entries)
    ensure_fits(40.0 * len(changes) * len(edges), f"{len(changes):,} rows of {len(edges):,} windows", repair)
    owner, moment = np.divmod(changes, len(moments))
    beyond = np.zeros((len(edges) + 1, len(changes)))  # C(t - e_j)
    for row, keys in zip(beyond, entries, strict=False):
        last = np.searchsorted(keys, changes, side="right") - 1
        row[:] = totals[np.where(subject[last] == owner, last, -1)]
    names = [LagWindow(exposure, *ends).name for ends in pairwise([*edges, np.inf])]
    return owner, moments[moment], pd.DataFrame((beyond[:-1] - beyond[1:]).T, columns=names)
