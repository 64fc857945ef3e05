"""Units of time: fixed lengths, and the calendar's own periods."""

from dataclasses import dataclass

import numpy as np

from pexreduce.core.types import FloatArray
from pexreduce.errors import DataError

DAY = 86400e6  # dates and timedeltas are held as microseconds
CALENDAR_MONTHS = {"month": 1, "quarter": 3, "year": 12}

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800, "month": 2629800, "year": 31557600}
_SHORT_UNITS = {"s": "second", "min": "minute", "h": "hour", "d": "day", "w": "week", "y": "year"}


@dataclass(frozen=True)
class FixedUnit:
    """A length of time. A year is 365.25 days, and a month a twelfth of that."""

    microseconds: float

    def between(self, origins: FloatArray, dates: FloatArray) -> FloatArray:
        return (dates - origins) / self.microseconds

    def whole(self, times: FloatArray) -> FloatArray:
        return times


@dataclass(frozen=True)
class CalendarUnit:
    """Calendar periods, counted from the one that holds the origin."""

    months: int

    def between(self, origins: FloatArray, dates: FloatArray) -> FloatArray:
        """Count periods, plus a fraction that keeps the dates of one period in order until `whole` removes it."""
        return self._position(dates) - np.floor(self._position(origins))

    def whole(self, times: FloatArray) -> FloatArray:
        return np.floor(times)

    def _position(self, dates: FloatArray) -> FloatArray:
        moments = np.nan_to_num(dates).astype(np.int64).view("datetime64[us]")
        period = moments.astype("datetime64[M]").view(np.int64) // self.months
        first_moment = (period * self.months).view("datetime64[M]").astype("datetime64[us]").view(np.int64)
        return np.asarray(period + (dates - first_moment) / (32 * DAY * self.months), dtype=float)


Unit = FixedUnit | CalendarUnit


def read_unit(unit: str | None) -> Unit:
    """Read the `unit` argument. Without one, times are numbers already."""
    if unit is None:
        return FixedUnit(1)
    name = " ".join(str(unit).lower().replace("_", " ").split())
    name = _SHORT_UNITS.get(name, name.removesuffix("s"))
    units: dict[str, Unit] = {each: FixedUnit(1e6 * seconds) for each, seconds in _SECONDS.items()}
    units |= {f"calendar {each}": CalendarUnit(months) for each, months in CALENDAR_MONTHS.items()}
    if name not in units:
        raise DataError(f"unit={unit!r} is unknown. Use one of {', '.join(each + 's' for each in units)}.")
    return units[name]
