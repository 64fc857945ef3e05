"""Columns of any pandas type as numbers or dates. What cannot be read becomes missing, for the caller to report."""

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from pexreduce._runtime.frames import as_floats
from pexreduce.core.types import BoolArray, FloatArray
from pexreduce.errors import DataError

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800, "month": 2629800, "year": 31557600}
_SHORT_UNITS = {"s": "second", "min": "minute", "h": "hour", "d": "day", "w": "week", "y": "year"}


def unit_length(unit: str) -> float:
    """Return the microseconds in a unit of time. A year is 365.25 days, and a month a twelfth of that."""
    name = str(unit).lower()
    name = _SHORT_UNITS.get(name, name.removesuffix("s"))
    if name not in _SECONDS:
        raise DataError(f"unit={unit!r} is unknown. Use one of {', '.join(name + 's' for name in _SECONDS)}.")
    return 1e6 * _SECONDS[name]


def is_blank(column: pd.Series) -> BoolArray:
    """Mark the values that are missing or only spaces."""
    blank: BoolArray = column.isna().to_numpy(dtype=bool)
    if column.dtype.kind in "OUS":
        blank = blank | (column.astype("string").str.strip() == "").to_numpy(dtype=bool, na_value=False)
    return blank


def time_kind(column: pd.Series) -> str:
    """Tell whether a column holds a 'date', a 'timedelta' or a 'number', perhaps as text."""
    if column.dtype.kind in "iufb":
        return "number"
    kind = {"M": "date", "m": "timedelta"}.get(column.dtype.kind) or infer_dtype(column.astype(object))
    if kind.startswith(("date", "timedelta")):
        return "date" if kind.startswith("date") else "timedelta"
    text = _text(column.dropna().iloc[:1000])
    return "date" if text.str.match(r"\d{1,4}[-/. ]\w{1,9}[-/. ,]+\d{2,4}").sum() > len(text) / 2 else "number"


def to_numbers(column: pd.Series) -> FloatArray:
    """Read numbers, also from text. True and False are not numbers."""
    if column.dtype.kind == "f" and column.dtype.itemsize < 8:  # read 0.3, not 0.30000001192
        return np.asarray(column.to_numpy(dtype=np.float32, na_value=np.nan).astype(str), dtype=float)
    if column.dtype.kind not in "iuf":
        column = pd.to_numeric(_text(column), errors="coerce")
    return as_floats(column)


def to_dates(column: pd.Series) -> tuple[FloatArray, bool]:
    """Read dates as microseconds since 1970 in UTC, and tell whether they had a time zone.

    Text must begin with the year, since 01/02/2024 has two readings.
    """
    if column.dtype.kind == "M":
        dates = pd.to_datetime(column, utc=True)
        zoned = getattr(getattr(column.dtype, "pyarrow_dtype", column.dtype), "tz", None) is not None
    else:
        text = _text(column)
        has_zone = text.str.contains(r":\d\d(?:\.\d+)? ?(?:Z|[-+]\d\d(?::?\d\d)?)$", na=False).astype(bool)
        complete = text.str.match(r"\d{4}[-/.]\d\d?[-/.]\d\d?", na=False).astype(bool)
        zoned = bool(has_zone.any())
        dates = pd.to_datetime(text.where(complete & (has_zone == zoned)), format="ISO8601", utc=True, errors="coerce")
    return to_microseconds(dates.astype("datetime64[us, UTC]") - pd.Timestamp(0, tz="UTC").as_unit("us")), zoned


def to_microseconds(elapsed: pd.Series) -> FloatArray:
    """Read timedeltas. Doubles count microseconds exactly for 285 years either side of zero."""
    values = pd.to_timedelta(elapsed, errors="coerce").astype("timedelta64[us]").to_numpy()
    return np.where(np.isnat(values), np.nan, values.view(np.int64))


def _text(column: pd.Series) -> pd.Series:
    return column.astype("string").str.strip()
