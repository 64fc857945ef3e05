"""Columns of any pandas type as numbers or dates. What cannot be read becomes missing, for the caller to report."""

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from pexreduce._runtime.frames import as_floats
from pexreduce.core.types import BoolArray, FloatArray

_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    "|nov(?:ember)?|dec(?:ember)?)"
)
_DAY, _YEAR, _GAP = r"\d\d?(?:st|nd|rd|th)?", r"\d{4}", "[-/., ]"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+)?"
_CLOCK = r"(?:[T:, ]+\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?)?"
_MINUTES, _ZONE = r":\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?", r" ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
_NAMED_MONTH = (
    f"{_WEEKDAY}(?:{_DAY}{_GAP}*{_MONTH}{_GAP}*{_YEAR}|{_MONTH}{_GAP}*{_DAY}{_GAP}+{_YEAR}"
    f"|{_YEAR}{_GAP}*{_MONTH}{_GAP}*{_DAY}){_CLOCK}"
)
_WHOLE_MONTH = rf"{_YEAR}[-/]\d\d?|{_MONTH}{_GAP}*{_YEAR}"
_DATE_LIKE = (
    rf"\d{{1,4}}[-/. ]\w{{1,9}}[-/. ,]+\d{{2,4}}|{_YEAR}[-/]\d|{_WEEKDAY}[\d\W]*(?:st|nd|rd|th)? ?{_MONTH}\W*\d"
)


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
    if kind.startswith(("date", "period", "timedelta")):
        return "timedelta" if kind.startswith("timedelta") else "date"
    text = _text(column.dropna().iloc[:1000])
    return "date" if text.str.match(_DATE_LIKE, case=False).sum() > len(text) / 2 else "number"


def to_numbers(column: pd.Series) -> FloatArray:
    """Read numbers, also from text. True and False are not numbers."""
    if column.dtype.kind == "f" and column.dtype.itemsize < 8:  # read 0.3, not 0.30000001192
        return np.asarray(column.to_numpy(dtype=np.float32, na_value=np.nan).astype(str), dtype=float)
    if column.dtype.kind not in "iuf":
        column = pd.to_numeric(_text(column), errors="coerce")
    return as_floats(column)


def to_dates(column: pd.Series, by_calendar: bool = False) -> tuple[FloatArray, bool]:
    """Read dates as microseconds since 1970 in UTC, and tell whether they had a time zone.

    `by_calendar` reads the local date instead, and takes a whole month or other period for its last day.
    """
    if isinstance(column.dtype, pd.PeriodDtype) and by_calendar:
        column = column.dt.end_time.dt.normalize()
    if column.dtype.kind == "M":
        zoned = getattr(getattr(column.dtype, "pyarrow_dtype", column.dtype), "tz", None) is not None
        if zoned and by_calendar:
            column, zoned = column.dt.tz_localize(None), False
        return _since_1970(pd.to_datetime(column, utc=True)), zoned
    position, distinct = pd.factorize(column)
    dates, zoned = _dates_from_text(_text(pd.Series(distinct)), by_calendar)
    return np.append(dates, np.nan)[position], zoned


def _dates_from_text(text: pd.Series, by_calendar: bool) -> tuple[FloatArray, bool]:
    """Read the dates that begin with the year or name the month. 01/02/2024 and 01-Feb-03 have several readings."""
    has_zone = _marks(text.str.contains(f"{_MINUTES}{_ZONE}"))
    local = text.mask(has_zone, text[has_zone].str.replace(f"({_MINUTES}){_ZONE}", r"\1", regex=True))
    zoned = bool(has_zone.any()) and not by_calendar
    text = text.where(has_zone) if zoned else local  # where some have a zone, the others cannot be placed

    year_first = _marks(text.str.match(_YEAR_FIRST))
    dates = _parse(text.where(year_first), "ISO8601")
    others = np.flatnonzero(~year_first)
    text, local = text.iloc[others], local.iloc[others]
    named = _marks(local.str.fullmatch(_NAMED_MONTH, case=False))
    text = text.str.replace(r"(\d{4}):(\d\d:)", r"\1 \2", regex=True)  # SAS writes 15JAN2024:10:30:00
    dates.iloc[others[named]] = _parse(text[named], "mixed")
    if by_calendar:
        months = _marks(text.str.fullmatch(f"(?:{_WHOLE_MONTH})", case=False))
        dates.iloc[others[months]] = _parse(text[months], "mixed") + pd.offsets.MonthEnd()
    return _since_1970(dates), zoned


def _parse(text: pd.Series, layout: str) -> pd.Series:
    return pd.to_datetime(text, format=layout, utc=True, errors="coerce").astype("datetime64[us, UTC]")


def _marks(matches: pd.Series) -> BoolArray:
    marks: BoolArray = matches.to_numpy(dtype=bool, na_value=False)
    return marks


def _since_1970(dates: pd.Series) -> FloatArray:
    return to_microseconds(dates.astype("datetime64[us, UTC]") - pd.Timestamp(0, tz="UTC").as_unit("us"))


def to_microseconds(elapsed: pd.Series) -> FloatArray:
    """Read timedeltas. Doubles count microseconds exactly for 285 years either side of zero."""
    values = pd.to_timedelta(elapsed, errors="coerce").astype("timedelta64[us]").to_numpy()
    return np.where(np.isnat(values), np.nan, values.view(np.int64))


def _text(column: pd.Series) -> pd.Series:
    return column.astype("string").str.strip()
