"""Changes of covariates that are to come after the end of each record."""

import numpy as np
import pandas as pd

from pexreduce._runtime.parts import Parts
from pexreduce.core.lags import lag_windows
from pexreduce.core.stays import Stays
from pexreduce.core.types import FloatArray, IntArray
from pexreduce.errors import DataError, broken_rule, column_hint, listing
from pexreduce.prediction.profiles import Profiles


def check_future(future: pd.DataFrame, stays: Parts[Stays], covariates: list[str]) -> None:
    """Refuse a future path that would silently have no effect."""
    if absent := [name for name in ("id", "start") if name not in future]:
        raise DataError(
            f"future lacks {listing(absent)}. Give one row for each change: id, start and the new values. "
            f"{column_hint(absent, future.columns)}"
        )
    covariates = [*covariates, *lag_windows(covariates)]
    if not any(name in future for name in covariates):
        raise DataError(
            f"future has none of the model's covariates, [{listing(covariates, 30)}]. Add those that change. "
            f"{column_hint(covariates, future.columns)}"
        )
    if future["start"].dtype.kind not in "iuf" or future["start"].hasnans:
        raise DataError("future's start must be numbers on the forward clock, none missing.")
    is_known = np.any(stays.gather(lambda part: future["id"].isin(part.ids)), axis=0)
    for bad, rule in (
        (~is_known, "future has ids that the spells lack"),
        (future.duplicated(["id", "start"]), "future has two rows with one start"),
    ):
        if bad.any():
            raise broken_rule(rule, future["id"][bad], "Correct or drop these rows.")


def along_future(latest: Profiles, future: pd.DataFrame, start: FloatArray, reach: FloatArray | None) -> Profiles:
    """Hold each subject's latest covariates until a row of their future changes them.

    A future with stops must go on for `reach` after each subject's `start`, if that is given.
    """
    ids, subject = latest.ids, latest.ids.get_indexer(future["id"])
    future, subject = future[subject >= 0], subject[subject >= 0]
    if future.empty:
        return latest
    if "stop" in future and reach is not None:
        has_stop = future["stop"].notna().to_numpy()  # changes of the windows of lag have none
        own = subject[has_stop]
        _check_coverage(future[has_stop], own, start[own], (start + reach)[own])
    held = latest.frame.assign(id=np.arange(len(ids)), start=min(start.min(), future["start"].min()) - 1)
    changes = future.drop(columns="stop", errors="ignore").assign(id=subject)
    rows = pd.concat([held, changes]).sort_values(["id", "start"]).reset_index(drop=True)
    frame = rows.groupby("id").ffill().assign(id=ids.take(rows["id"]))
    return Profiles(ids, frame, frame[[]], rows["id"].to_numpy(), rows["start"].to_numpy(dtype=float))


def _check_coverage(future: pd.DataFrame, subject: IntArray, begin: FloatArray, end: FloatArray) -> None:
    start, stop = (future[name].to_numpy(dtype=float).clip(begin, end) for name in ("start", "stop"))
    needed = end - pd.Series(start).groupby(subject).transform("min").to_numpy()
    if (short := np.bincount(subject, stop - start)[subject] < needed * (1 - 1e-9)).any():
        repair = "Extend it, drop its stop column, or pass extrapolate=True to carry the last values on."
        raise broken_rule("A future path has a gap, or stops before the horizon", future["id"][short], repair)
