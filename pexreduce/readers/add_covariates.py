"""Covariates that change over time."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pexreduce._runtime.arrays import as_before, following
from pexreduce._runtime.boundary import any_frame
from pexreduce._runtime.frames import as_floats, differs
from pexreduce._runtime.parts import local
from pexreduce.core.lags import lag_windows, read_edges, window_sums
from pexreduce.core.states import canonical_transitions
from pexreduce.core.stays import SPELL_COLUMNS, Stays
from pexreduce.core.times import snap, snap_to
from pexreduce.core.types import BoolArray, FloatArray, IntArray
from pexreduce.errors import DataError, counted, listing, warn
from pexreduce.readers.check_spells import check_spells
from pexreduce.readers.records import Records
from pexreduce.readers.timescale import Timescale
from pexreduce.readers.validation.closing import keep_news
from pexreduce.readers.validation.problems import raise_problems


@any_frame
def add_covariates(
    spells: pd.DataFrame,
    measurements: pd.DataFrame,
    time: str = "time",
    *,
    id: str = "id",
    origin: Any = None,
    unit: str | None = None,
    transitions: Any = None,
    lags: ArrayLike | None = None,
) -> pd.DataFrame:
    """Split spells where a covariate was measured. A value measured at t holds after t, never before.

    Parameters
    ----------
    spells : DataFrame
        From any reader. If it has a measured column already, each value holds until the next, old or new.
    measurements : DataFrame
        One row for each subject and time. A blank means 'not measured then', so the earlier value goes on.
    time, id : str
        Columns of `measurements`. The others are the covariates.
    origin, unit : optional
        For dates, as in `from_spells`. Use the same as for the spells.
    transitions : list of (from, to), optional
        Tells which states have an exit; by default those in which somebody spends time. A measurement at a record's
        last event is kept only if that event leads to such a state.
    lags : array-like, optional
        The edges of windows of lag, from 0, in the unit of the spells. The measurements are then amounts of exposure,
        such as doses, and each gives a column for each window: ``dose_lags_0_to_7`` sums the doses of the last 7 days.
        A last window holds all older ones. No row, or a blank, means no exposure.

    Returns
    -------
    DataFrame
        Spells with the same events and exposure. A covariate is missing until it is first measured. A new value
        at the very end of a record gets a row of no length, which only forecasts read.

    Examples
    --------
    >>> data = pd.DataFrame({"id": [1], "t": [9], "dead": [1]})
    >>> spells = px.from_competing_risks(data, time="t", event="dead", censored=[])
    >>> px.add_covariates(spells, pd.DataFrame({"id": 1, "time": [0, 4, 9], "pulse": [70, 95, 0]}))
       id from_state to_state  start  stop  pulse
    0   1          0      NaN    0.0   4.0     70
    1   1          0        1    4.0   9.0     95
    >>> px.add_covariates(spells, pd.DataFrame({"id": 1, "time": [1, 2], "dose": [10, 5]}), lags=[0, 7]).iloc[:, 3:]
       start  stop  dose_lags_0_to_7  dose_lags_7_to_inf
    0    0.0   1.0               0.0                 0.0
    1    1.0   2.0              10.0                 0.0
    2    2.0   8.0              15.0                 0.0
    3    8.0   9.0               5.0                10.0
    """
    stays = local(check_spells(spells, transitions, closing=True), "add_covariates")
    records = Records(measurements, id)
    timescale = Timescale(records, origin, unit)
    exact = timescale.read(time)
    raise_problems(records.problems)
    values = records.covariates()
    if clashes := [name for name in SPELL_COLUMNS if name in values]:
        raise DataError(f"Measurements are named like columns of the spells ({listing(clashes)}). Rename or drop them.")
    subject = _match_subjects(records, stays)
    if lags is not None:
        subject, exact, values = _in_windows(records, stays, subject, timescale.measure.whole(exact), read_edges(lags))

    # One integer orders rows by subject and then by time.
    (exact,) = snap(exact)
    times = snap_to(timescale.measure.whole(exact) if lags is None else exact, np.unique([stays.start, stays.stop]))
    moments, rank = np.unique(np.concatenate([stays.start, stays.stop, times]), return_inverse=True)
    keys = np.concatenate([stays.subject, stays.subject, subject]) * len(moments) + rank
    start_key, stop_key, key = np.split(keys, [len(stays), 2 * len(stays)])

    reached = np.where(stays.target < 0, stays.source, stays.target)
    goes_on = np.isin(reached, stays.source)
    if transitions is not None:
        goes_on = replace(stays, source=reached).at_risk(canonical_transitions(transitions))
    can_close = following(stays.is_first, True) & goes_on
    containing = np.searchsorted(start_key, key, side="right") - 1
    inside = (containing >= 0) & (key < stop_key[containing] + can_close[containing])
    new_start = np.sort(np.concatenate([start_key, key[inside]]))
    new_start = new_start[~as_before(new_start)]
    parent = np.searchsorted(start_key, new_start, side="right") - 1

    covariates = stays.covariates.iloc[parent].reset_index(drop=True)
    order = np.lexsort((exact, key))
    for name, column in values.items():
        rows = order[column.notna().to_numpy()[order] & (subject[order] >= 0)]
        codes = pd.factorize(column)[0][rows]
        conflicts = as_before(key[rows]) & as_before(exact[rows]) & ~as_before(codes)
        records.flag(rows[conflicts], f"Column {name!r} has two values at one time", "Keep one.", name)
        newest = np.append(rows, -1)[np.searchsorted(key[rows], new_start, side="right") - 1]
        newest[np.append(subject, -1)[newest] != stays.subject[parent]] = -1
        if name in stays.covariates:
            old_key = np.maximum.accumulate(np.where(_was_measured(stays, name), start_key, -1))
            newest[np.append(key, -1)[newest] < old_key[parent]] = -1
        covariates[name] = _held_values(column, newest, covariates.get(name))
    raise_problems(records.problems)

    start = moments[new_start % len(moments)]
    closes = new_start == stop_key[parent]
    is_last = parent != following(parent, -1)
    stop = np.where(is_last, stays.stop[parent], following(start, np.nan))
    split = replace(
        stays,
        subject=stays.subject[parent],
        source=np.where(closes, reached[parent], stays.source[parent]),
        target=np.where(~closes & (stop == stays.stop[parent]), stays.target[parent], -1),
        start=start,
        stop=stop,
        weight=None if stays.weight is None else stays.weight[parent],
        covariates=covariates,
    )
    if stays.entered is not None:
        split = replace(split, entered=split.follow_entries(stays.entered[parent]))
    return keep_news(split).to_frame()


def _in_windows(
    records: Records, stays: Stays, subject: IntArray, time: FloatArray, edges: FloatArray
) -> tuple[IntArray, FloatArray, pd.DataFrame]:
    """Turn amounts of exposure into measurements of their sums, which are 0 for everybody until the first."""
    values = records.covariates()
    if repeated := [name for name in lag_windows(stays.covariates) if name in values]:
        raise DataError(f"The spells have windows of {listing(repeated)} already. Add all its exposures in one batch.")
    if others := [name for name, column in values.items() if column.dtype.kind not in "biuf" and column.notna().any()]:
        raise DataError(f"lags= sums amounts, and {listing(others)} is not numeric. Convert it, or leave it out.")
    amounts = {str(name): as_floats(column) for name, column in values.items()}
    if not amounts:
        raise DataError("The measurements have no amounts to sum. Add a column of them, or of 1 to count exposures.")
    for name, amount in amounts.items():
        records.flag(np.flatnonzero(np.isinf(amount)), f"Column {name!r} is infinite", "Correct it.", name)
    raise_problems(records.problems)

    everybody, parts = np.arange(len(stays.ids)), []
    before = np.full(len(everybody), min(stays.start.min(), time.min(initial=0)) - 2 * edges[-1])
    for name, amount in amounts.items():
        counts = (subject >= 0) & (np.abs(amount) > 0)
        owner, moment, sums = window_sums(subject[counts], time[counts], amount[counts], name, edges)
        parts += [(everybody, before, pd.DataFrame(0.0, everybody, sums.columns)), (owner, moment, sums)]
    owners, moments, frames = zip(*parts, strict=True)
    return np.concatenate(owners), np.concatenate(moments), pd.concat(frames, ignore_index=True)


def _was_measured(stays: Stays, name: str) -> BoolArray:
    """Mark the rows, after a subject's first, at whose start a column of the spells was measured.

    That is where its value changes. For a subject whose value does change, it is also where a row repeats the one
    before in everything, since only the same value measured again explains that split.
    """
    rows = np.flatnonzero(~stays.is_first & stays.covariates[name].notna().to_numpy())
    measured = np.zeros(len(stays), dtype=bool)
    measured[rows] = differs(stays.covariates[name], rows, rows - 1)
    varies = np.isin(stays.subject[rows], stays.subject[measured])
    rows = rows[varies & stays.adjoins[rows] & (stays.target[rows - 1] < 0)]
    for _, column in stays.covariates.assign(case_weight=stays.weights).items():
        rows = rows[~differs(column, rows, rows - 1)]
    measured[rows] = True
    return measured


def _match_subjects(records: Records, stays: Stays) -> IntArray:
    found = stays.ids.get_indexer(records.ids)
    strangers = records.ids[found < 0]
    if len(strangers):
        if (
            len(strangers) == len(found)
            or strangers.astype(str).str.strip().isin(stays.ids.astype(str).str.strip()).any()
        ):
            raise DataError(
                f"The ids of the measurements ({listing(strangers)}) do not match those of the spells "
                f"({listing(stays.ids)}). Give both the same type and spelling."
            )
        warn(
            f"Ignored the measurements of {counted(len(strangers), 'subject')} without spells (id "
            f"{listing(strangers)})."
        )
    subject: IntArray = found[records.subject]
    return subject


def _held_values(column: pd.Series, latest: IntArray, baseline: pd.Series | None) -> pd.Series:
    unmeasured = latest < 0
    if baseline is None:
        column = column.astype("boolean") if column.dtype == bool and unmeasured.any() else column
        return column.reindex(latest).reset_index(drop=True)
    positions = np.where(unmeasured, len(column) + np.arange(len(latest)), latest)
    return pd.concat([column, baseline]).iloc[positions].reset_index(drop=True)
