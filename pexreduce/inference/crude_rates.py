"""Crude rates: the first look at any spells.

A rate is D / E: the events over the exposure. Its robust variance is the sum over subjects of (D_i - rate E_i)^2 / E^2.
"""

from functools import partial

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import sum_by
from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.frames import distinct_rows, grouping_columns, side_by_side
from pexreduce.core.counting import is_recurrent
from pexreduce.core.states import transition_column, transition_label
from pexreduce.core.stays import Stays
from pexreduce.core.types import ColumnNames, FloatArray, IntArray, State
from pexreduce.errors import DataError, listing
from pexreduce.inference.cohorts import groups_of
from pexreduce.inference.limits import rate_limits
from pexreduce.readers.check_spells import check_spells


@any_frame
def transition_summary(spells: pd.DataFrame, by: ColumnNames = None, ci: float | None = None) -> pd.DataFrame:
    """Count the events and the time at risk of each observed transition.

    Parameters
    ----------
    spells : DataFrame
        From any reader.
    by : str or list of str, optional
        Covariates whose groups are counted apart. A group has a row wherever it has time at risk.
    ci : float, optional
        Add the rate's `se`, and exact Poisson limits `lower` and `upper` at this level. With case weights, and for a
        transition that can recur, the error is robust, clustered by subject, and the limits are on the log scale.

    Returns
    -------
    DataFrame
        The `by` columns and ``transition, events, exposure, subjects, rate``. `subjects` counts those who were ever
        at risk. Case weights multiply events and exposure.

    Examples
    --------
    >>> spells = px.from_competing_risks(pd.DataFrame({"t": [2, 3, 5], "cause": [1, 2, 0]}), time="t", event="cause")
    >>> px.transition_summary(spells)
      transition  events  exposure  subjects  rate
    0       0->1       1      10.0         3   0.1
    1       0->2       1      10.0         3   0.1
    """
    return totals_by_transition(spells, by, ci).reset_index(drop=True)


def totals_by_transition(spells: pd.DataFrame, by: ColumnNames = None, ci: float | None = None) -> pd.DataFrame:
    """Return `transition_summary`, indexed by the (from, to) pairs."""
    states, labels, parts = zip(*check_spells(spells).gather(partial(_totals, by=by, ci=ci)), strict=True)
    groups, members = groups_of(pd.concat(labels, ignore_index=True), by)
    stacked = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    totals = {name: np.array([each[rows].sum(axis=0) for rows in members]) for name, each in stacked.items()}

    group, source, target = np.nonzero(totals["events"].any(axis=0) & (totals["exposure"] > 0))
    sums = {name: np.broadcast_to(each, totals["events"].shape)[group, source, target] for name, each in totals.items()}
    pairs = [(states[0][a], states[0][b]) for a, b in zip(source, target, strict=True)]
    seen = [(states[0][a], states[0][b]) for a, b in np.argwhere(totals["events"].any(axis=0))]
    rate = sums["events"] / sums["exposure"]
    columns = {name: sums[name] for name in ("events", "exposure", "subjects")} | {"rate": rate}
    if ci is not None:
        is_robust = totals["recurs"][:, source, target].any(axis=0) | ("case_weight" in spells.columns)
        clustered = (sums["DD"] - 2 * rate * sums["DE"] + rate**2 * sums["EE"]).clip(min=0)
        se = np.sqrt(np.where(is_robust, clustered, sums["events"])) / sums["exposure"]
        # Without an error to go by, the limits are exact, for Kish's effective exposure.
        lower, upper = rate_limits(rate, se * is_robust, sums["exposure"] ** 2 / sums["wE"], ci)
        columns |= {"se": se, "lower": lower, "upper": upper}
    frame = pd.DataFrame({"transition": transition_column(map(transition_label, pairs), seen)} | columns)
    if clashes := [name for name in groups if name in frame]:
        raise DataError(f"by= names {listing(clashes)}, which the result has a column for already. Rename it.")
    return side_by_side((groups, group), (frame, np.arange(len(frame)))).set_axis(pd.Index(pairs, tupleize_cols=False))


def _totals(
    stays: Stays, by: ColumnNames, ci: float | None
) -> tuple[tuple[State, ...], pd.DataFrame, dict[str, np.ndarray]]:
    """Return the states, one part's groups, and sums of shape (groups, from, to or 1)."""
    columns, size, moved = grouping_columns(stays.covariates, by), len(stays.states), stays.target >= 0
    group, first = distinct_rows(columns)
    n_cells, cell = len(first) * size, group * size + stays.source
    weight, exposure = stays.weight, (stays.stop - stays.start) * stays.weights
    events = np.bincount((cell * size + stays.target)[moved], None if weight is None else weight[moved], n_cells * size)
    unit, units = pd.factorize(stays.subject * n_cells + cell)  # a subject in one group and state
    sums = {
        "events": events.reshape(n_cells, size),
        "exposure": sum_by(cell, exposure, n_cells)[:, None],
        "subjects": np.bincount(units % max(n_cells, 1), minlength=n_cells)[:, None],
    }
    if ci is not None:
        sums |= _moments(stays, exposure, unit, units % max(n_cells, 1), n_cells)
        sums |= {"wE": sum_by(cell, exposure * stays.weights, n_cells)[:, None]}
        sums |= {"recurs": np.tile(is_recurrent(stays), (len(first), 1))}
    shaped = {name: each.reshape(len(first), size, each.shape[1]) for name, each in sums.items()}
    return stays.states, columns.iloc[first], shaped


def _moments(stays: Stays, exposure: FloatArray, unit: IntArray, cell: IntArray, n_cells: int) -> dict[str, FloatArray]:
    """Sum the products of the subjects' events D and exposures E in each cell."""
    time = sum_by(unit, exposure, len(cell))
    events = [sum_by(unit, stays.weights * (stays.target == state), len(cell)) for state in range(len(stays.states))]
    return {
        "DD": np.column_stack([sum_by(cell, each**2, n_cells) for each in events]),
        "DE": np.column_stack([sum_by(cell, each * time, n_cells) for each in events]),
        "EE": sum_by(cell, time**2, n_cells)[:, None],
    }
