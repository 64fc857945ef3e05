"""Numbers, dates and timedeltas as time since an origin."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pexreduce.core.types import FloatArray
from pexreduce.errors import column_hint, listing
from pexreduce.readers.parsing import is_blank, time_kind, to_dates, to_microseconds, to_numbers
from pexreduce.readers.records import Records
from pexreduce.readers.units import CalendarUnit, Unit, read_unit

_DATE_REPAIR = (
    "Correct these cells, or convert the column with pd.to_datetime(..., format=...). Months without a day need "
    'unit="calendar months".'
)


@dataclass
class Timescale:
    """Reads the time columns of some records."""

    records: Records
    origin: Any  # a column, one date or number, or None
    unit: str | None
    opening: Any = None  # the column of start times; as the origin, it means each subject's first
    _origins: dict[str, tuple[Any, bool]] = field(default_factory=dict)

    @property
    def measure(self) -> Unit:
        return read_unit(self.unit)

    @property
    def origin_dates(self) -> FloatArray | None:
        """Each record's origin in microseconds since 1970, if dates were read."""
        return np.broadcast_to(self._origins["date"][0], len(self.records)) if "date" in self._origins else None

    def read(self, name: Any, required: bool = True) -> FloatArray:
        """Read a column of times."""
        column = self.records.column(name)
        kind = time_kind(column)
        values, zoned = self._parse(name, kind, required)
        return values if np.isnan(values).all() and kind == "number" else self._elapsed(values, kind, zoned, column)

    def read_per_subject(self, value: Any, argument: str) -> FloatArray:
        """Read a column that has one time for each subject, or one time for all."""
        if self.records.has(value):
            return self.records.per_subject(self.read(value, required=False), value)
        column = pd.Series([value], name=argument)
        kind = time_kind(column)
        times, zoned = self._parse_scalar(column, kind)
        return self._elapsed(np.repeat(times, len(self.records)), kind, zoned, column)

    def _parse(self, name: Any, kind: str, required: bool) -> tuple[FloatArray, bool]:
        if kind == "number":
            return self.records.numbers(name, required), False
        values, zoned = self._convert(self.records.column(name), kind)
        expected = "dates that begin with the year, or name the month and give the year in full"
        expected = expected if kind == "date" else "timedeltas"
        return self.records.checked(values, name, expected, _DATE_REPAIR, required), zoned

    def _parse_scalar(self, column: pd.Series, kind: str) -> tuple[FloatArray, bool]:
        values, zoned = self._convert(column, kind)
        if not np.isfinite(values).all():
            rule = f"{column.name}={column.iloc[0]!r} is neither a column nor a {kind}"
            self.records.fail(rule, column_hint(column, self.records.frame))
        return values, zoned

    def _elapsed(self, values: FloatArray, kind: str, zoned: bool, column: pd.Series) -> FloatArray:
        if (kind == "number") != (self.unit is None) or (kind == "date" and self.origin is None):
            repair = {
                "number": "unit= is for dates and timedeltas: convert the column, or leave unit= out.",
                "date": "Pass origin= (a column or a date) and unit= (such as 'days').",
                "timedelta": "Pass unit= (such as 'days').",
            }
            examples = listing(column[~is_blank(column)].iloc[:3].astype(str))
            self.records.fail(f"Column {column.name!r} holds {kind}s, such as {examples}", repair[kind])
        if kind == "timedelta" and isinstance(self.measure, CalendarUnit):
            rule = f"Column {column.name!r} holds timedeltas, which have no place in the calendar"
            self.records.fail(rule, "Give dates, or a unit of fixed length such as 'months'.")
        origins = np.zeros(1)
        if self.origin is not None and kind != "timedelta":
            origins, origin_zoned = self._origins.get(kind) or self._origins.setdefault(kind, self._read_origin(kind))
            if zoned != origin_zoned and not np.isnan(values).all():
                rule = f"Only one of {column.name!r} and the origin has a time zone"
                self.records.fail(rule, "Give the other its zone too, with .dt.tz_localize.")
        return values if self.unit is None and self.origin is None else self.measure.between(origins, values)

    def _read_origin(self, kind: str) -> tuple[FloatArray, bool]:
        records = self.records
        if not records.has(self.origin):
            return self._parse_scalar(pd.Series([self.origin], name="origin"), kind)
        if self.origin == self.opening:
            values, zoned = self._convert(records.column(self.origin), kind)
            return pd.Series(values).groupby(records.subject, sort=False).transform("min").to_numpy(), zoned
        values, zoned = self._parse(self.origin, kind, required=False)
        values = records.per_subject(values, self.origin)
        lacking = np.isnan(values) & is_blank(records.frame[self.origin])
        records.flag(lacking, f"The origin in column {self.origin!r} is missing", "Fill it in, or drop these subjects.")
        return values, zoned

    def _convert(self, column: pd.Series, kind: str) -> tuple[FloatArray, bool]:
        if kind == "date":
            return to_dates(column, isinstance(self.measure, CalendarUnit))
        return (to_numbers if kind == "number" else to_microseconds)(column), False
