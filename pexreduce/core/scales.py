"""Time scales beside the clocks, such as attained age and calendar time."""

from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pexreduce._runtime.frames import as_floats
from pexreduce.core.covariates import plain_column
from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError, listing


@dataclass(frozen=True)
class Scale:
    """A column's value at time 0, plus the time since then: attained age, or calendar time.

    Name it in ``Expander(scales=)``. It is then a column of the table and a feature for any learner, and it moves on
    in predictions. Like `time`, it is read in the middle of each interval, or of the part of it between two cuts of
    the scale.

    Parameters
    ----------
    column : str
        The covariate with the value at time 0, also for those who enter later. Dates are read as years, counted from
        1970 in years of 365.25 days.
    per : float, default 1
        The units of time in one unit of the scale: 365.25 for an age in years, and times in days.
    cuts : array-like, optional
        Values of the scale at which rows are split exactly. Follow-up outside them is kept.

    Examples
    --------
    >>> data = pd.DataFrame({"months": [24], "dead": [1], "age": [59.5]})
    >>> spells = px.from_competing_risks(data, time="months", event="dead", censored=[])
    >>> scales = {"attained": px.Scale("age", per=12, cuts=[60])}
    >>> px.expand(spells, cuts=[0, 12, 24], scales=scales)[["start", "stop", "attained", "event"]]
       start  stop  attained  event
    0    0.0   6.0     59.75      0
    1    6.0  12.0     60.25      0
    2   12.0  24.0     61.00      1
    """

    column: str
    per: float = 1
    cuts: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.column, str):
            raise DataError(f"A Scale needs the name of a column, not {type(self.column).__name__}.")
        if isinstance(self.per, bool) or not isinstance(self.per, Real) or not 0 < self.per < inf:
            raise DataError(f"per={self.per!r} must be a positive number: the units of time in one of the scale.")
        if self.cuts is not None:
            cuts = scale_values(pd.Series(self.cuts, name="cuts")) if np.ndim(self.cuts) == 1 else np.array([np.nan])
            if np.isnan(cuts).any() or (cuts[1:] <= cuts[:-1]).any():
                raise DataError(f"The cuts of the scale on {self.column!r} must be a list of increasing values.")
            object.__setattr__(self, "cuts", tuple(cuts[np.isfinite(cuts)].tolist()))


def dates_of(column: pd.Series) -> pd.DatetimeIndex | None:
    """Return a column's local dates, if it holds any kind. A period stands for its beginning."""
    column = _without_categories(column)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind != "M" and pd.api.types.infer_dtype(column) not in ("date", "datetime"):
        return None
    values = column.astype(object) if isinstance(column.dtype, pd.ArrowDtype) else column
    return pd.DatetimeIndex(values).tz_localize(None)


def scale_values(column: pd.Series) -> FloatArray:
    """Read numbers as they are, and dates as years."""
    column = _without_categories(plain_column(column))
    if (dates := dates_of(column)) is not None:
        since = dates.to_numpy().astype("datetime64[us]") - np.datetime64("1970", "us")
        return np.asarray(1970 + since / np.timedelta64(1, "D") / 365.25)
    if column.dtype.kind not in "iuf" and column.notna().any():
        raise DataError(
            f"{column.name!r} must hold numbers or dates to lie on a time scale, not {listing(column.dropna(), 3)}. "
            "Convert it with pd.to_numeric or pd.to_datetime, and give a band by its left edge."
        )
    return as_floats(column)


def _without_categories(column: pd.Series) -> pd.Series:
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    return pd.Series(np.asarray(column), name=column.name) if is_categorical else column
