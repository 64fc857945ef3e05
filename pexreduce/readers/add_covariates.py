"""Covariates that change over time."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.arrays import as_before, following
from pexreduce._runtime.parts import local
from pexreduce.core.stays import SPELL_COLUMNS, Stays
from pexreduce.core.times import snap, snap_to
from pexreduce.core.types import IntArray
from pexreduce.errors import DataError, counted, listing, warn
from pexreduce.readers.check_spells import check_spells
from pexreduce.readers.records import Records
from pexreduce.readers.timescale import Timescale
from pexreduce.readers.validation.problems import raise_problems


def add_covariates(
    spells: pd.DataFrame,
    measurements: pd.DataFrame,
    time: str = "time",
    *,
    id: str = "id",
    origin: Any = None,
    unit: str | None = None,
) -> pd.DataFrame:
    """Split spells where a covariate was measured. A value measured at t holds after t, never before.

    Parameters
    ----------
    spells : DataFrame
        From any reader. If it has a measured column already, that holds until the first measurement.
    measurements : DataFrame
        One row for each subject and time. A blank means 'not measured then', so the earlier value goes on.
    time, id : str
        Columns of `measurements`. The others are the covariates.
    origin, unit : optional
        For dates, as in `from_spells`. Use the same as for the spells.

    Returns
    -------
    DataFrame
        Spells with the same events and exposure. A covariate is missing until it is first measured.

    Examples
    --------
    >>> data = pd.DataFrame({"id": [1], "t": [9], "dead": [1]})
    >>> spells = px.from_competing_risks(data, time="t", event="dead", censored=[])
    >>> px.add_covariates(spells, pd.DataFrame({"id": 1, "time": [0, 4, 9], "pulse": [70, 95, 0]}))
       id from_state to_state  start  stop  pulse
    0   1          0      NaN    0.0   4.0     70
    1   1          0        1    4.0   9.0     95
    """
    stays = local(check_spells(spells), "add_covariates")
    records = Records(measurements, id)
    times = Timescale(records, origin, unit).read(time)
    raise_problems(records.problems)
    values = records.covariates()
    if clashes := [name for name in SPELL_COLUMNS if name in values]:
        raise DataError(f"Measurements are named like columns of the spells ({listing(clashes)}). Rename or drop them.")
    subject = _match_subjects(records, stays)

    # One integer orders rows by subject and then by time.
    times = snap_to(snap(times)[0], np.unique([stays.start, stays.stop]))
    moments, rank = np.unique(np.concatenate([stays.start, stays.stop, times]), return_inverse=True)
    keys = np.concatenate([stays.subject, stays.subject, subject]) * len(moments) + rank
    start_key, stop_key, key = np.split(keys, [len(stays), 2 * len(stays)])

    containing = np.searchsorted(start_key, key, side="right") - 1
    inside = (containing >= 0) & (key < stop_key[containing])
    new_start = np.sort(np.concatenate([start_key, key[inside]]))
    new_start = new_start[~as_before(new_start)]
    parent = np.searchsorted(start_key, new_start, side="right") - 1
    is_last = parent != following(parent, -1)

    covariates = stays.covariates.iloc[parent].reset_index(drop=True)
    order = np.argsort(key, kind="stable")
    for name, column in values.items():
        rows = order[column.notna().to_numpy()[order] & (subject[order] >= 0)]
        codes = pd.factorize(column)[0][rows]
        conflicts = as_before(key[rows]) & ~as_before(codes)
        records.flag(rows[conflicts], f"Column {name!r} has two values at one time", "Keep one.", name)
        latest = np.append(rows, -1)[np.searchsorted(key[rows], new_start, side="right") - 1]
        latest[np.append(subject, -1)[latest] != stays.subject[parent]] = -1
        covariates[name] = _held_values(column, latest, covariates.get(name))
    raise_problems(records.problems)

    start = moments[new_start % len(moments)]
    return replace(
        stays,
        subject=stays.subject[parent],
        source=stays.source[parent],
        target=np.where(is_last, stays.target[parent], -1),
        start=start,
        stop=np.where(is_last, stays.stop[parent], following(start, np.nan)),
        entered=None if stays.entered is None else stays.entered[parent],
        weight=None if stays.weight is None else stays.weight[parent],
        covariates=covariates,
    ).to_frame()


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
