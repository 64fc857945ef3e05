"""Past exposures, which go on ageing through their windows of lag after a record ends.

In the terms of `core.lags`, the windows from j on sum to C(t - e_j). So each row of a record shows the total exposure C
over one stretch of the past for each edge, and the exposures lie where C rises from one stretch to the next.
"""

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import as_before, following, previous
from pexreduce.core.lags import LagWindow, lag_windows, window_sums
from pexreduce.core.spec import Spec
from pexreduce.core.stays import Stays
from pexreduce.core.times import snap, tolerance
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError, broken_rule, counted, listing, warn


def with_ageing(
    future: pd.DataFrame | None, spec: Spec, stays: Stays, subjects: IntArray, reach: float
) -> pd.DataFrame | None:
    """Add to the changes to come those of these subjects' windows, up to `reach` after the end of each record.

    A column of `future` that is named like an exposure holds further amounts of it.
    """
    if not (used := lag_windows(spec.covariates)):
        return future
    stays = stays.take(np.isin(stays.subject, subjects))
    end = stays.stop[following(stays.is_first, True)]
    for exposure in used:
        windows = lag_windows([*stays.covariates, *spec.covariates])[exposure]
        edges = _edges(windows, stays.covariates)
        exposures = [_past(stays, windows, edges, end)]
        if future is not None and (given := [each.name for each in windows if each.name in future]):
            raise DataError(
                f"future has {listing(given)}, which follow from the exposures. Give those, as {exposure!r}."
            )
        if future is not None and exposure in future:
            exposures.append(_planned(future, exposure, stays, end))
        subject, time, amount = map(np.concatenate, zip(*exposures, strict=True))
        subject, time, sums = window_sums(subject, time, amount, exposure, edges)
        # A change at the very end is not in a record that was cut short there.
        ahead = (time >= end[subject] - tolerance(time)) & (time < end[subject] + reach)
        changes = sums[ahead].assign(id=stays.ids.take(subject[ahead]), start=time[ahead])
        future = changes if future is None else future.astype({"start": float}).merge(changes, "outer", ["id", "start"])
    return future


def _edges(windows: list[LagWindow], columns: pd.DataFrame) -> FloatArray:
    lows = [each.low for each in windows]
    if [0, *(each.high for each in windows)] != [*lows, np.inf] or any(each.name not in columns for each in windows):
        raise DataError(
            f"A forecast needs the model's windows of {windows[0].exposure!r} and all others from lag 0 to inf, to "
            "tell when the exposures were. Use the same lags= as for the fit, and keep all the columns."
        )
    return np.array(lows)


def _past(
    stays: Stays, windows: list[LagWindow], edges: FloatArray, end: FloatArray
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return the subject, time and amount of each exposure. Those in the open window come as one."""
    rows = np.flatnonzero(stays.stop >= end[stays.subject] - edges[-1])
    sums = stays.covariates[[each.name for each in windows]].iloc[rows].to_numpy(dtype=float, na_value=np.nan)
    if (blank := ~np.isfinite(sums).all(axis=1)).any():
        rule = f"The windows of {windows[0].exposure!r} have missing values"
        raise broken_rule(rule, stays.ids[stays.subject[rows[blank]]], "Make them with px.add_covariates.")
    row, edge = np.nonzero(stays.stop[rows, None] - edges >= end[stays.subject[rows], None] - edges[-1])
    total, row = sums[:, ::-1].cumsum(axis=1)[:, ::-1][row, edge], rows[row]
    low, high = snap(stays.start[row] - edges[edge], stays.stop[row] - edges[edge])
    order = np.lexsort((high, low, stays.subject[row]))
    subject, low, high, total = stays.subject[row[order]], low[order], high[order], total[order]

    goes_on = as_before(subject)
    amount = total - previous(total, 0.0) * goes_on
    rises = np.abs(amount) > 1e-12 * np.abs(total)
    seen_until = previous(pd.Series(high).groupby(subject).cummax().to_numpy(), np.inf)
    if (undated := rises & goes_on & (seen_until < low)).any():
        ids = stays.ids[np.unique(subject[undated])]
        warn(
            f"The records of {counted(len(ids), 'subject')} (id {listing(ids)}) are shorter than a window of "
            f"{windows[0].exposure!r} that held exposure at their start. It is taken to be as recent as the window "
            "allows. Pass whole records, or use narrower windows."
        )
    return subject[rises], low[rises], amount[rises]


def _planned(
    future: pd.DataFrame, exposure: str, stays: Stays, end: FloatArray
) -> tuple[IntArray, FloatArray, FloatArray]:
    future = future[future["id"].isin(stays.ids) & future[exposure].notna()]
    subject, time = stays.ids.get_indexer(future["id"]), future["start"].to_numpy(dtype=float)
    amount = pd.to_numeric(future[exposure], errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    if (bad := ~np.isfinite(amount) | (time < end[subject] - tolerance(time))).any():
        rule = f"future's {exposure!r} must be finite amounts, at or after the end of the record"
        raise broken_rule(rule, future["id"][bad], "Add earlier exposures to the spells with px.add_covariates.")
    return subject, time, amount
